package view_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

// visitor is a user, in the group of the same name with an "s".
type visitor struct {
	client
	ctx context.Context
}

func (c client) visitor(name string) visitor {
	return visitor{c, apirequest.WithUser(c.t.Context(), &user.DefaultInfo{Name: name, Groups: []string{name + "s"}})}
}

func (v visitor) watch(opts options) watch.Interface {
	w, err := v.Watch(v.ctx, &opts)
	require.NoError(v.t, err)
	v.t.Cleanup(w.Stop)
	return w
}

func (v visitor) list(opts options) *metav1.PartialObjectMetadataList {
	list, err := v.List(v.ctx, &opts)
	require.NoError(v.t, err)
	return list.(*metav1.PartialObjectMetadataList)
}

// byBindings shows a user each namespace that has a binding which names them.
func byBindings(bindings *view.Shared[pod]) func(*view.Config[pod]) {
	byUser := bindings.Index(byLabel("users"))
	return func(c *view.Config[pod]) {
		c.Joins = []view.Join{byUser}
		c.AccessJoined = func(ctx context.Context, lookup *view.Lookup) (view.Visible, error) {
			who, _ := apirequest.UserFrom(ctx)
			bound := byUser.Names(lookup, "", who.GetName())
			return func(_ labels.Labels, f fields.Fields) bool {
				return slices.ContainsFunc(bound, func(b types.NamespacedName) bool { return b.Namespace == f.Get("metadata.namespace") })
			}, nil
		}
	}
}

func TestAChangeOfAccessEndsThatUsersWatchesAlone(t *testing.T) {
	t.Parallel()
	t.Run("on one etcd", func(t *testing.T) {
		objects, bindings := onOneEtcd(t)
		changeAccess(t, objects, bindings)
	})
	t.Run("on two", func(t *testing.T) { changeAccess(t, storedPods(t), storedPods(t)) })
}

func changeAccess(t *testing.T, objects, bindings origin) {
	for _, id := range []string{"one/a", "one/b", "two/a"} {
		objects.put(id, "")
	}
	bindings.put("one/members", "users=red.blue")
	c := openAdjusted(t, objects.source, byBindings(share(t, bindings.source))).await()
	red, blue := c.visitor("red"), c.visitor("blue")
	before := options{ResourceVersion: blue.list(options{}).ResourceVersion}
	token, err := apistorage.EncodeContinue("/one/a\x00", "/", fixture.Revision(t, before.ResourceVersion))
	require.NoError(t, err)
	page := options{Limit: 1, Continue: token}
	reds, blues, collector := red.watch(before), blue.watch(before), c.visitor(user.KubeControllerManager).watch(before)

	bindings.put("two/members", "users=blue")
	fixture.Expect(t, blues, "ERROR 410", "CLOSED")
	fixture.Expect(t, blue.watch(before), "ERROR 410")
	_, err = blue.List(blue.ctx, &page)
	require.True(t, apierrors.IsResourceExpired(err), "%v", err)
	require.Len(t, red.list(page).Items, 1)

	// No object has changed, and yet the next list has a revision to watch from.
	granted := blue.list(options{})
	require.Len(t, granted.Items, 3)
	blues = blue.watch(options{ResourceVersion: granted.ResourceVersion})
	objects.put("two/a", "in=1")
	fixture.Expect(t, blues, "MODIFIED two/a")

	bindings.put("one/members", "users=red")
	fixture.Expect(t, blues, "ERROR 410", "CLOSED")
	objects.put("one/a", "in=2")
	fixture.Expect(t, blue.watch(options{ResourceVersion: granted.ResourceVersion}), "ERROR 410")
	fixture.Expect(t, blue.watch(watchList(options{ResourceVersion: granted.ResourceVersion})), "ADDED two/a", "END")
	fixture.Expect(t, reds, "MODIFIED one/a")
	fixture.Expect(t, red.watch(before), "MODIFIED one/a")
	fixture.Expect(t, collector, "MODIFIED two/a", "MODIFIED one/a")
}

// rules has the namespace that each user sees.
type rules struct {
	sync.Map
	changes view.AccessChanges
	// deciding, unless nil, runs once the rules have been read.
	deciding func()
}

func (r *rules) apply(c *view.Config[pod]) {
	c.AccessChanges = &r.changes
	c.Access = func(ctx context.Context) (view.Visible, error) {
		who, _ := apirequest.UserFrom(ctx)
		namespace, _ := r.Load(who.GetName())
		if r.deciding != nil {
			r.deciding()
		}
		return func(_ labels.Labels, f fields.Fields) bool { return f.Get("metadata.namespace") == namespace }, nil
	}
}

func TestAnAuthorCanSayThatAccessHasChanged(t *testing.T) {
	t.Parallel()
	stored := storedPods(t)
	stored.put("one/a", "")
	for _, source := range []view.Source[pod]{stored.source, polled(fixture.Pod("one/a", "")).poll()} {
		var r rules
		c := openAdjusted(t, source, r.apply).await()
		red, blue := c.visitor("red"), c.visitor("blue")
		for _, tell := range []func(){func() { r.changes.ForUsers("green", "blue") }, func() { r.changes.ForGroups("blues") }, r.changes.ForEveryone} {
			r.Clear()
			before := options{ResourceVersion: blue.list(options{}).ResourceVersion}
			blues := blue.watch(before)
			r.Store("blue", "one")
			tell()
			fixture.Expect(t, blues, "ERROR 410")
			fixture.Expect(t, blue.watch(before), "ERROR 410")
			require.Len(t, blue.list(options{}).Items, 1)
		}
		exact := options{ResourceVersion: red.list(options{}).ResourceVersion, ResourceVersionMatch: metav1.ResourceVersionMatchExact}
		r.changes.ForUsers("blue")
		r.changes.ForGroups("red")
		require.Empty(t, red.list(exact).Items, "the revisions of other users stay valid")
	}
}

func TestAChangeOfAccessDuringARequestCounts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r rules
		blue := openAdjusted(t, polled(fixture.Pod("one/a", "")).poll(), r.apply).await().visitor("blue")
		revokeMeanwhile := func() {
			r.Store("blue", "one")
			r.deciding = sync.OnceFunc(func() {
				r.Clear()
				r.changes.ForUsers("blue")
			})
		}
		revokeMeanwhile()
		require.Empty(t, blue.list(options{}).Items)
		revokeMeanwhile()
		fixture.Expect(t, blue.watch(watchList(options{})), "ERROR 410")
	})
}

func TestAccessIsNotDecidedOnASourceThatIsLongAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bindings := polled(fixture.Pod("one/members", "users=blue"))
		bindings.pollErr = errors.New("away")
		c := openAdjusted(t, polled(fixture.Pod("one/a", "")).poll(), byBindings(share(t, bindings.poll())))
		blue := c.visitor("blue")
		time.Sleep(time.Minute)
		require.Error(t, c.ReadinessCheck())
		_, err := blue.List(blue.ctx, &options{ResourceVersion: "0"})
		require.True(t, apierrors.IsTooManyRequests(err), "%v", err)

		bindings.change(func() { bindings.pollErr = nil })
		c.await()
		bindings.change(func() { bindings.pollErr = errors.New("away") })
		time.Sleep(4 * time.Minute)
		require.Len(t, blue.list(options{}).Items, 1)
		time.Sleep(2 * time.Minute)
		_, err = blue.List(blue.ctx, &options{ResourceVersion: "0"})
		require.True(t, apierrors.IsServiceUnavailable(err), "%v", err)
	})
}

func TestARevocationThatHasArrivedGoesBeforeLaterChanges(t *testing.T) {
	t.Parallel()
	objects, bindings := storedPods(t), storedPods(t)
	sharedObjects, sharedBindings := share(t, objects.source), share(t, bindings.source)
	// A consistent list of one of these shows that the server has a write.
	arrived := []client{ready(t, sharedObjects.Source()), ready(t, sharedBindings.Source())}
	var stalls atomic.Bool
	stall := make(chan struct{})
	blue := openAdjusted(t, sharedObjects.Source(), func(c *view.Config[pod]) {
		byBindings(sharedBindings)(c)
		c.Filter = func(pod) bool {
			if stalls.Swap(false) {
				stall <- struct{}{}
				<-stall
			}
			return true
		}
	}).await().visitor("blue")
	objects.put("one/a", "")
	for round := range 20 {
		bindings.put("one/members", "users=blue")
		fixture.Eventually(t, "blue is a member", func() bool { return len(blue.list(options{}).Items) == 1 })
		blues := blue.watch(options{ResourceVersion: blue.list(options{}).ResourceVersion})
		stalls.Store(true)
		objects.put("two/slow", fmt.Sprint("in=", round))
		<-stall
		bindings.put("one/members", "users=red")
		arrived[1].list(options{})
		objects.put("one/a", fmt.Sprint("in=", round))
		arrived[0].list(options{})
		require.NotEmpty(t, blue.list(options{ResourceVersion: "0"}).ResourceVersion, "a read that may be stale waits for no conversion")
		stall <- struct{}{}
		fixture.Expect(t, blues, "ERROR 410")
	}
}

func TestMaxAgeHoldsForEachSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		objects, bindings := polled(fixture.Pod("one/a", "has=a")), polled(fixture.Pod("one/members", "users=blue"))
		strict := openAdjusted(t, objects.poll(), func(c *view.Config[pod]) { fanOut(c); c.MaxAge = 10 * time.Second }).await()
		lenient := openAdjusted(t, objects.poll(), func(c *view.Config[pod]) { fanOut(c); c.MaxAge = time.Hour }).await()
		slowly := view.FromPoll(view.Poll[pod]{List: bindings.list, Every: 10 * time.Minute})
		blue := openAdjusted(t, polled(fixture.Pod("one/a", "")).poll(), byBindings(share(t, slowly))).await().visitor("blue")
		objects.change(func() { objects.pollErr = errors.New("away") })
		time.Sleep(time.Minute)
		_, err := strict.get("ns/a")
		require.True(t, apierrors.IsServiceUnavailable(err), "%v", err)
		time.Sleep(8 * time.Minute)
		require.Len(t, lenient.ids(options{}), 1)
		require.Len(t, blue.list(options{}).Items, 1)
	})
}
