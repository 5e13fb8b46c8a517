package views

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

var (
	joinSeed   = flag.Uint64("join-seed", 0, "the seed of the random test of joins; 0 picks one")
	joinRounds = flag.Int("join-rounds", 3, "its rounds, each with new informers")
)

var tenants = []string{"red", "blue"}

// churn changes the sources, the access rules and the replicas at random.
type churn struct {
	*joinedHost
	random *rand.Rand
	// aims has the replica behind each balancer.
	aims map[*fixture.Proxy]int
	// grown counts the updates of the app "counter" that have succeeded.
	grown atomic.Int64
}

// follower is one user's informer.
type follower struct {
	user     string
	resource schema.GroupVersionResource
	store    cache.Store
}

func TestJoinedViewsFollowRandomChanges(t *testing.T) {
	t.Parallel()
	seed := *joinSeed
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Log("-join-seed", seed)
	c := &churn{joinedHost: startJoinedWith(startHost(t), view.OwnRevisions), random: rand.New(rand.NewPCG(seed, 0))}
	c.put("v-counter", "kind=app,team=x,uses=s0")
	// An informer pauses longer after each 410, so a round has few, and new informers.
	for range *joinRounds {
		ctx, stop := context.WithCancel(t.Context())
		followers := c.follow(ctx)
		for range 50 {
			c.step()
		}
		for _, f := range followers {
			c.check(f)
		}
		stop()
		require.Equal(t, c.grown.Load(), size(c.get(0, "counter")), "no write is lost")
	}
	require.Positive(t, c.grown.Load())
}

func (c *churn) follow(ctx context.Context) (followers []follower) {
	c.aims = map[*fixture.Proxy]int{}
	for i, user := range append([]string{"admin"}, tenants...) {
		balancer := fixture.NewProxy(c.t, c.replicas[i%2].URL)
		c.aims[balancer] = i % 2
		for _, resource := range []schema.GroupVersionResource{apps, sandboxes} {
			followers = append(followers, follower{user, resource, inform(ctx, c.t, as(user, through(balancer, c.replicas[0])), resource)})
		}
	}
	return followers
}

func (c *churn) pick(options ...string) string { return options[c.random.IntN(len(options))] }

func (c *churn) numbered(prefix string) string { return fmt.Sprint(prefix, c.random.IntN(3)) }

func (c *churn) step() {
	team, uses, value := ",team="+c.pick("x", "y"), ",uses="+c.numbered("s"), fmt.Sprint(",value=", c.random.IntN(100))
	switch roll := c.random.IntN(100); {
	case roll < 15:
		c.put(c.numbered("v-"), "kind=app"+team+uses)
	case roll < 30:
		c.put(c.numbered("s"), "kind=setting"+value)
	case roll < 45:
		c.put(c.numbered("p"), "kind=part,of="+c.pick("v-0", "v-1", "v-counter")+value)
	case roll < 60:
		c.put(c.numbered("i"), "kind=inventory,has="+c.pick("", "a", "ab", "bc", "cd", "aa")+team+uses)
	case roll < 68:
		c.put(c.numbered("b"), "kind=binding,user="+c.pick(tenants...)+team)
	case roll < 80:
		err := c.widgets.Delete(c.t.Context(), c.numbered(c.pick("v-", "s", "p", "i", "b")), metav1.DeleteOptions{})
		require.True(c.t, err == nil || apierrors.IsNotFound(err), "%v", err)
	case roll < 84:
		user := c.pick(tenants...)
		if _, was := c.trusted.LoadOrStore(user, true); was {
			c.trusted.Delete(user)
		}
		c.changes.ForUsers(user)
	case roll < 93:
		c.growTogether()
	case roll < 97:
		for balancer, replica := range c.aims {
			c.aim(balancer, 1-replica)
		}
	default:
		c.restart(c.random.IntN(2))
	}
}

func (c *churn) aim(balancer *fixture.Proxy, replica int) {
	c.aims[balancer] = replica
	balancer.Aim(c.replicas[replica].URL)
}

func (c *churn) restart(replica int) {
	c.replicas[replica].Stop()
	c.put(c.numbered("s"), "kind=setting,value=away")
	c.start(replica)
	for balancer, aim := range c.aims {
		if aim == replica {
			c.aim(balancer, replica)
		}
	}
}

// growTogether has writers race. Each reads through one replica, and writes through the other.
func (c *churn) growTogether() {
	var writers sync.WaitGroup
	for writer := range 3 {
		writers.Go(func() {
			for {
				current, err := c.client(writer, "admin", apps).Get(c.t.Context(), "counter", metav1.GetOptions{})
				if err == nil {
					_, err = c.grow(writer+1, current)
				}
				if !apierrors.IsConflict(err) {
					assert.NoError(c.t, err)
					c.grown.Add(1)
					return
				}
			}
		})
	}
	writers.Wait()
}

func (c *churn) check(f follower) {
	want := c.expected(f.user, f.resource)
	require.EventuallyWithT(c.t, func(t *assert.CollectT) {
		informed := map[string]string{}
		for _, served := range f.store.List() {
			informed[served.(*object).GetName()] = describe(served.(*object))
		}
		require.Equal(t, want, informed, "the informer of %s for %s", f.user, f.resource.Group)
		for replica := range c.replicas {
			listed, err := c.listed(c.client(replica, f.user, f.resource))
			require.NoError(t, err)
			require.Equal(t, want, listed, "the list of %s for %s", f.user, f.resource.Group)
		}
	}, 2*fixture.Timeout, 50*time.Millisecond)
}
