package serve_test

// This file tests how long decoded objects and encodings live.

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	goruntime "runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	bounds "github.com/freshet-io/freshet/internal/object/memory"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// putTraceable writes pods that have a pointer, which tells one decoded copy from another.
func (w *world) putTraceable(ids ...string) {
	var versions []version
	for _, id := range ids {
		pod := fixture.Pod(id, "")
		pod.DeletionTimestamp = new(metav1.Unix(1, 0))
		versions = append(versions, version{key: "/pods/" + id, pod: pod})
	}
	w.commit(versions...)
}

// trace lists the pods, and keeps none of them alive.
func (w *world) trace() (traces []weak.Pointer[metav1.Time]) {
	list, err := w.tryList(latest)
	assert.NoError(w.t, err)
	for _, pod := range list.Items {
		traces = append(traces, weak.Make(pod.DeletionTimestamp))
	}
	return traces
}

func alive(traces []weak.Pointer[metav1.Time]) (count int) {
	fixture.LiveHeap()
	for _, trace := range traces {
		if trace.Value() != nil {
			count++
		}
	}
	return count
}

func TestOnlyARepeatedListKeepsItsObjectsDecoded(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.putTraceable("ns/a", "ns/b")
		w.start()
		for range 3 {
			pass(11 * time.Second)
			require.Zero(t, alive(w.trace()))
		}
		kept := w.trace()
		for range 5 {
			pass(9 * time.Second)
			require.Equal(t, 2, alive(kept))
			require.True(t, kept[0] == w.trace()[0], "a list must reuse the decoded object")
		}
		w.putTraceable("ns/b")
		require.Equal(t, 1, alive(kept), "the history must not hold a replaced object decoded")
		pass(16 * time.Second)
		require.Zero(t, alive(kept))
		require.Equal(t, []string{"ns/a", "ns/b"}, w.list(latest))
	})
}

func TestDecodedObjectsStayForGood(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.config.Cache.DecodedObjects = true
		w.config.Cache.Memory = bounds.New(1)
		w.putTraceable("ns/a")
		w.start()
		first := w.trace()
		pass(3 * time.Minute)
		require.Equal(t, 1, alive(first))
	})
}

func TestColdListsShareTheirObjects(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		const pods = 500
		w.putTraceable(fixture.Names("ns", pods)...)
		w.start()
		traces := make([][]weak.Pointer[metav1.Time], 8)
		var lists sync.WaitGroup
		for i := range traces {
			lists.Go(func() { traces[i] = w.trace() })
		}
		lists.Wait()
		distinct := map[weak.Pointer[metav1.Time]]bool{}
		for _, list := range traces {
			require.Len(t, list, pods)
			for _, trace := range list {
				distinct[trace] = true
			}
		}
		require.Len(t, distinct, pods)
	})
}

// format writes "ID NAME@VERSION" and a line of padding, and counts its calls.
type format struct {
	id      runtime.Identifier
	padding string
	calls   int
}

func newFormat(id runtime.Identifier) *format {
	return &format{id: id, padding: strings.Repeat("x", 1000)}
}

// encode returns "NAME@VERSION", as an event's encoding has it.
func (f *format) encode(t *testing.T, obj runtime.Object) string {
	t.Helper()
	var out strings.Builder
	require.NoError(t, obj.(runtime.CacheableObject).CacheEncode(f.id, func(obj runtime.Object, to io.Writer) error {
		f.calls++
		pod := obj.(*example.Pod)
		_, err := fmt.Fprintf(to, "%s\n%s@%s\n%s", f.id, pod.Name, pod.ResourceVersion, f.padding)
		return err
	}, &out))
	lines := strings.SplitN(out.String(), "\n", 3)
	require.Equal(t, []string{string(f.id), lines[1], f.padding}, lines)
	return lines[1]
}

// encodings runs a watch-list that must have these initial events, and counts what it encoded.
func (w *world) encodings(f *format, want ...string) int {
	w.t.Helper()
	before := f.calls
	events := w.watch(fixture.WatchList(""))
	defer events.Stop()
	for _, pod := range want {
		event := <-events.ResultChan()
		require.Equal(w.t, pod, f.encode(w.t, event.Object))
	}
	fixture.Expect(w.t, events, "END")
	return f.calls - before
}

func TestInitialEventsAreEncodedTwiceWhileTheirFormatIsInUse(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.put("", "ns/a", "ns/b")
		w.start()
		json := newFormat("json")
		require.Equal(t, 2, w.encodings(json, "a@2", "b@2"))
		require.Equal(t, 2, w.encodings(json, "a@2", "b@2"))
		for range 3 {
			pass(30 * time.Minute)
			require.Zero(t, w.encodings(json, "a@2", "b@2"))
		}
		w.put("v=new", "ns/b")
		require.Equal(t, 1, w.encodings(json, "a@2", "b@3"))
		require.Equal(t, 1, w.encodings(json, "a@2", "b@3"))
		pass(59 * time.Minute)
		require.Zero(t, w.encodings(json, "a@2", "b@3"))
		pass(61 * time.Minute)
		require.Equal(t, 2, w.encodings(json, "a@2", "b@3"))
		pass(time.Minute)
		require.Zero(t, w.encodings(json, "a@2", "b@3"))
	})
}

func TestSomeEncodingsAreNotKept(t *testing.T) {
	noise := make([]byte, 1000)
	_, _ = rand.Read(noise) // It never fails.
	for name, test := range map[string]struct {
		format *format
		after  time.Duration
	}{
		"a table's row, even for a moment": {newFormat(`{"target":"meta.k8s.io/v1, Kind=Table"}`), 0},
		"one that does not pack":           {&format{id: "json", padding: string(noise)}, 10 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, w *world) {
				w.put("", "ns/a")
				w.start()
				for range 3 {
					require.Equal(t, 1, w.encodings(test.format, "a@2"))
					pass(test.after)
				}
			})
		})
	}
}

func TestFormatsPastTheBoundAreEncodedEachTime(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.put("", "ns/a")
		w.start()
		round := func(first, last int) (counts []int) {
			for i := first; i <= last; i++ {
				counts = append(counts, w.encodings(newFormat(runtime.Identifier(fmt.Sprint("format-", i))), "a@2"))
			}
			pass(10 * time.Second)
			return counts
		}
		require.Equal(t, []int{1}, round(1, 1))
		require.Equal(t, []int{1, 1, 1, 1, 1, 1}, round(1, 6))
		require.Equal(t, []int{0, 0, 0, 0, 1, 1}, round(1, 6))
		pass(61 * time.Minute)
		require.Equal(t, []int{1, 1}, round(5, 6))
		require.Equal(t, []int{0, 0}, round(5, 6), "formats that have ended must make room")
	})
}

func TestADeletedEventShowsTheRevisionOfTheDeletion(t *testing.T) {
	for name, leave := range map[string]func(*world) string{
		"by a deletion":  func(w *world) string { return w.remove("ns/a") },
		"by a new label": func(w *world) string { return w.put("v=2", "ns/a") },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, w *world) {
				w.put("v=1", "ns/a")
				w.start()
				json := newFormat("json")
				events := w.watch(fixture.WatchList("v=1"))
				added := (<-events.ResultChan()).Object
				fixture.Expect(t, events, "END")
				require.Equal(t, "a@2", json.encode(t, added))
				require.Equal(t, "3", leave(w))
				synctest.Wait()
				deleted := <-events.ResultChan()
				require.Equal(t, watch.Deleted, deleted.Type)

				renamed := deleted.Object.DeepCopyObject()
				renamed.(metav1.Object).SetName("b")
				require.Equal(t, "b@3", json.encode(t, renamed))
				for _, gone := range []runtime.Object{deleted.Object, deleted.Object.DeepCopyObject()} {
					requireShows(t, json, gone, "3")
					requireShows(t, json, added, "2")
				}
				pass(10 * time.Second)
				requireShows(t, json, added, "2")
				requireShows(t, json, deleted.Object, "3")
			})
		})
	}
}

// requireShows checks a handle of the pod "a" in each way that it can be read.
func requireShows(t *testing.T, f *format, handle runtime.Object, resourceVersion string) {
	t.Helper()
	require.Equal(t, resourceVersion, handle.(metav1.Object).GetResourceVersion())
	require.Equal(t, map[string]string{"v": "1"}, handle.(metav1.Object).GetLabels())
	require.Equal(t, resourceVersion, handle.(runtime.CacheableObject).GetObject().(*example.Pod).ResourceVersion)
	require.Equal(t, "a@"+resourceVersion, f.encode(t, handle))
}

func TestListsInFlightShareOneCopyUnderAFullBound(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.config.Cache.Memory = bounds.New(memoryLimit)
		require.True(t, w.config.Cache.Memory.Take(memoryLimit/2))
		w.putTraceable("ns/a")
		w.start()
		var traces []weak.Pointer[metav1.Time]
		var ends []context.CancelFunc
		for range 20 {
			ctx, end := context.WithCancel(apirequest.WithRequestInfo(t.Context(), &apirequest.RequestInfo{}))
			list := &example.PodList{}
			require.NoError(t, w.GetList(ctx, "/pods", exactly("2"), list))
			traces = append(traces, weak.Make(list.Items[0].DeletionTimestamp))
			ends = append(ends, func() {
				end()
				*list = example.PodList{}
			})
			w.putTraceable("ns/a") // The version is shared after it has been replaced, too.
			goruntime.GC()
		}
		require.Len(t, slices.Compact(slices.Clone(traces)), 1)
		for _, end := range ends {
			require.Equal(t, 20, alive(traces))
			end()
			synctest.Wait()
		}
		require.Zero(t, alive(traces))
	})
}

// The copies of a repeated list are kept, but the next list of another namespace drops them.
func TestListsInFlightShareACopyThatIsNoLongerKept(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.putTraceable("one/a", "two/a")
		w.start()
		require.Zero(t, alive(w.trace()))
		ctx := apirequest.WithRequestInfo(t.Context(), &apirequest.RequestInfo{})
		var inFlight []*example.PodList
		copies := map[*metav1.Time]bool{}
		for range 10 {
			for _, key := range []string{"/pods/one", "/pods/two"} {
				list := &example.PodList{}
				require.NoError(t, w.GetList(ctx, key, exactly("2"), list))
				inFlight = append(inFlight, list)
				copies[list.Items[0].DeletionTimestamp] = true
				goruntime.GC()
			}
		}
		require.Len(t, copies, 2)
		goruntime.KeepAlive(inFlight)
	})
}

func TestALiveEventIsEncodedOnceUnderAFullBound(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.config.Cache.Memory = bounds.New(1)
		w.start()
		var watches []watch.Interface
		for range 200 {
			watches = append(watches, w.resume(1))
		}
		w.put("", "ns/a")
		json := newFormat("json")
		for _, events := range watches {
			require.Equal(t, "a@2", json.encode(t, (<-events.ResultChan()).Object))
		}
		require.Equal(t, 1, json.calls)
	})
}
