package informer_test

import (
	"cmp"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/informer"
)

// keysHeard adds a handler, and returns what tells the keys that it has got since the last call.
func keysHeard(t *testing.T, from cache.SharedIndexInformer) func() []string {
	heard := make(chan string, 1000)
	handle(t, from, func(p *corev1.Pod) { heard <- cache.MetaObjectToName(p).String() })
	return func() (keys []string) {
		for synctest.Wait(); len(heard) > 0; {
			keys = append(keys, <-heard)
		}
		return keys
	}
}

// This fails if client-go's informer has changed so that it cannot be given another store.
func TestSyncsAndResyncsComeInTheOrderOfTheirNames(t *testing.T) {
	const pods = 100
	for name, newInformer := range map[string]func(*testing.T) cache.SharedIndexInformer{
		"New": func(*testing.T) cache.SharedIndexInformer {
			api := sourceOfPods(pods)
			return informer.New(api, api.example(), resync, nil)
		},
		"Register": func(t *testing.T) cache.SharedIndexInformer {
			client := fake.NewClientset()
			for i := range pods {
				require.NoError(t, client.Tracker().Add(podNumber(i)))
			}
			factory := informers.NewSharedInformerFactory(client, resync)
			require.NoError(t, informer.Register(factory, factory.Core().V1().Pods()))
			return factory.Core().V1().Pods().Informer()
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				packed := newInformer(t)
				first, second := keysHeard(t, packed), keysHeard(t, packed)
				run(t, packed)
				late := keysHeard(t, packed)
				want := slices.Sorted(slices.Values(packed.GetStore().ListKeys()))
				require.Len(t, want, pods)
				for _, when := range []string{"the sync", "a resync"} {
					for _, heard := range []func() []string{first, second, late} {
						require.Equal(t, want, heard(), when)
					}
					time.Sleep(resync + time.Second)
				}
			})
		})
	}
}

// slow begins each watch after a second.
type slow struct{ *source }

func (s slow) Watch(options metav1.ListOptions) (watch.Interface, error) {
	time.Sleep(time.Second)
	return s.source.Watch(options)
}

// startSlowly returns between an informer's start and its sync.
func startSlowly(t *testing.T, api *source) cache.SharedIndexInformer {
	packed := informer.New(slow{api}, api.example(), 0, nil)
	start(t, packed)
	synctest.Wait()
	return packed
}

func TestAHandlerThatIsAddedDuringTheFirstSyncGetsItInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		packed := startSlowly(t, sourceOfPods(100))
		heard := keysHeard(t, packed)
		time.Sleep(2 * time.Second)
		keys := heard()
		require.Len(t, keys, 100)
		require.Equal(t, slices.Sorted(slices.Values(packed.GetStore().ListKeys())), keys)
	})
}

// A user's objects come as initial adds too, though they are not of the sync.
func TestAHandlerThatIsAddedToAFilledStoreHearsOfEachObject(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		packed := startSlowly(t, sourceOfPods(20))
		// The second waits in the handler's queue until the sync has passed.
		require.NoError(t, packed.GetStore().Add(pod("own", "first", "")))
		require.NoError(t, packed.GetStore().Add(pod("own", "second", "")))
		proceed := make(chan struct{})
		var heard []string
		handle(t, packed, func(p *corev1.Pod) {
			<-proceed
			heard = append(heard, cache.MetaObjectToName(p).String())
		})
		time.Sleep(2 * time.Second)
		close(proceed)
		synctest.Wait()
		require.ElementsMatch(t, append(packed.GetStore().ListKeys(), "own/first", "own/second"), heard)
	})
}

func TestARelistTellsTheUnchangedObjectsInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := sourceOfPods(100)
		packed := informer.New(api, api.example(), 0, nil)
		updates := make(chan [2]any, 1000)
		_, err := packed.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(old, obj any) { updates <- [2]any{old, obj} }})
		require.NoError(t, err)
		run(t, packed)
		// A fake client may send an event without a new version. That is no part of the relist.
		api.watchers[0].Modify(api.sorted()[50])
		<-updates
		api.expire()
		time.Sleep(time.Minute)
		require.Len(t, updates, 100)
		for _, key := range slices.Sorted(slices.Values(packed.GetStore().ListKeys())) {
			stored, _, err := packed.GetStore().GetByKey(key)
			require.NoError(t, err)
			require.Equal(t, [2]any{stored, stored}, <-updates)
		}
	})
}

// An object that a user has put into the store comes as an update, so that the sync is not all adds.
func TestASyncOfAFilledStoreTellsEachObjectOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := sourceOfPods(20)
		packed := informer.New(api, api.example(), 0, nil)
		require.NoError(t, packed.GetStore().Add(podNumber(0)))
		heard := keysHeard(t, packed)
		run(t, packed)
		require.ElementsMatch(t, packed.GetStore().ListKeys(), heard())
	})
}

// twice lists each object in two versions, as a ListWatch that joins overlapping lists may.
type twice struct{ *source }

func (twice) List(metav1.ListOptions) (runtime.Object, error) {
	list := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "2"}}
	for _, version := range []string{"1", "2"} {
		for i := range 100 {
			list.Items = append(list.Items, *podNumber(i))
			list.Items[len(list.Items)-1].ResourceVersion = version
		}
	}
	return list, nil
}

// again lists each object as it is stored, and from its second list on a later version too.
type again struct {
	*source
	lists atomic.Int64
}

func (a *again) List(options metav1.ListOptions) (runtime.Object, error) {
	both, err := twice{}.List(options)
	if list := both.(*corev1.PodList); a.lists.Add(1) == 1 {
		list.Items = list.Items[:len(list.Items)/2]
	} else {
		// Each later version follows its earlier one, which so must not move behind it.
		slices.SortStableFunc(list.Items, func(a, b corev1.Pod) int { return cmp.Compare(b.Name, a.Name) })
	}
	return both, err
}

// requireLaterVersions runs an informer, and checks what a handler has last heard of each key after then.
func requireLaterVersions(t *testing.T, api cache.ListerWatcher, then func()) {
	packed := informer.New(api, &corev1.Pod{}, 0, nil)
	last := map[string]string{}
	handle(t, packed, func(p *corev1.Pod) { last[p.Name] = p.ResourceVersion })
	run(t, packed)
	synctest.Wait()
	then()
	synctest.Wait()
	require.Len(t, last, 100)
	for name, version := range last {
		require.Equal(t, "2", version, name)
	}
}

func TestAKeyThatIsRelistedTwiceEndsAtItsLaterVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &again{source: newSource("typed", false)}
		requireLaterVersions(t, api, func() {
			api.expire()
			time.Sleep(time.Minute)
		})
	})
}

func TestAKeyThatIsListedTwiceEndsAtItsLaterVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { requireLaterVersions(t, twice{newSource("typed", false)}, func() {}) })
}
