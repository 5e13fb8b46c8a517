package view_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

func (i *inventory) source(every time.Duration) view.Source[pod] {
	return view.FromPoll(view.Poll[pod]{List: i.list, LookUp: i.lookUp, Every: every})
}

func TestAPinnedReadSeesWhatOnlyTheLookUpKnows(t *testing.T) {
	t.Parallel()
	i := newInventory()
	c := ready(t, i.source(time.Hour))
	everything := c.watch(options{})
	for n, read := range []func(id string){
		func(id string) { require.Equal(t, []string{id}, c.ids(pinned(id, ""))) },
		func(id string) { require.Equal(t, []string{id}, c.ids(pinned(id, "0"))) },
		func(id string) { fixture.Expect(t, c.watch(watchList(pinned(id, "0"))), "ADDED "+id, "END") },
		func(id string) { fixture.Expect(t, c.watch(pinned(id, "")), "ADDED "+id) },
	} {
		id := fmt.Sprint("ns/p", n)
		i.change(func() { i.known[id] = fixture.Pod(id, "") })
		read(id)
		fixture.Expect(t, everything, "ADDED "+id)
	}
	i.change(func() { i.known["ns/secret"] = fixture.Pod("ns/secret", "hidden=yes") })
	_, err := c.get("ns/secret")
	require.True(t, apierrors.IsNotFound(err), "%v", err)
	require.EqualValues(t, 1, i.polls.Load())
}

func TestOnlyTheLookUpConfirmsADeletion(t *testing.T) {
	t.Parallel()
	i := newInventory()
	i.known["ns/a"] = fixture.Pod("ns/a", "in=new")
	c := ready(t, i.source(5*time.Millisecond))
	w := c.watch(watchList(pinned("ns/a", "")))
	fixture.Expect(t, w, "ADDED ns/a", "END")
	unchanged := func(change func()) {
		t.Helper()
		_, before := c.list(options{})
		i.change(change)
		i.awaitPolls(t)
		_, after := c.list(options{})
		require.Equal(t, before.ResourceVersion, after.ResourceVersion)
	}
	// The export first lacks the object, then is behind, then agrees, and then loses it.
	unchanged(func() {})
	unchanged(func() { i.exported["ns/a"] = fixture.Pod("ns/a", "in=old") })
	unchanged(func() { i.exported["ns/a"] = i.known["ns/a"] })
	unchanged(func() {
		clear(i.exported)
		i.lookUpErr = apierrors.NewNotFound(schema.GroupResource{Resource: "gateways"}, "default")
	})
	_, err := c.get("ns/a")
	require.True(t, apierrors.IsServiceUnavailable(err), "%v", err)

	i.change(func() { i.lookUpErr, i.known = nil, nil })
	fixture.Expect(t, w, "DELETED ns/a")
}

func TestALateExportBringsNothingBack(t *testing.T) {
	t.Parallel()
	i := newInventory()
	i.exported["ns/a"] = fixture.Pod("ns/a", "")
	c := ready(t, i.source(5*time.Millisecond))
	_, err := c.get("ns/a")
	require.True(t, apierrors.IsNotFound(err), "%v", err)
	i.awaitPolls(t)
	require.Empty(t, c.ids(options{}))
}

func TestAFailedPollIsNoEmptyResult(t *testing.T) {
	t.Parallel()
	i := newInventory()
	i.exported["ns/a"] = fixture.Pod("ns/a", "")
	i.pollErr = errors.New("the inventory is down")
	c := open(t, view.FromPoll(view.Poll[pod]{List: i.list, Every: 5 * time.Millisecond}))
	_, getErr := c.get("ns/a")
	_, listErr := c.List(t.Context(), &options{Limit: 1})
	_, watchErr := c.Watch(t.Context(), nil)
	for _, err := range []error{getErr, listErr, watchErr} {
		require.True(t, apierrors.IsTooManyRequests(err), "%v", err)
	}

	i.change(func() { i.pollErr = nil })
	fixture.Eventually(t, "the view is ready", func() bool { return c.ReadinessCheck() == nil })
	for _, fault := range []func(){
		func() { i.pollErr = errors.New("down again") },
		func() { i.pollErr, i.exported = nil, map[string]pod{"x": fixture.Pod("ns/", "")} },
	} {
		i.change(fault)
		i.awaitPolls(t)
		require.Equal(t, []string{"ns/a"}, c.ids(options{}))
	}
}

func TestAnotherUIDIsAnotherObject(t *testing.T) {
	t.Parallel()
	i := newInventory()
	i.exported["ns/a"] = fixture.Pod("ns/a", "")
	w := ready(t, i.source(5*time.Millisecond)).watch(options{})
	fixture.Expect(t, w, "ADDED ns/a")
	become := func(uid types.UID) {
		next := fixture.Pod("ns/a", "")
		next.UID = uid
		i.change(func() { i.exported["ns/a"] = next })
	}
	become("first")
	fixture.Expect(t, w, "MODIFIED ns/a")
	become("second")
	fixture.Expect(t, w, "DELETED ns/a", "ADDED ns/a")
}

// gated returns a source whose polls each return what the test sends.
func (i *inventory) gated() (view.Source[pod], chan<- []pod) {
	results := make(chan []pod)
	return view.FromPoll(view.Poll[pod]{LookUp: i.lookUp, Every: time.Millisecond, List: func(ctx context.Context) ([]pod, error) {
		i.polls.Add(1)
		select {
		case pods := <-results:
			return pods, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}}), results
}

func TestASlowPollContradictsNoLookUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newInventory()
		i.known["ns/a"] = fixture.Pod("ns/a", "")
		source, results := i.gated()
		c := open(t, source)
		time.AfterFunc(time.Second/2, func() { results <- nil })
		require.Error(t, c.ReadinessCheck(), "the get must begin before the first poll ends")
		_, err := c.get("ns/a")
		require.NoError(t, err, "a get from before the first poll")

		// The second poll begins before the look-up, and ends after it.
		time.Sleep(time.Second)
		require.EqualValues(t, 2, i.polls.Load())
		_, err = c.get("ns/gone")
		require.True(t, apierrors.IsNotFound(err), "%v", err)
		results <- []pod{fixture.Pod("ns/gone", "")}
		synctest.Wait()
		require.Equal(t, []string{"ns/a"}, c.ids(options{}))
	})
}

func TestGetNeedsNothingOfGetAttrs(t *testing.T) {
	t.Parallel()
	i := newInventory()
	i.known["ns/a"] = fixture.Pod("ns/a", "")
	zoned := config(t, i.source(time.Hour))
	zoned.GetAttrs = func(runtime.Object) (labels.Set, fields.Set, error) { return nil, fields.Set{"spec.zone": "east"}, nil }
	v, err := view.New(zoned)
	require.NoError(t, err)
	defer v.Destroy()
	c := client{View: v, t: t}
	_, err = c.get("ns/a")
	require.NoError(t, err)
	require.Equal(t, []string{"ns/a"}, c.ids(options{FieldSelector: fields.OneTermEqualSelector("spec.zone", "east")}))
}

func TestAnotherRunsRevisionGetsTheNewestStateOr410(t *testing.T) {
	t.Parallel()
	i, ids := newInventory(), fixture.Names("ns", 1000)
	for _, id := range ids {
		i.exported[id] = fixture.Pod(id, "")
	}
	one, other := ready(t, i.source(time.Hour)), ready(t, i.source(time.Hour))
	for _, pair := range [][2]client{{one, other}, {other, one}} {
		listed, meta := pair[0].list(options{Limit: 1})
		require.Equal(t, ids, listed, "no page is left for another replica")
		from := options{ResourceVersion: meta.ResourceVersion}
		require.Equal(t, ids, pair[1].ids(from))
		fixture.Expect(t, pair[1].watch(watchList(from)), append(fixture.Prefixed("ADDED", ids), "END")...)
		fixture.Expect(t, pair[1].watch(from), "ERROR 410")
		from.ResourceVersionMatch = metav1.ResourceVersionMatchExact
		_, err := pair[1].List(t.Context(), &from)
		require.True(t, apierrors.IsResourceExpired(err), "%v", err)
	}
}

// BenchmarkPinnedWatch opens 100 watch-lists of one name each, and reports the time of one.
func BenchmarkPinnedWatch(b *testing.B) {
	const watches = 100
	for _, size := range []int{2600, 400_000} {
		b.Run(fmt.Sprint("objects=", size), func(b *testing.B) {
			i, ids := newInventory(), fixture.Names("ns", size)
			for _, id := range ids {
				i.exported[id] = fixture.Pod(id, "in=x")
			}
			i.known = i.exported
			c := ready(b, i.source(time.Hour))
			next := 0
			for b.Loop() {
				var open [watches]watch.Interface
				for n := range open {
					next = (next + 7919) % size
					w, err := c.Watch(b.Context(), new(watchList(pinned(ids[next], ""))))
					if err != nil {
						b.Fatal(err)
					}
					open[n] = w
					for _, want := range [...]watch.EventType{watch.Added, watch.Bookmark} {
						event := <-w.ResultChan()
						if event.Type != want {
							b.Fatalf("the watch-list sent %q, and not %q", event.Type, want)
						}
					}
				}
				for _, w := range open {
					w.Stop()
				}
			}
			require.EqualValues(b, 1, i.polls.Load())
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*watches), "ns/op")
			b.ReportMetric(float64(i.polls.Load()-1), "added-polls")
			b.ReportMetric(float64(i.lookUps.Load())/float64(b.N*watches), "look-ups/op")
		})
	}
}
