package view_test

import (
	"bytes"
	"context"
	"errors"
	"regexp"
	"sync/atomic"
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
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

func (c client) metric(name string) float64 { return fixture.Metric(c.t, name, "resource="+c.name) }

func pods(ids ...string) (all []pod) {
	for _, id := range ids {
		all = append(all, fixture.Pod(id, ""))
	}
	return all
}

// feed returns a view without look-ups, and what gives it the result of one poll.
func feed(t *testing.T, tweak func(*view.Config[pod])) (client, func([]pod)) {
	results := make(chan []pod)
	c := config(t, view.FromPoll(view.Poll[pod]{Every: time.Millisecond, List: func(ctx context.Context) ([]pod, error) {
		select {
		case all := <-results:
			return all, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}}))
	tweak(&c)
	return openWith(t, c), func(all []pod) {
		results <- all
		synctest.Wait()
	}
}

func TestALateExportNeverUndoesALookUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newInventory()
		source, results := i.gated()
		c := open(t, source)
		results <- nil
		w := c.watch(options{})
		i.change(func() { i.known["ns/a"] = fixture.Pod("ns/a", "") })
		_, err := c.get("ns/a")
		require.NoError(t, err)
		i.change(func() { clear(i.known) })
		_, err = c.get("ns/a")
		require.True(t, apierrors.IsNotFound(err))
		fixture.Expect(t, w, "ADDED ns/a", "DELETED ns/a")

		export := func(all []pod) {
			results <- all
			time.Sleep(50 * time.Second)
			require.Empty(t, c.ids(options{}))
		}
		export(nil)
		export(nil)
		export(pods("ns/a"))
		// Once no export can be so late, the absence is forgotten.
		for range 5 {
			export(nil)
		}
		results <- pods("ns/a")
		fixture.Expect(t, w, "ADDED ns/a")
	})
}

func TestAHangingLookUpDelaysOnlyItsObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newInventory()
		stuck := fixture.Names("stuck", 20)
		for _, id := range append(stuck, "zone/gone") {
			i.exported[id] = fixture.Pod(id, "")
		}
		lookUp := func(ctx context.Context, namespace, _ string) (pod, bool, error) {
			// The other key may be looked up again, by a poll that read it just before its deletion.
			if namespace == "stuck" {
				i.lookUps.Add(1)
				<-ctx.Done()
			}
			return nil, false, ctx.Err()
		}
		c := openWith(t, config(t, view.FromPoll(view.Poll[pod]{List: i.list, LookUp: lookUp, Every: 100 * time.Millisecond})))
		i.change(func() { clear(i.exported) })
		time.Sleep(4 * time.Second)
		synctest.Wait()
		require.EqualValues(t, 41, i.polls.Load())
		require.Equal(t, stuck, c.ids(options{}))
		require.EqualValues(t, 20, i.lookUps.Load(), "no key is looked up twice at once")
	})
}

func TestABadItemOfAPollHarmsOnlyItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, poll := feed(t, func(*view.Config[pod]) {})
		bad := []pod{nil, fixture.Pod("ns/", "")}
		poll(append(pods("ns/a", "ns/b", "ns/c", "ns/c"), bad...))
		require.Equal(t, []string{"ns/a", "ns/b", "ns/c"}, c.ids(options{}))
		require.EqualValues(t, 1, c.metric("freshet_view_source_errors_total"))

		// The same bad items stood beside c, so c is gone. The two versions of a change nothing.
		poll(append(pods("ns/b", "ns/d"), bad[0], bad[1], fixture.Pod("ns/a", "in=one"), fixture.Pod("ns/a", "in=other")))
		require.Equal(t, []string{"ns/a", "ns/b", "ns/d"}, c.ids(options{LabelSelector: labels.SelectorFromSet(labels.Set{"out": ""})}))

		// A new bad item may be b.
		for range 2 {
			poll(append(pods("ns/a", "ns/d"), bad[0], fixture.Pod("ns/b", "in=poison")))
			require.Equal(t, []string{"ns/a", "ns/b", "ns/d"}, c.ids(options{}))
		}
		poll(pods("ns/a", "ns/d"))
		require.Equal(t, []string{"ns/a", "ns/d"}, c.ids(options{}))
	})
}

func TestAPanicCountsAsAnError(t *testing.T) {
	var log fixture.Log
	log.Capture(t)
	explode := func(name string) {
		if name == "bomb" {
			panic("boom")
		}
	}
	logged := func(t *testing.T, what string) {
		fixture.Eventually(t, "the panic is logged", func() bool {
			return regexp.MustCompile(`boom.*` + what + `.*faults_test.go`).MatchString(log.String())
		})
	}
	for name, arm := range map[string]func(*view.Config[pod]){
		"Filter": func(c *view.Config[pod]) { c.Filter = func(p pod) bool { explode(p.Name); return true } },
		"Convert": func(c *view.Config[pod]) {
			convert := c.Convert
			c.Convert = func(p pod) (runtime.Object, error) { explode(p.Name); return convert(p) }
		},
		"GetAttrs": func(c *view.Config[pod]) {
			c.GetAttrs = func(obj runtime.Object) (labels.Set, fields.Set, error) {
				explode(obj.(*served).Name)
				return nil, nil, nil
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			store := fixture.Store(t, fixture.Config(fixture.Etcd(t, 0)))
			fixture.Put(t, store, name+"/bomb", "")
			fixture.Put(t, store, "ns/a", "")
			c := readyWith(t, view.FromStore[pod](store), arm)
			_, err := c.get("ns/a")
			require.NoError(t, err)
			_, err = c.get(name + "/bomb")
			require.ErrorContains(t, err, "boom")
			logged(t, name+"/bomb")
		})
	}
	t.Run("List and LookUp", func(t *testing.T) {
		var polls atomic.Int64
		c := ready(t, view.FromPoll(view.Poll[pod]{
			Every: 200 * time.Millisecond,
			List: func(context.Context) ([]pod, error) {
				if polls.Add(1) == 1 {
					explode("bomb")
				}
				return nil, nil
			},
			LookUp: func(_ context.Context, _, name string) (pod, bool, error) { explode(name); return nil, false, nil },
		}))
		_, err := c.get("looked/bomb")
		require.True(t, apierrors.IsServiceUnavailable(err), "%v", err)
		logged(t, "the poll of")
		logged(t, "looked/bomb")
	})
}

func readyWith(t *testing.T, source view.Source[pod], tweak func(*view.Config[pod])) client {
	c := config(t, source)
	tweak(&c)
	v, err := view.New(c)
	require.NoError(t, err)
	t.Cleanup(v.Destroy)
	fixture.Eventually(t, "the view is ready", func() bool { return v.ReadinessCheck() == nil })
	return client{v, t, c.Resource.Resource}
}

func TestAPollThatIgnoresItsContextShowsInTheAge(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var polls atomic.Int64
		release := make(chan struct{})
		defer close(release)
		c := openWith(t, config(t, view.FromPoll(view.Poll[pod]{Every: time.Second, List: func(context.Context) ([]pod, error) {
			if polls.Add(1) > 1 {
				<-release
			}
			return pods("ns/a"), nil
		}})))
		time.Sleep(10 * time.Minute)
		require.EqualValues(t, 600, c.metric("freshet_view_age_seconds"))
		require.EqualValues(t, 1, c.metric("freshet_view_objects"))
		require.Positive(t, c.metric("freshet_view_source_errors_total"))
		require.EqualValues(t, 2, polls.Load(), "it is never called twice at once")
		c.Destroy()
		require.Zero(t, c.metric("freshet_view_objects"))
	})
}

func TestFailingWatchesAndHangingListsShowInTheAge(t *testing.T) {
	// One of these paces errors by a time from the real clock, which would stall the reflector here.
	handlers := utilruntime.ErrorHandlers
	utilruntime.ErrorHandlers = nil
	defer func() { utilruntime.ErrorHandlers = handlers }()
	synctest.Test(t, func(t *testing.T) {
		var lists atomic.Int64
		var broken atomic.Bool
		events := watch.NewRaceFreeFake()
		c := openWith(t, config(t, view.FromListerWatcher[pod](&cache.ListWatch{
			ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
				lists.Add(1)
				if broken.Load() {
					<-ctx.Done()
				}
				return &example.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}, ctx.Err()
			},
			WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) { return events, nil },
		})))
		time.Sleep(time.Minute)
		require.Zero(t, c.metric("freshet_view_age_seconds"))
		broken.Store(true)
		events.Error(&apierrors.NewInternalError(errors.New("down")).ErrStatus)
		time.Sleep(5 * time.Minute)
		require.EqualValues(t, 300, c.metric("freshet_view_age_seconds"))
		require.Greater(t, lists.Load(), int64(3), "each list has a deadline")
	})
}

func TestAnUnreadablePreviousValueHarmsOnlyItsKey(t *testing.T) {
	t.Parallel()
	var failing atomic.Bool
	stored := fixture.Config(fixture.Etcd(t, 0))
	stored.Codec = pickyCodec{fixture.Codec, &failing}
	store := fixture.Store(t, stored)
	fixture.Put(t, store, "ns/excluded", "hidden=old")
	c := ready(t, view.FromStore[pod](store))
	w := c.watch(watchList(options{}))
	fixture.Expect(t, w, "END")

	failing.Store(true)
	writer := fixture.Store(t, &storagebackend.ConfigForResource{Config: withCodec(stored.Config, fixture.Codec), GroupResource: fixture.Pods})
	fixture.Put(t, writer, "ns/excluded", "hidden=new")
	fixture.Put(t, writer, "ns/a", "")
	fixture.Expect(t, w, "ADDED ns/a")
	require.Zero(t, c.metric("freshet_cache_rebuilds_total"))
}

func withCodec(config storagebackend.Config, codec runtime.Codec) storagebackend.Config {
	config.Codec = codec
	return config
}

// pickyCodec fails on the value with the label hidden=old, once it is told to.
type pickyCodec struct {
	runtime.Codec
	failing *atomic.Bool
}

func (c pickyCodec) Decode(data []byte, kind *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	if c.failing.Load() && bytes.Contains(data, []byte(`"hidden":"old"`)) {
		return nil, nil, errors.New("the webhook is down")
	}
	return c.Codec.Decode(data, kind, into)
}

func TestRevisionsNeverGoBackAcrossARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		revision := func(all []pod) int64 {
			c, poll := feed(t, func(*view.Config[pod]) {})
			defer c.Destroy()
			poll(all)
			_, meta := c.list(options{Limit: 1})
			return fixture.Revision(t, meta.ResourceVersion)
		}
		before := revision(pods(fixture.Names("ns", 5000)...))
		time.Sleep(time.Millisecond)
		require.Greater(t, revision(nil), before)
	})
}
