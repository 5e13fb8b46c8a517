package informer_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/informer"
	"github.com/freshet-io/freshet/internal/testkit/selectors"
)

func TestListAgreesWithALister(t *testing.T) {
	for form := range forms {
		for seed := range 2 * *seeds {
			t.Run(fmt.Sprintf("%s/seed=%d", form, seed), func(t *testing.T) {
				featuretesting.SetFeatureDuringTest(t, features.AtomicFIFO, seed%4 != 3)
				synctest.Test(t, func(t *testing.T) { compareLists(t, newSource(form, seed%2 == 0), seed) })
			})
		}
	}
}

func compareLists(t *testing.T, api *source, seed int) {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	// One name begins another, and one object in four has no namespace.
	namespace := func() string { return []string{"", "a", "a-b", "b"}[random.IntN(4)] }
	draw := func() *corev1.Pod {
		p := pod(namespace(), fmt.Sprint("pod-", random.IntN(120)), "")
		p.Labels, p.Spec.Containers = selectors.Labels(random), p.Spec.Containers[:1]
		if random.IntN(5) == 0 {
			p.Labels["team"] = "team-0" // The transform makes it one that cannot be packed.
		}
		return p
	}
	for range 600 {
		api.put(draw())
	}
	indexers := cache.Indexers{}
	if seed%3 != 0 {
		indexers[cache.NamespaceIndex] = cache.MetaNamespaceIndexFunc
	}
	theirs, ours := cache.NewSharedIndexInformer(api, api.example(), 0, indexers), informer.New(api, api.example(), 0, indexers)
	both := []cache.SharedIndexInformer{theirs, ours}
	for _, one := range both {
		require.NoError(t, one.SetTransform(transform))
		run(t, one)
	}
	for step := range 150 {
		switch p := draw(); {
		case step%60 == 59:
			api.lose()
			api.put(p)
			api.expire()
			time.Sleep(2 * time.Minute)
		case step%10 == 0:
			// A unit test writes to the store, and often edits the object that it has put there.
			edit := selectors.Labels(random)
			for _, one := range both {
				own := api.form(p.DeepCopy())
				require.NoError(t, one.GetStore().Add(own))
				own.SetLabels(edit)
				require.NoError(t, one.GetStore().Update(own))
			}
		default:
			api.remove(cache.MetaObjectToName(draw()).String())
			api.put(p)
			api.put(draw())
		}
		synctest.Wait()
		in, selector := namespace(), selectors.Selector(random)
		var want []object
		require.NoError(t, cache.ListAllByNamespace(theirs.GetIndexer(), in, selector, func(obj any) { want = append(want, obj.(object)) }))
		for _, one := range both {
			got, err := informer.List[object](one, in, selector)
			require.NoError(t, err)
			require.Equal(t, sorted(want), sorted(got), "%q in %q", selector, in)
		}
	}
}

// The index cannot tell which value such an object had before, so it keeps both.
func TestAnObjectEditedInPlaceIsListedOnce(t *testing.T) {
	withMany(t, func(t *testing.T, packed cache.SharedIndexInformer, _ gauge) {
		run(t, packed)
		work(t, packed, "", "team=team-0", podsPerTeam)
		own := pod("one", "own", "before")
		require.NoError(t, packed.GetStore().Add(own))
		own.Labels["team"] = "after"
		require.NoError(t, packed.GetStore().Update(own))
		work(t, packed, "", "team in (before,after)", 1)
	})
}

// counting tells how many objects a selector is tried on.
type counting struct {
	labels.Selector
	tried int
}

func (c *counting) Matches(set labels.Labels) bool {
	c.tried++
	return c.Selector.Matches(set)
}

// work lists, and returns the objects that were tried and those that were unpacked.
func work(t *testing.T, from cache.SharedIndexInformer, namespace, selector string, matches int) (tried int, unpacked int64) {
	parsed, err := labels.Parse(selector)
	require.NoError(t, err)
	counted, before := &counting{Selector: parsed}, informer.StatsOf(from).Unpackings
	pods, err := informer.List[*corev1.Pod](from, namespace, counted)
	require.NoError(t, err)
	require.Len(t, pods, matches, selector)
	return counted.tried, informer.StatsOf(from).Unpackings - before
}

func TestAListByLabelCostsItsMatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pods = 10_000
		api := newSource("typed", false)
		for i := range pods {
			p := pod("one", fmt.Sprint("pod-", i), team(i/10))
			p.Labels["app"], p.Labels["number"] = "web", fmt.Sprint(i)
			api.put(p)
		}
		packed := informer.New(api, api.example(), 0, cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc})
		run(t, packed)
		for _, c := range []struct {
			namespace, selector string
			matches, tried      int
		}{
			{"one", "app=web,number<10", 10, pods},
			{"one", "app=web,team=team-1", 10, pods},
			// Both labels have an index now.
			{"one", "app=web,team=team-2", 10, 10},
			{"", "team in (team-3,team-4),app==web", 20, 20},
			{"other", "team=team-5", 0, 0},
			{"one", "number>9989", 10, pods},
		} {
			tried, unpacked := work(t, packed, c.namespace, c.selector, c.matches)
			require.Equal(t, c.tried, tried, c.selector)
			require.LessOrEqual(t, unpacked, int64(c.matches), c.selector)
		}
	})
}

func TestIndexesAreBounded(t *testing.T) {
	withMany(t, func(t *testing.T, packed cache.SharedIndexInformer, heap gauge) {
		run(t, packed)
		atRest := heap.share()
		work(t, packed, "", "team=team-0", podsPerTeam)
		for i := range 200 {
			work(t, packed, "", fmt.Sprintf("label-%d=x", i), 0)
		}
		require.Less(t, heap.share()-atRest, 0.01)
		tried, _ := work(t, packed, "", "label-62=x", 0)
		require.Zero(t, tried)
		tried, _ = work(t, packed, "", "label-63=x", 0)
		require.Equal(t, manyPods, tried)
	})
}

func TestListNamesAWrongType(t *testing.T) {
	packed := informer.New(nil, &corev1.Pod{}, 0, nil)
	require.NoError(t, packed.GetStore().Add(podNumber(0)))
	_, err := informer.List[*corev1.Node](packed, "", labels.Everything())
	require.EqualError(t, err, "the informer holds a *v1.Pod, and not a *v1.Node")
}
