package informer_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/features"
	featuretesting "k8s.io/client-go/features/testing"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/informer"
	testapi "github.com/freshet-io/freshet/internal/testkit/api"
)

var seeds = flag.Int("seeds", 2, "`number` of random streams for each setting")

// call is what a handler was given.
type call struct {
	Method    string
	Old, New  any
	Initial   bool
	Tombstone string
	// SamePointer is how some handlers tell a resync.
	SamePointer bool
}

// recorder has the calls for each key. Between keys, client-go keeps no order in a relist or a resync.
type recorder struct {
	mu    sync.Mutex
	calls map[string][]call
}

func (r *recorder) record(c call) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := cache.MetaObjectToName(c.New.(object)).String()
	r.calls[key] = append(r.calls[key], c)
}

func (r *recorder) OnAdd(obj any, initial bool) {
	r.record(call{Method: "add", New: obj, Initial: initial})
}

func (r *recorder) OnUpdate(old, obj any) {
	r.record(call{Method: "update", Old: old, New: obj, SamePointer: old == obj})
}

func (r *recorder) OnDelete(obj any) {
	c := call{Method: "delete", New: obj}
	if tombstone, ok := obj.(cache.DeletedFinalStateUnknown); ok {
		c.New, c.Tombstone = tombstone.Obj, tombstone.Key
	}
	r.record(c)
}

func (r *recorder) take() map[string][]call {
	r.mu.Lock()
	defer r.mu.Unlock()
	calls := r.calls
	r.calls = map[string][]call{}
	return calls
}

func byTeam(obj any) ([]string, error) {
	team := obj.(object).GetLabels()["team"]
	return []string{team, team + "/" + obj.(object).GetNamespace()}, nil
}

// unpackable has a func, which cannot be packed.
type unpackable struct {
	metav1.PartialObjectMetadata
	Callback func()
}

// transform edits some objects, and replaces others with what cannot be packed.
func transform(obj any) (any, error) {
	whole := obj.(object)
	whole.SetAnnotations(nil)
	if whole.GetLabels()["team"] != "team-0" {
		return obj, nil
	}
	replacement := &unpackable{}
	replacement.ObjectMeta = metav1.ObjectMeta{Namespace: whole.GetNamespace(), Name: whole.GetName(), Labels: whole.GetLabels(), ResourceVersion: whole.GetResourceVersion()}
	return replacement, nil
}

// side is one of the two informers.
type side struct {
	cache.SharedIndexInformer
	recorders []*recorder
}

func (s *side) addHandler(t *testing.T) {
	r := &recorder{calls: map[string][]call{}}
	var err error
	switch len(s.recorders) % 3 {
	case 0:
		_, err = s.AddEventHandler(r)
	case 1:
		_, err = s.AddEventHandlerWithResyncPeriod(r, 0)
	default:
		_, err = s.AddEventHandlerWithOptions(r, cache.HandlerOptions{ResyncPeriod: new(2 * resync)})
	}
	require.NoError(t, err)
	s.recorders = append(s.recorders, r)
}

func (s *side) addIndex(t *testing.T) {
	count := len(s.GetIndexer().GetIndexers())
	add := s.AddIndexers
	if count%2 == 0 {
		add = s.GetIndexer().AddIndexers
	}
	require.NoError(t, add(cache.Indexers{fmt.Sprint("late-", count): byTeam}))
}

func (s *side) takeCalls() (all []map[string][]call) {
	for _, r := range s.recorders {
		all = append(all, r.take())
	}
	return all
}

func sorted[T any](objects []T) []T {
	key := func(obj any) string { return cache.MetaObjectToName(obj.(object)).String() }
	slices.SortFunc(objects, func(a, b T) int { return cmp.Compare(key(a), key(b)) })
	return objects
}

// read asks the store one question, in each way that there is for it.
func (s *side) read(t *testing.T, question int, namespace, name, team string) (answers []any) {
	store := s.GetIndexer()
	keep := func(objects []any, err error) {
		require.NoError(t, err)
		answers = append(answers, sorted(objects))
	}
	switch question {
	case 0:
		byKey, exists, err := s.GetStore().GetByKey(namespace + "/" + name)
		require.NoError(t, err)
		byObject, _, err := store.Get(pod(namespace, name, team))
		require.NoError(t, err)
		return []any{byKey, byObject, exists, byKey == byObject}
	case 1:
		keep(store.List(), nil)
	case 2:
		objects, err := cache.NewGenericLister(store, schema.GroupResource{}).ByNamespace(namespace).List(labels.SelectorFromSet(labels.Set{"team": team}))
		require.NoError(t, err)
		return []any{sorted[apiruntime.Object](objects)}
	default:
		for i := range len(store.GetIndexers()) - 1 {
			index := fmt.Sprint("late-", i+1)
			keep(store.ByIndex(index, team))
			keep(store.Index(index, pod(namespace, name, team)))
			keys, err := store.IndexKeys(index, team+"/"+namespace)
			require.NoError(t, err)
			answers = append(answers, keys, slices.Sorted(slices.Values(store.ListIndexFuncValues(index))))
		}
	}
	return answers
}

const resync = 10 * time.Minute

func TestItAgreesWithClientGo(t *testing.T) {
	for _, off := range []features.Feature{"", features.WatchListClient, features.AtomicFIFO} {
		for form := range forms {
			for seed := range *seeds {
				t.Run(fmt.Sprintf("without=%s/%s/seed=%d", off, form, seed), func(t *testing.T) {
					if off == features.AtomicFIFO {
						featuretesting.SetFeatureDuringTest(t, off, false)
					}
					synctest.Test(t, func(t *testing.T) {
						compare(t, newSource(form, off != features.WatchListClient), seed)
					})
				})
			}
		}
	}
}

func compare(t *testing.T, api *source, seed int) {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	pick := func(kind string, among int) string { return fmt.Sprint(kind, "-", random.IntN(among)) }
	change := func() {
		if random.IntN(4) == 0 {
			api.remove(pick("space", 3) + "/" + pick("pod", 5))
			return
		}
		p := pod(pick("space", 3), pick("pod", 5), pick("team", 4))
		// Some are packed as members of a family, which takes text that does not compress.
		if workload := random.IntN(8); workload < 6 {
			p.GenerateName = fmt.Sprint("workload-", workload%2)
			p.ManagedFields = append(p.ManagedFields, testapi.Pod(0, workload).ManagedFields...)
		}
		api.put(p)
	}
	for range 10 {
		change()
	}
	indexers := func() cache.Indexers {
		return cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc, "late-1": byTeam}
	}
	theirs := &side{SharedIndexInformer: cache.NewSharedIndexInformer(api, api.example(), resync, indexers())}
	ours := &side{SharedIndexInformer: informer.New(api, api.example(), resync, indexers())}
	both := []*side{theirs, ours}
	for _, s := range both {
		if seed%2 == 1 {
			require.NoError(t, s.SetTransform(transform))
		}
		s.addHandler(t)
		run(t, s)
		require.Error(t, s.SetTransform(transform))
	}

	seen := map[string]bool{}
	for step := range 120 {
		switch action := random.IntN(20); {
		case step%40 == 5:
			api.lose()
			api.remove(theirs.GetStore().ListKeys()[0])
			change()
			api.expire()
			// Each backs off for its own random time, but both are back within this, and before their next resync.
			time.Sleep(2 * time.Minute)
		case step%40 == 20:
			// The two resync timers began at the last relist, less than two minutes apart.
			runtime.GC()
			time.Sleep(resync)
		case action == 0 && len(ours.recorders) < 4:
			theirs.addHandler(t)
			ours.addHandler(t)
		case action == 1 && len(ours.GetIndexer().GetIndexers()) < 5:
			theirs.addIndex(t)
			ours.addIndex(t)
		case action < 7:
			runtime.GC() // The next reader must unpack.
		default:
			change()
		}
		synctest.Wait()
		requireSameCalls(t, both, seen)
		if step%2 == 0 {
			question, namespace, name, team := random.IntN(4), pick("space", 3), pick("pod", 5), pick("team", 4)
			require.Equal(t, theirs.read(t, question, namespace, name, team), ours.read(t, question, namespace, name, team))
		}
		require.ElementsMatch(t, theirs.GetStore().ListKeys(), ours.GetStore().ListKeys())
		require.Equal(t, theirs.GetStore().LastStoreSyncResourceVersion(), ours.GetStore().LastStoreSyncResourceVersion())
	}
	require.Equal(t, map[string]bool{"add": true, "update": true, "delete": true, "tombstone": true, "resync": true}, seen)
}

func requireSameCalls(t *testing.T, both []*side, seen map[string]bool) {
	want := both[0].takeCalls()
	require.Equal(t, want, both[1].takeCalls())
	for _, calls := range want[0] {
		for _, c := range calls {
			seen[c.Method] = true
			seen["tombstone"] = seen["tombstone"] || c.Tombstone != ""
			seen["resync"] = seen["resync"] || c.SamePointer
		}
	}
}
