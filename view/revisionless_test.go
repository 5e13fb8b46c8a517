package view_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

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

// fragileWatch is a watch as many sources write it. A second Stop would close its channel twice.
type fragileWatch struct {
	events chan watch.Event
	stops  int
}

func (w *fragileWatch) ResultChan() <-chan watch.Event { return w.events }

func (w *fragileWatch) Stop() {
	w.stops++
	if w.stops == 1 {
		close(w.events)
	}
}

// revisionless is a source whose lists all carry listRevision. It needs a synctest bubble.
type revisionless struct {
	*inventory
	listRevision string
	// replay is what the first watch has ready when it opens.
	replay []watch.Event
	// watches has every watch so far. The inventory's lock guards it.
	watches []*fragileWatch
}

func (r *revisionless) source() view.Source[pod] {
	return view.FromListerWatcher[pod](&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			pods, err := r.list(ctx)
			list := &example.PodList{ListMeta: metav1.ListMeta{ResourceVersion: r.listRevision}}
			for _, p := range pods {
				list.Items = append(list.Items, *p)
			}
			return list, err
		},
		WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) {
			w := &fragileWatch{events: make(chan watch.Event, len(r.replay))}
			for _, event := range r.replay {
				w.events <- event
			}
			r.replay = nil
			r.change(func() { r.watches = append(r.watches, w) })
			return w, nil
		},
	})
}

// settled waits out the reflector's back-off, and returns the watches so far.
func (r *revisionless) settled() []*fragileWatch {
	time.Sleep(10 * time.Second)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.watches
}

func podAt(id string, uid types.UID, revision string) pod {
	p := fixture.Pod(id, "in="+revision)
	p.UID = uid
	p.ResourceVersion = revision
	return p
}

func TestAWatchThatStartsBeforeTheListIsGivenUp(t *testing.T) {
	for name, replay := range map[string][]watch.Event{
		"an older version": {{Type: watch.Modified, Object: podAt("ns/a", "new", "3")}},
		// Its revision is not below the listed one, so only its UID gives it away.
		"the deletion of a namesake": {{Type: watch.Deleted, Object: podAt("ns/a", "old", "5")}},
		"and the events behind it": {
			{Type: watch.Modified, Object: podAt("ns/a", "new", "3")},
			{Type: watch.Added, Object: podAt("ns/gone", "gone", "4")},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := &revisionless{inventory: newInventory(), replay: replay}
				r.exported["a"] = podAt("ns/a", "new", "5")
				c := ready(t, r.source())
				watches := r.settled()
				require.Len(t, watches, 2)
				require.Empty(t, watches[0].events, "the old events must have been read")
				require.Equal(t, 1, watches[0].stops)

				got, err := c.get("ns/a")
				require.NoError(t, err)
				require.Equal(t, "5", got.Labels["out"])
				_, now := c.list(options{})
				require.Equal(t, got.ResourceVersion, now.ResourceVersion, "nothing has changed since the first list")
			})
		})
	}
}

func TestADeletionBetweenTwoWatchesIsFound(t *testing.T) {
	for _, listRevision := range []string{"", "0"} {
		t.Run("lists at "+listRevision, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := &revisionless{inventory: newInventory(), listRevision: listRevision}
				r.exported["a"] = podAt("ns/a", "a", "5")
				c := ready(t, r.source())
				w := c.watch(options{})
				first := r.settled()[0]
				// An event gives the reflector a revision, from which this source cannot resume.
				first.events <- watch.Event{Type: watch.Modified, Object: podAt("ns/a", "a", "6")}
				fixture.Expect(t, w, "ADDED ns/a", "MODIFIED ns/a")

				r.change(func() { clear(r.exported) })
				first.Stop()
				require.Len(t, r.settled(), 2)
				fixture.Expect(t, w, "DELETED ns/a")
			})
		})
	}
}
