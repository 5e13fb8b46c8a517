package view_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

// The source gives its lists no revision, and its watches may start in the past.
func TestASourceThatCannotResume(t *testing.T) {
	t.Parallel()
	version := func(id string, uid types.UID, revision string) pod {
		p := fixture.Pod(id, "in="+revision)
		p.UID, p.ResourceVersion = uid, revision
		return p
	}
	i := newInventory()
	i.exported["a"] = version("ns/a", "new", "5")
	i.exported["b"] = version("ns/b", "only", "6")
	watches := make(chan *watch.RaceFreeFakeWatcher, 10)
	next := func() *watch.RaceFreeFakeWatcher {
		fixture.Eventually(t, "a watch is opened", func() bool { return len(watches) > 0 })
		return <-watches
	}
	c := ready(t, view.FromListerWatcher[pod](&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			pods, err := i.list(ctx)
			list := &example.PodList{}
			for _, p := range pods {
				list.Items = append(list.Items, *p)
			}
			return list, err
		},
		WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) {
			w := watch.NewRaceFreeFake()
			watches <- w
			return w, nil
		},
	}))
	w := c.watch(options{})
	fixture.Expect(t, w, "ADDED ns/a", "ADDED ns/b")

	// An event from before the list deletes nothing.
	first := next()
	first.Delete(version("ns/a", "old", "3"))
	second := next()
	require.True(t, first.IsStopped())
	fixture.Eventually(t, "it is listed again", func() bool { return i.polls.Load() >= 3 })
	i.change(func() { i.exported["b"] = version("ns/b", "only", "7") })
	second.Modify(version("ns/b", "only", "7"))
	fixture.Expect(t, w, "MODIFIED ns/b")

	// A deletion between two watches is found.
	i.change(func() { delete(i.exported, "a") })
	second.Stop()
	fixture.Expect(t, w, "DELETED ns/a")
}
