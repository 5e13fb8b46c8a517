package view_test

import (
	"context"
	"fmt"
	"math"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

func openWith[S any](t *testing.T, c view.Config[S]) client {
	v, err := view.New(c)
	require.NoError(t, err)
	t.Cleanup(v.Destroy)
	synctest.Wait()
	return client{View: v, t: t, name: c.Resource.Resource}
}

// If watchers got nothing until its end, a large poll would push its own start out of the history.
func TestWatchersReadALargePollWhileItIsApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ids := fixture.Names("ns", 1000)
		last := ids[len(ids)-1]
		i := newInventory()
		stalling := config(t, i.source(time.Minute))
		// The cache asks for an object's attributes as it applies it, so this holds it at the last one.
		var stalled atomic.Bool
		resume := make(chan struct{})
		stalling.GetAttrs = func(obj runtime.Object) (labels.Set, fields.Set, error) {
			if "ns/"+obj.(*served).Name == last {
				stalled.Store(true)
				select {
				case <-resume:
				case <-t.Context().Done():
				}
			}
			return apistorage.DefaultNamespaceScopedAttr(obj)
		}
		w := openWith(t, stalling).watch(options{})
		i.change(func() {
			for _, id := range ids {
				i.exported[id] = fixture.Pod(id, "")
			}
		})
		time.Sleep(time.Minute)
		synctest.Wait()
		require.True(t, stalled.Load(), "the cache must be in the middle of the poll")

		added := fixture.Prefixed("ADDED", ids)
		fixture.Expect(t, w, added[:500]...)
		close(resume)
		fixture.Expect(t, w, added[500:]...)
	})
}

func TestAGetWaitsASecondForTheFirstPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newInventory()
		i.known["ns/a"] = fixture.Pod("ns/a", "")
		source, results := i.gated()
		c := open(t, source)
		// The poll ends just too late. Without its look-up, the get must not go on to answer NotFound.
		time.AfterFunc(1500*time.Millisecond, func() { results <- nil })
		began := time.Now()
		_, err := c.get("ns/a")
		require.True(t, apierrors.IsTooManyRequests(err), "%v", err)
		require.Equal(t, time.Second, time.Since(began))

		time.Sleep(time.Second)
		_, err = c.get("ns/a")
		require.NoError(t, err)
	})
}

func TestOnlySoManyAbsencesAreRemembered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const remembered = 10_000
		source, results := newInventory().gated()
		c := open(t, source)
		results <- nil
		synctest.Wait()
		miss := func(id string) {
			_, err := c.get(id)
			require.True(t, apierrors.IsNotFound(err), "%v", err)
		}
		ids := fixture.Names("ns", remembered+1)
		for _, id := range ids {
			miss(id)
		}
		within, beyond := fixture.Pod(ids[remembered-1], ""), fixture.Pod(ids[remembered], "")
		results <- []pod{within, beyond}
		synctest.Wait()
		require.Equal(t, ids[remembered:], c.ids(options{}), "a late poll brings back only what was not remembered")

		// A poll from after the longest lateness makes room again.
		time.Sleep(4 * time.Minute)
		results <- []pod{beyond}
		synctest.Wait()
		miss("ns/later")
		results <- []pod{beyond, fixture.Pod("ns/later", "")}
		synctest.Wait()
		require.Equal(t, ids[remembered:], c.ids(options{}))
	})
}

// documents serves one unstructured object, whose spec is whatever spec returns at each poll.
func documents(t *testing.T, spec func() any) client {
	blank := func() *unstructured.Unstructured {
		u := &unstructured.Unstructured{}
		u.SetGroupVersionKind(schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Document"})
		return u
	}
	list := func(context.Context) ([]*unstructured.Unstructured, error) {
		u := blank()
		u.SetName("a")
		u.Object["spec"] = spec()
		return []*unstructured.Unstructured{u}, nil
	}
	return openWith(t, view.Config[*unstructured.Unstructured]{
		Source:   view.FromPoll(view.Poll[*unstructured.Unstructured]{List: list, Every: time.Minute}),
		Resource: schema.GroupResource{Resource: fixture.Unique(t)},
		New:      func() runtime.Object { return blank() },
		NewList:  func() runtime.Object { return &unstructured.UnstructuredList{} },
	})
}

func TestAChangeIsWhatAClientCanSee(t *testing.T) {
	for _, test := range []struct {
		before, after any
		changes       bool
	}{
		{[]any(nil), []any{}, true},
		{int64(1), float64(1), false},
	} {
		t.Run(fmt.Sprintf("%#v to a %T", test.before, test.after), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var polls atomic.Int64
				c := documents(t, func() any {
					if polls.Add(1) == 1 {
						return test.before
					}
					return test.after
				})
				w := c.watch(options{})
				fixture.Expect(t, w, "ADDED /a")
				time.Sleep(time.Minute)
				synctest.Wait()
				require.EqualValues(t, 2, polls.Load())
				if test.changes {
					fixture.Expect(t, w, "MODIFIED /a")
				}
				require.Empty(t, w.ResultChan())
			})
		})
	}
}

func TestAnObjectThatCannotBeEncodedFailsItsReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := documents(t, func() any { return math.NaN() })
		_, err := c.Get(t.Context(), "a", &metav1.GetOptions{})
		require.ErrorContains(t, err, "unsupported value: NaN")
	})
}

func TestAnObjectThatLosesItsUIDIsNotDeleted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		i := newInventory()
		i.exported["ns/a"] = podAt("ns/a", "first", "1")
		w := ready(t, i.source(time.Second)).watch(options{})
		fixture.Expect(t, w, "ADDED ns/a")
		i.change(func() { i.exported["ns/a"] = podAt("ns/a", "", "1") })
		fixture.Expect(t, w, "MODIFIED ns/a")
	})
}
