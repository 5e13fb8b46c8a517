package informer_test

import (
	"fmt"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/informer"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

const manyPods = 500

// gauge tells the live heap as a share of what client-go's informer takes for the same pods.
type gauge struct{ before, clientGo int64 }

func (g gauge) share() float64 {
	synctest.Wait()
	return float64(fixture.LiveHeap()-g.before) / float64(g.clientGo)
}

// withMany runs a test on a packed informer of many pods, which has yet to be run.
func withMany(t *testing.T, test func(*testing.T, cache.SharedIndexInformer, gauge)) {
	synctest.Test(t, func(t *testing.T) {
		api := newSource("typed", true)
		for i := range manyPods {
			api.put(pod("space", fmt.Sprint("pod-", i), fmt.Sprint("team-", i/10)))
		}
		empty := fixture.LiveHeap()
		run(t, cache.NewSharedIndexInformer(api, api.example(), 0, nil))
		synctest.Wait()
		g := gauge{before: fixture.LiveHeap()}
		g.clientGo = g.before - empty
		test(t, informer.New(api, api.example(), resync, cache.Indexers{"team": byTeam}), g)
	})
}

// packedShare allows for the fixed cost of an informer and of the source's watch.
const packedShare = 0.2

func getAll(t *testing.T, store cache.Store) {
	for _, key := range store.ListKeys() {
		_, exists, err := store.GetByKey(key)
		require.True(t, exists, err)
	}
}

func TestOnlyWhatIsReadOftenStaysDecoded(t *testing.T) {
	withMany(t, func(t *testing.T, packed cache.SharedIndexInformer, heap gauge) {
		run(t, packed)
		store := packed.GetStore()
		require.Less(t, heap.share(), packedShare)
		getAll(t, store)
		require.Less(t, heap.share(), packedShare, "after one get of each")

		for name, read := range map[string]func(){"gets": func() { getAll(t, store) }, "lists": func() { store.List() }} {
			for range 5 {
				read()
				time.Sleep(30 * time.Second)
			}
			require.InDelta(t, 0.9, heap.share(), 0.35, name)
			time.Sleep(50 * time.Second)
			require.Less(t, heap.share(), packedShare, "80 s after the last of the %s", name)
		}
	})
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
