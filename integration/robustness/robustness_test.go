package robustness

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

var (
	seed     = flag.Uint64("seed", 0, "seed of the clients' and faults' choices; random by default")
	duration = flag.Duration("duration", 15*time.Second, "how long to go on starting rounds")
)

const (
	prefix = "/registry/pods/"
	// roundLength bounds a round, which has each fault once.
	roundLength = time.Minute
)

func TestMain(m *testing.M) { fixture.Main(m) }

type instance struct {
	apistorage.Interface
	destroy func()
}

// world is two instances on a three-member etcd, each through proxies of its own.
type world struct {
	t       *testing.T
	members []*rig.Member
	// etcd reaches the members directly, with no proxy or Freshet in between.
	etcd      *kubernetes.Client
	proxies   [2][]*fixture.Proxy
	instances [2]atomic.Pointer[instance]
	compacted atomic.Int64

	truthMu sync.Mutex
	truth   Truth
	truthAt int64
}

func (w *world) start(i int) {
	config := fixture.Config()
	for _, p := range w.proxies[i] {
		config.Transport.ServerList = append(config.Transport.ServerList, p.URL)
	}
	// A short history sends watchers and pages to etcd's history.
	config.EventsHistoryWindow = 3 * time.Second
	store, destroy, err := freshet.Decorator(freshet.WithHistoryBytes(400_000))(config, "/pods", fixture.Key, fixture.NewPod, fixture.NewPodList, fixture.Attrs, nil, nil)
	require.NoError(w.t, err)
	w.instances[i].Store(&instance{store, destroy})
}

// observe builds the truth from etcd's own watch.
func (w *world) observe(ctx context.Context) {
	state := map[string]Object{}
	for ctx.Err() == nil {
		for resp := range w.etcd.Watch(clientv3.WithRequireLeader(ctx), prefix, clientv3.WithPrefix(), clientv3.WithRev(w.truthAt+1)) {
			w.truthMu.Lock()
			for _, event := range resp.Events {
				key := strings.TrimPrefix(string(event.Kv.Key), prefix)
				change := Change{Revision: event.Kv.ModRevision, Old: state[key]}
				delete(state, key)
				if event.Type == clientv3.EventTypePut {
					pod, err := runtime.Decode(fixture.Codec, event.Kv.Value)
					assert.NoError(w.t, err)
					change.New = objectOf(pod)
					change.New.Revision = change.Revision
					state[key] = change.New
				}
				w.truth.Changes = append(w.truth.Changes, change)
				w.truthAt = change.Revision
			}
			w.truthMu.Unlock()
		}
		group.Sleep(ctx, 50*time.Millisecond)
	}
}

func (w *world) awaitTruth(revision int64) {
	fixture.Eventually(w.t, "etcd's own watch has caught up", func() bool {
		w.truthMu.Lock()
		defer w.truthMu.Unlock()
		return w.truthAt >= revision
	})
}

// mark writes a pod of each color in one revision, which every watcher must see.
func (w *world) mark() (revision int64) {
	var puts []clientv3.Op
	for _, color := range []string{"red", "blue"} {
		puts = append(puts, fixture.PutOp(w.t, "marks/"+color, "color="+color))
	}
	w.insist("a mark is written", func(ctx context.Context) error {
		resp, err := w.etcd.Txn(ctx).Then(puts...).Commit()
		if err == nil {
			revision = resp.Header.Revision
		}
		return err
	})
	w.awaitTruth(revision)
	return revision
}

// play runs the clients while each fault happens once.
func (w *world) play(number int, random *rand.Rand) History {
	r := &round{world: w, namespace: fmt.Sprint("round-", number), first: w.mark(), began: time.Now()}
	r.seen.Store(r.first)
	newClient := func() client { return client{r, rand.New(rand.NewPCG(random.Uint64(), 0))} }
	ctx, stop := context.WithCancel(context.Background())
	var busy, watching sync.WaitGroup
	var end atomic.Int64
	defer func() {
		stop()
		busy.Wait()
		// Every watcher is past revision 1, so this ends them if the round fails early.
		end.Store(1)
		watching.Wait()
	}()
	for _, act := range []func(client){client.operate, client.operate, client.operate, client.operate, client.list, client.list} {
		c := newClient()
		busy.Go(func() {
			for group.Sleep(ctx, 10*time.Millisecond) {
				act(c)
			}
		})
	}
	for range 6 {
		c := newClient()
		watching.Go(func() { c.follow(&end) })
	}

	nemesis := newClient()
	names := slices.Sorted(maps.Keys(faults))
	for _, i := range nemesis.Perm(len(names)) {
		nemesis.pause()
		faults[names[i]](nemesis)
	}
	stop()
	busy.Wait()
	w.insist("the round's pods are deleted", func(ctx context.Context) error {
		_, err := w.etcd.Delete(ctx, prefix+r.namespace+"/", clientv3.WithPrefix())
		return err
	})
	end.Store(w.mark())
	watching.Wait()

	// The next round needs the truth from here on only.
	last := w.mark()
	w.truthMu.Lock()
	defer w.truthMu.Unlock()
	r.Truth = w.truth
	w.truth = Truth{Base: map[string]Object{}, Changes: slices.DeleteFunc(slices.Clone(r.Truth.Changes), func(c Change) bool { return c.Revision <= last })}
	for _, o := range r.Truth.At(last, "") {
		w.truth.Base[o.Key] = o
	}
	return r.History
}

func TestRobustness(t *testing.T) {
	chosen := cmp.Or(*seed, rand.Uint64())
	fmt.Println("robustness: -seed", chosen)
	random := rand.New(rand.NewPCG(chosen, 0))

	w := &world{t: t, members: rig.Cluster(t, rig.New, rig.New, rig.New)}
	w.etcd = fixture.Client(t, rig.URLs(w.members)...)
	var observer sync.WaitGroup
	observer.Go(func() { w.observe(t.Context()) })
	t.Cleanup(observer.Wait)
	for i := range w.instances {
		for _, member := range w.members {
			w.proxies[i] = append(w.proxies[i], fixture.NewProxy(t, member.URL))
		}
		w.start(i)
		t.Cleanup(func() { w.instances[i].Load().destroy() })
	}

	total := map[string]int{}
	var heaps []int64
	for began := time.Now(); time.Since(began) < *duration; total["rounds"]++ {
		h := w.play(total["rounds"], random)
		require.NoError(t, h.Check())
		require.Zero(t, fixture.Metric(t, "freshet_cache_rebuilds_total"))
		total["operations"] += len(h.Operations)
		total["lists"] += len(h.Lists)
		total["watches"] += len(h.Watches)
		for _, watch := range h.Watches {
			total["events"] += len(watch.Events)
		}
		heaps = append(heaps, fixture.LiveHeap())
	}
	total["catch-ups"] = int(fixture.Metric(t, "freshet_catch_ups_total"))
	t.Logf("%v; live heap after each round: %v", total, heaps)
	for what, count := range total {
		require.Positive(t, count, what)
	}
	if quarter := len(heaps) / 4; quarter > 0 {
		early := slices.Max(heaps[quarter : 2*quarter])
		late := slices.Min(heaps[len(heaps)-quarter:])
		require.Less(t, late, early+early/10, "the heap grows")
	}
}
