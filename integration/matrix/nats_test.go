//go:build kine

package matrix

// kine on NATS answers no progress request while its last write is a deletion.

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/apis/example"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view"
)

// listAtOnce fails unless each of so many lists has these pods.
func listAtOnce(t *testing.T, clients int, want []string, list func() (runtime.Object, error)) {
	var running sync.WaitGroup
	for range clients {
		running.Go(func() {
			if pods, err := list(); assert.NoError(t, err) {
				assert.Equal(t, want, fixture.IDs(pods.(*example.PodList)))
			}
		})
	}
	running.Wait()
}

func TestKineOnNATSAnswersEveryReadAfterADeletion(t *testing.T) {
	t.Parallel()
	kine := rig.KineOnNATS(t)
	store := fixture.Store(t, fixture.Config(kine))
	// The budget of comparisons is used up, as it may be in a server with many resources.
	store.ChargeComparison(storage.Work{Took: time.Hour, Keys: 1 << 30})
	config := fixture.CacheConfig(store)
	config.GroupResource.Resource = fixture.Unique(t)
	cache := fixture.Cache(t, config)
	ids := fixture.Names("ns", 3)
	for _, id := range ids {
		fixture.Put(t, cache, id, "")
	}
	for _, clients := range []int{10, 100} {
		fixture.Delete(t, cache, ids[0])
		ids = ids[1:]
		listAtOnce(t, clients, ids, func() (runtime.Object, error) {
			list := &example.PodList{}
			return list, cache.GetList(t.Context(), "/pods", fixture.At("", ""), list)
		})
	}
	w := fixture.Watch(t, cache, fixture.WatchList(""))
	fixture.Expect(t, w, "ADDED "+ids[0], "END")
	fixture.Put(t, cache, "ns/later", "")
	fixture.Expect(t, w, "ADDED ns/later")
	require.Zero(t, fixture.Metric(t, "freshet_cache_rebuilds_total", "resource="+config.GroupResource.Resource))
}

func TestKineOnNATSAnswersAViewsListsAfterADeletion(t *testing.T) {
	t.Parallel()
	type pod = *example.Pod
	for name, joined := range map[string]bool{"plain": false, "joined": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := open(t, rig.KineOnNATS(t))
			ids := fixture.Names("ns", 3)
			for _, id := range ids {
				fixture.Put(t, in, id, "")
			}
			source := view.FromStore[pod](in.Interface.(*cacher.Cacher))
			config := view.Config[pod]{
				Source: source, Resource: schema.GroupResource{Resource: fixture.Unique(t)}, Namespaced: true,
				New: fixture.NewPod, NewList: fixture.NewPodList,
			}
			if joined {
				others := view.Share(schema.GroupResource{Resource: fixture.Unique(t)}, source)
				config.Joins = []view.Join{others}
				config.ConvertJoined = func(l *view.Lookup, p pod) (runtime.Object, error) {
					others.Get(l, p.Namespace, "other")
					return p, nil
				}
			} else {
				config.Convert = func(p pod) (runtime.Object, error) { return p, nil }
			}
			pods, err := view.New(config)
			require.NoError(t, err)
			defer pods.Destroy()
			fixture.Eventually(t, "the view is ready", func() bool { return pods.ReadinessCheck() == nil })
			for range 2 {
				fixture.Delete(t, in, ids[0])
				ids = ids[1:]
				listAtOnce(t, 10, ids, func() (runtime.Object, error) { return pods.List(t.Context(), nil) })
			}
		})
	}
}
