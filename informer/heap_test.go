package informer_test

import (
	"fmt"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/informer"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

const (
	manyPods    = 3000
	podsPerTeam = 10
	teams       = manyPods / podsPerTeam
	spaces      = 10
)

func team(number int) string  { return fmt.Sprint("team-", number) }
func space(number int) string { return fmt.Sprint("space-", number%spaces) }

func podNumber(i int) *corev1.Pod {
	return pod(space(i/podsPerTeam), fmt.Sprint("pod-", i), team(i/podsPerTeam))
}

func sourceOfPods(count int) *source {
	api := newSource("typed", true)
	for i := range count {
		api.put(podNumber(i))
	}
	return api
}

// gauge tells the live heap as a share of what client-go's informer takes for the same pods.
type gauge struct{ before, clientGo int64 }

func (g gauge) share() float64 {
	synctest.Wait()
	return float64(fixture.LiveHeap()-g.before) / float64(g.clientGo)
}

// withMany runs a test on a packed informer of many pods, which has yet to be run.
func withMany(t *testing.T, test func(*testing.T, cache.SharedIndexInformer, gauge)) {
	synctest.Test(t, func(t *testing.T) {
		api := sourceOfPods(manyPods)
		empty := fixture.LiveHeap()
		run(t, cache.NewSharedIndexInformer(api, api.example(), 0, nil))
		synctest.Wait()
		g := gauge{before: fixture.LiveHeap()}
		g.clientGo = g.before - empty
		test(t, informer.New(api, api.example(), resync, cache.Indexers{"team": byTeam, cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}), g)
	})
}

// packedShare allows for the fixed cost of an informer and of the source's watch.
const packedShare = 0.2

// A reader makes one of so many reads, and keeps nothing.
type reader struct {
	reads int
	read  func(t *testing.T, from cache.Indexer, number int)
}

func listTeam(t *testing.T, from cache.Indexer, number int) {
	pods, err := from.ByIndex("team", team(number))
	require.NoError(t, err)
	require.Len(t, pods, podsPerTeam)
}

func getPod(t *testing.T, from cache.Indexer, number int) {
	_, exists, err := from.GetByKey(fmt.Sprint(space(number/podsPerTeam), "/pod-", number))
	require.True(t, exists, err)
}

func listByLabel(t *testing.T, from cache.Indexer, namespace string, number int) {
	pods, err := listers.NewPodLister(from).Pods(namespace).List(labels.SelectorFromSet(labels.Set{"team": team(number)}))
	require.NoError(t, err)
	require.Len(t, pods, podsPerTeam)
}

func TestAReadLeavesNothingBehind(t *testing.T) {
	withMany(t, func(t *testing.T, packed cache.SharedIndexInformer, heap gauge) {
		handle(t, packed, func(*corev1.Pod) {})
		run(t, packed)
		// They follow each other at once, as at a controller's start.
		readers := []struct {
			name string
			reader
		}{
			{"each owner's pods through an index", reader{teams, listTeam}},
			{"a get of each", reader{manyPods, getPod}},
			{"two gets of each", reader{2 * manyPods, func(t *testing.T, from cache.Indexer, i int) { getPod(t, from, i/2) }}},
			{"one list by label", reader{1, func(t *testing.T, from cache.Indexer, i int) { listByLabel(t, from, "", i) }}},
		}
		for resyncs := range 2 {
			for _, r := range readers {
				for i := range r.reads {
					r.read(t, packed.GetIndexer(), i)
					if i == r.reads/2 || i == r.reads-1 {
						require.Less(t, heap.share(), packedShare, "%s, after %d resyncs", r.name, resyncs)
					}
				}
			}
			time.Sleep(30 * time.Second)
		}
	})
}

func TestARepeatedListKeepsNoMoreThanItsOwnBytes(t *testing.T) {
	withMany(t, func(t *testing.T, packed cache.SharedIndexInformer, heap gauge) {
		run(t, packed)
		atRest := heap.share()
		for range 3 {
			for i := range spaces {
				listByLabel(t, packed.GetIndexer(), space(i), i)
			}
			require.Less(t, heap.share()-atRest, 1.2/spaces)
		}
		require.Greater(t, heap.share()-atRest, 0.5/spaces)

		time.Sleep(16 * time.Second)
		for _, i := range []int{0, 0, 1} {
			listByLabel(t, packed.GetIndexer(), space(i), i)
		}
		require.InDelta(t, atRest, heap.share(), 0.02, "after the reader has moved on to another list")

		for range 2 {
			packed.GetStore().List()
		}
		for range 10 {
			time.Sleep(9 * time.Second)
			packed.GetStore().List()
		}
		require.InDelta(t, 1, heap.share(), 0.25, "under whole lists")
		time.Sleep(16 * time.Second)
		require.InDelta(t, atRest, heap.share(), 0.02, "after them")
	})
}

func TestWhatIsUnpackedAgainAndAgainIsKept(t *testing.T) {
	withMany(t, func(t *testing.T, packed cache.SharedIndexInformer, heap gauge) {
		run(t, packed)
		atRest := heap.share()
		// readEvery unpacks a fifth of the pods, a few at a time.
		readEvery := func(pause time.Duration) {
			for range 20 {
				time.Sleep(pause)
				runtime.GC()
				for i := range teams / 5 {
					listTeam(t, packed.GetIndexer(), i)
				}
			}
		}
		readEvery(5 * time.Second)
		require.InDelta(t, atRest, heap.share(), 0.02)
		readEvery(time.Second)
		require.InDelta(t, atRest+0.2, heap.share(), 0.06)
		time.Sleep(16 * time.Second)
		require.InDelta(t, atRest, heap.share(), 0.02)
	})
}

func TestAReplacedVersionIsNotKept(t *testing.T) {
	for name, replace := range map[string]func(*source, *corev1.Pod){
		"by an update":  (*source).put,
		"by a deletion": func(api *source, p *corev1.Pod) { api.remove(cache.MetaObjectToName(p).String()) },
		"by a relist":   func(api *source, _ *corev1.Pod) { api.expire() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := newSource("typed", true)
				api.put(podNumber(0))
				packed := informer.New(api, api.example(), 0, nil)
				run(t, packed)
				packed.GetStore().List()
				kept := weak.Make(packed.GetStore().List()[0].(*corev1.Pod))
				runtime.GC()
				require.NotNil(t, kept.Value())
				replace(api, podNumber(0))
				time.Sleep(4 * time.Second)
				fixture.LiveHeap()
				require.Nil(t, kept.Value())
			})
		})
	}
}

func handle(t *testing.T, to cache.SharedIndexInformer, each func(*corev1.Pod)) {
	_, err := to.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(obj any) { each(obj.(*corev1.Pod)) },
		UpdateFunc: func(_, obj any) { each(obj.(*corev1.Pod)) },
	})
	require.NoError(t, err)
}

func TestAResyncAndASlowHandlerUnpackOneAtATime(t *testing.T) {
	withMany(t, func(t *testing.T, packed cache.SharedIndexInformer, heap gauge) {
		proceed := make(chan struct{})
		handle(t, packed, func(*corev1.Pod) { <-proceed })
		run(t, packed)
		time.Sleep(resync + time.Second)
		for handled := range 2 * manyPods {
			if handled%(manyPods/2) == 0 {
				require.Less(t, heap.share(), packedShare)
			}
			proceed <- struct{}{}
		}
	})
}

func TestHandlersThatKeepObjectsShareOneCopy(t *testing.T) {
	withMany(t, func(t *testing.T, packed cache.SharedIndexInformer, heap gauge) {
		run(t, packed)
		var kept sync.Map
		for range 3 {
			runtime.GC()
			handle(t, packed, func(p *corev1.Pod) { kept.Store(p, true) })
			synctest.Wait()
		}
		for _, listed := range packed.GetStore().List() {
			_, same := kept.Load(listed)
			require.True(t, same)
		}
		require.Less(t, heap.share(), 1.25)
		runtime.KeepAlive(&kept)
	})
}

// The Node authorizer does this.
func TestAKeptStringKeepsNothingElse(t *testing.T) {
	withMany(t, func(t *testing.T, packed cache.SharedIndexInformer, heap gauge) {
		run(t, packed)
		runtime.GC()
		images := make(chan string, manyPods)
		handle(t, packed, func(p *corev1.Pod) { images <- p.Spec.Containers[0].Image })
		require.Less(t, heap.share(), packedShare)
		require.Len(t, images, manyPods)
	})
}

func TestAnObjectThatChangesOftenGetsKeptToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newSource("typed", true)
		packed := informer.New(api, api.example(), 0, nil)
		run(t, packed)
		// Of two, only one could be kept as a repeated read.
		var kept [2]weak.Pointer[corev1.Pod]
		for range 20 {
			api.put(podNumber(0))
			api.put(podNumber(1))
			time.Sleep(time.Second)
			runtime.GC()
			for i := range kept {
				got, _, err := packed.GetStore().Get(podNumber(i))
				require.NoError(t, err)
				kept[i] = weak.Make(got.(*corev1.Pod))
			}
		}
		fixture.LiveHeap()
		require.NotNil(t, kept[0].Value())
		require.NotNil(t, kept[1].Value())
	})
}

// allocations counts those of the whole process.
func allocations(during func()) uint64 {
	var before, after runtime.MemStats
	synctest.Wait()
	runtime.GC()
	runtime.ReadMemStats(&before)
	during()
	synctest.Wait()
	runtime.ReadMemStats(&after)
	return after.Mallocs - before.Mallocs
}

func TestWhatAShortResyncUnpacksIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := sourceOfPods(200)
		packed := informer.New(api, api.example(), time.Second, nil)
		handle(t, packed, func(*corev1.Pod) {})
		run(t, packed)
		var costs []uint64
		for range 20 {
			costs = append(costs, allocations(func() { time.Sleep(time.Second) }))
		}
		require.Less(t, costs[19], costs[2]/5)
	})
}

func TestARepeatedListIsKeptBesideHotObjects(t *testing.T) {
	withMany(t, func(t *testing.T, packed cache.SharedIndexInformer, _ gauge) {
		run(t, packed)
		for range 20 {
			time.Sleep(time.Second)
			runtime.GC()
			listTeam(t, packed.GetIndexer(), 1)
			listTeam(t, packed.GetIndexer(), 2)
			listTeam(t, packed.GetIndexer(), 3)
		}
		var costs []uint64
		for range 3 {
			costs = append(costs, allocations(func() { listTeam(t, packed.GetIndexer(), 0) }))
		}
		require.Less(t, costs[2], costs[0]/5)
	})
}

func TestARemovedHandlerHoldsNothingOfTheFirstSync(t *testing.T) {
	withMany(t, func(t *testing.T, packed cache.SharedIndexInformer, heap gauge) {
		registration, err := packed.AddEventHandler(cache.ResourceEventHandlerFuncs{})
		require.NoError(t, err)
		require.NoError(t, packed.RemoveEventHandler(registration))
		run(t, packed)
		require.NoError(t, packed.GetStore().Replace(nil, ""))
		with := heap.share()
		runtime.KeepAlive(registration)
		require.InDelta(t, heap.share(), with, 0.01)
	})
}

func TestASlowResyncDoesNotKeepWhatAListHasKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := sourceOfPods(1)
		packed := informer.New(api, api.example(), 5*time.Second, nil)
		handle(t, packed, func(*corev1.Pod) {})
		run(t, packed)
		packed.GetStore().List()
		kept := weak.Make(packed.GetStore().List()[0].(*corev1.Pod))
		runtime.GC()
		require.NotNil(t, kept.Value())
		time.Sleep(time.Minute)
		synctest.Wait()
		fixture.LiveHeap()
		require.Nil(t, kept.Value())
	})
}

func TestOneResyncOfManyHandlersKeepsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := sourceOfPods(2)
		packed := informer.New(api, api.example(), resync, nil)
		const handlers = 16
		turns := make([]chan weak.Pointer[corev1.Pod], handlers)
		for i := range turns {
			turns[i] = make(chan weak.Pointer[corev1.Pod])
			// Each handler waits at the first pod, and so unpacks the second only in its turn.
			_, err := packed.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, obj any) { turns[i] <- weak.Make(obj.(*corev1.Pod)) }})
			require.NoError(t, err)
		}
		run(t, packed)
		var second weak.Pointer[corev1.Pod]
		for _, turn := range turns {
			<-turn
			second = <-turn
			synctest.Wait()
			runtime.GC()
		}
		fixture.LiveHeap()
		require.Nil(t, second.Value())
	})
}
