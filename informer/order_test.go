package informer_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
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
			api := newSource("typed", true)
			for i := range pods {
				api.put(podNumber(i))
			}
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

// An object that a user has put into the store comes as an update, so that the sync is not all adds.
func TestASyncOfAFilledStoreTellsEachObjectOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newSource("typed", true)
		for i := range 20 {
			api.put(podNumber(i))
		}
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

func TestAKeyThatIsListedTwiceEndsAtItsLaterVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		packed := informer.New(twice{newSource("typed", false)}, &corev1.Pod{}, 0, nil)
		last := map[string]string{}
		handle(t, packed, func(p *corev1.Pod) { last[p.Name] = p.ResourceVersion })
		run(t, packed)
		synctest.Wait()
		require.Len(t, last, 100)
		for name, version := range last {
			require.Equal(t, "2", version, name)
		}
	})
}
