package controllercache_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/freshet-io/freshet/controllercache"
	"github.com/freshet-io/freshet/freshettest"
	"github.com/freshet-io/freshet/internal/testkit/selectors"
)

var seeds = flag.Int("seeds", 2, "`number` of random histories")

// relabel is a transform, so the cache's labels are not the server's.
func relabel(obj any) (any, error) {
	whole := obj.(client.Object)
	whole.SetLabels(labels.Merge(whole.GetLabels(), labels.Set{"tier": fmt.Sprint(len(whole.GetName()) % 3)}))
	return obj, nil
}

func setups() map[string]cache.Options {
	notRanked, _ := labels.Parse("rank!=1")
	return map[string]cache.Options{
		"by default":        {},
		"with a transform":  {DefaultTransform: relabel, DefaultUnsafeDisableDeepCopy: new(true)},
		"in two namespaces": {DefaultNamespaces: map[string]cache.Config{"a": {Transform: relabel}, "b": {LabelSelector: notRanked}}},
		"by object": {ByObject: map[client.Object]cache.ByObject{
			&Widget{}: {Namespaces: map[string]cache.Config{"a": {UnsafeDisableDeepCopy: new(true)}, cache.AllNamespaces: {Transform: relabel}}},
		}},
	}
}

var fieldIndexes = map[string]client.IndexerFunc{
	"color": func(obj client.Object) []string { return []string{obj.GetAnnotations()["color"], "any"} },
	"app":   func(obj client.Object) []string { return []string{obj.GetLabels()["app"]} },
}

// history is one seed's. One goroutine owns it.
type history struct {
	t *testing.T
	*rand.Rand
	server
	// pairs has controller-runtime's cache and ours, for each setup.
	pairs map[string][2]cache.Cache
	marks int
}

func pick[T any](h *history, among ...T) T { return among[h.IntN(len(among))] }

func TestItAgreesWithControllerRuntime(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			var options []freshettest.Option
			if seed%2 == 1 {
				options = append(options, freshettest.WithoutWatchList())
			}
			h := &history{t: t, Rand: rand.New(rand.NewPCG(uint64(seed), 0)), server: startServer(t, options...)}
			h.change(1500)
			h.requireSeveralPages()
			h.startCaches()
			for range 6 {
				h.change(40)
				h.awaitCaches()
				for name, pair := range h.pairs {
					for range 100 {
						h.compare(name, pair)
					}
				}
			}
		})
	}
}

func (h *history) startCaches() {
	h.pairs = map[string][2]cache.Cache{}
	for name := range setups() {
		var pair [2]cache.Cache
		for i, newCache := range []cache.NewCacheFunc{cache.New, controllercache.New} {
			options := setups()[name]
			options.Scheme = newScheme()
			c, err := newCache(h.config, options)
			require.NoError(h.t, err)
			for _, f := range forms {
				for field, index := range fieldIndexes {
					require.NoError(h.t, c.IndexField(h.t.Context(), f.object(), field, index))
				}
			}
			start(h.t, c)
			pair[i] = c
		}
		h.pairs[name] = pair
	}
}

var namespaces = []string{"a", "a-b", "b"}

// change makes so many writes. Of each kind, there are enough objects for an index.
func (h *history) change(writes int) {
	for range writes {
		obj := newObject(pick(h, "Widget", "Widget", "Widget", "Zone"), pick(h, namespaces...), fmt.Sprint("n", h.IntN(350)), selectors.Labels(h.Rand), 200)
		obj.SetAnnotations(map[string]string{"color": pick(h, "red", "green", "a/b")})
		if h.IntN(8) == 0 {
			require.NoError(h.t, client.IgnoreNotFound(h.client.Delete(h.t.Context(), obj)))
			continue
		}
		require.NoError(h.t, h.client.Apply(h.t.Context(), client.ApplyConfigurationFromUnstructured(obj), client.FieldOwner("test")))
	}
}

// requireSeveralPages makes sure that a LIST of all widgets is split.
func (h *history) requireSeveralPages() {
	list := form{"Widget", "metadata"}.list()
	require.NoError(h.t, h.client.List(h.t.Context(), list))
	require.Greater(h.t, meta.LenList(list), 500)
}

// awaitCaches writes a last object for each informer, and waits until all have that.
func (h *history) awaitCaches() {
	h.marks++
	name := fmt.Sprint("mark-", h.marks)
	require.NoError(h.t, h.client.Create(h.t.Context(), newObject("Zone", "", name, nil, 0)))
	for _, namespace := range []string{"a", "b"} {
		require.NoError(h.t, h.client.Create(h.t.Context(), newObject("Widget", namespace, name, nil, 0)))
	}
	require.EventuallyWithT(h.t, func(t *assert.CollectT) {
		for _, pair := range h.pairs {
			for _, f := range forms {
				for _, c := range pair {
					require.NoError(t, c.Get(h.t.Context(), client.ObjectKey{Namespace: "a", Name: name}, f.object()))
					require.NoError(t, c.Get(h.t.Context(), client.ObjectKey{Namespace: "b", Name: name}, f.object()))
				}
			}
		}
	}, time.Minute, 20*time.Millisecond)
}

func (h *history) drawList() *client.ListOptions {
	options := &client.ListOptions{Namespace: pick(h, "", "", "a", "a", "a-b", "b", "unknown")}
	if h.IntN(8) > 0 {
		options.LabelSelector = selectors.Selector(h.Rand)
	}
	if h.IntN(3) == 0 {
		options.FieldSelector = fields.ParseSelectorOrDie(pick(h,
			"color=red", "color==any", "color=a/b", "app=", "app=1,color=green", "color=any,missing=1", "missing=1", "labels=1", "color!=red", ""))
	}
	if h.IntN(8) == 0 {
		options.UnsafeDisableDeepCopy = new(h.IntN(2) == 0)
	}
	if h.IntN(50) == 0 {
		options.Continue = "token"
	}
	return options
}

func keyOf(obj runtime.Object) string {
	return client.ObjectKeyFromObject(obj.(client.Object)).String()
}

// read returns the list without its items, and those in order.
func (h *history) read(from cache.Cache, f form, options ...client.ListOption) (client.ObjectList, []runtime.Object, error) {
	list := f.list()
	if err := from.List(h.t.Context(), list, options...); err != nil {
		return nil, nil, err
	}
	items, err := meta.ExtractList(list)
	require.NoError(h.t, err)
	require.NoError(h.t, meta.SetList(list, nil))
	slices.SortFunc(items, func(a, b runtime.Object) int { return cmp.Compare(keyOf(a), keyOf(b)) })
	return list, items, nil
}

func (h *history) compare(setup string, pair [2]cache.Cache) {
	f, options := pick(h, forms...), h.drawList()
	asked := fmt.Sprintf("%s, %v: %+v", setup, f, options)
	wantList, want, wantErr := h.read(pair[0], f, options)
	gotList, got, gotErr := h.read(pair[1], f, options)
	require.Equal(h.t, wantErr, gotErr, asked)
	require.Equal(h.t, wantList, gotList, asked)
	require.Equal(h.t, want, got, asked)

	// With a limit, any of the matches will do.
	limit := pick(h, 1, 5, 100)
	if _, some, err := h.read(pair[1], f, options, client.Limit(limit)); wantErr == nil {
		require.NoError(h.t, err, asked)
		require.Len(h.t, slices.CompactFunc(some, func(a, b runtime.Object) bool { return keyOf(a) == keyOf(b) }), min(limit, len(want)), asked)
		require.Subset(h.t, want, some, asked)
	}
}
