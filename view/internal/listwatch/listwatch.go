// Package listwatch is a view's source that client-go can list and watch.
package listwatch

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/memstore"
	"github.com/freshet-io/freshet/view/internal/source"
)

// relists takes the place of a reflector's own pauses. Those would grow behind a balancer that ends each watch after a minute.
var relists = group.Backoff{First: 100 * time.Millisecond, Last: 30 * time.Second, ResetAfter: 10 * time.Second}

// Open starts a reflector, which runs until the group is closed.
func Open[S runtime.Object](listWatch cache.ListerWatcher, mapper *source.Mapper[S], running *group.Group) (source.Opened, error) {
	if listWatch == nil {
		return source.Opened{}, errors.New("the ListerWatcher is nil")
	}
	store, opened := memstore.New(mapper.Served, 0)
	m := &reflectorStore[S]{listWatch: cache.ToListerWatcherWithContext(listWatch), mapper: mapper, store: store}
	m.lists.MaxAbandoned, m.watches.MaxAbandoned = maxStuckCalls, maxStuckCalls
	m.watches.Discard = watch.Interface.Stop
	steps := listThenWatch{&cache.ListWatch{ListWithContextFunc: m.list, WatchFuncWithContext: m.watch}}
	reflector := cache.NewReflectorWithOptions(steps, nil, m, cache.ReflectorOptions{Name: mapper.Resource.String()})
	running.Go(func(ctx context.Context) {
		relists.Repeat(ctx, func() (done bool) {
			err := reflector.ListAndWatchWithContext(ctx)
			klog.V(2).InfoS("A view's list and watch have ended", "resource", reflector.Name(), "err", err)
			return false
		})
	})
	return opened, nil
}

// maxStuckCalls bounds the lists, and the watches, that have ignored their deadline.
const maxStuckCalls = 4

// listThenWatch keeps a reflector from waiting for an end bookmark that many sources never send.
type listThenWatch struct{ *cache.ListWatch }

func (listThenWatch) IsWatchListSemanticsUnSupported() bool { return true }

// reflectorStore takes what a reflector reads, and is the store's one writer.
//
// Invariant: once a watch has been given up, none of its events reaches the store.
type reflectorStore[S runtime.Object] struct {
	listWatch cache.ListerWatcherWithContext
	mapper    *source.Mapper[S]
	store     *memstore.Store
	lists     source.Caller[runtime.Object]
	watches   source.Caller[watch.Interface]

	// revisionless says that the source's lists have no revision. It is atomic
	// because the reflector lists on another goroutine.
	revisionless atomic.Bool
	// broken says that a watch has failed or ended early since the last list.
	broken atomic.Bool
	// stop ends the open watch. It is nil unless that was opened without a revision.
	stop func()
	// listed has the version of each listed object that has had no event since.
	// It is nil once the watch has been given up.
	listed map[string]version
}

// version tells a source's object from its earlier selves.
type version struct {
	uid      types.UID
	revision uint64
}

func versionOf(received any) version {
	obj, _ := meta.Accessor(received) // reflectorStore.item has checked that it has metadata
	revision, _ := strconv.ParseUint(obj.GetResourceVersion(), 10, 64)
	return version{obj.GetUID(), revision}
}

func (m *reflectorStore[S]) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	options.ResourceVersion = "" // a stale list would bring deleted objects back
	call, cancel := context.WithTimeout(ctx, source.CallTimeout)
	defer cancel()
	list, err := m.lists.Do(call, "the list of "+m.mapper.Resource.String(), func() (runtime.Object, error) {
		return m.listWatch.ListWithContext(call, options)
	})
	if err != nil {
		return list, m.mapper.Report(ctx, err)
	}
	m.broken.Store(false)
	if listed, err := meta.ListAccessor(list); err == nil {
		revision := listed.GetResourceVersion()
		m.revisionless.Store(revision == "" || revision == "0")
	}
	return list, nil
}

func (m *reflectorStore[S]) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	if m.revisionless.Load() {
		options.ResourceVersion = "" // such a source cannot resume from an event's revision either
	} else if m.broken.Load() {
		return nil, apierrors.NewResourceExpired("the source may have been restored")
	}
	w, err := m.open(ctx, options)
	if err != nil || options.ResourceVersion != "" {
		return w, m.mapper.Report(ctx, err)
	}
	// Without a revision, only a list from after the watch has opened leaves no gap.
	var all []any
	listed, _, err := pager.New(m.list).List(ctx, metav1.ListOptions{})
	if err == nil {
		err = meta.EachListItem(listed, func(obj runtime.Object) error {
			all = append(all, obj)
			return nil
		})
	}
	if err == nil {
		err = m.Replace(all, "")
	}
	if err != nil {
		w.Stop()
		return nil, err
	}
	m.stop = w.Stop
	return w, nil
}

// open gives the source a deadline to open a watch, which may then last as long as ctx.
func (m *reflectorStore[S]) open(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	ctx, cancel := context.WithCancel(ctx)
	timesOut := time.Now().Add(time.Duration(*options.TimeoutSeconds) * time.Second) // A reflector always sets that.
	opening := time.AfterFunc(source.CallTimeout, cancel)
	defer opening.Stop()
	w, err := m.watches.Do(ctx, "the watch of "+m.mapper.Resource.String(), func() (watch.Interface, error) {
		return m.listWatch.WatchWithContext(ctx, options)
	})
	if err != nil {
		cancel()
		m.broken.Store(!apierrors.IsTooManyRequests(err))
		return nil, err
	}
	ended := m.store.LastSync.Watching()
	return &stopOnce{w, sync.OnceFunc(func() {
		m.broken.Store(time.Now().Before(timesOut))
		ended()
		w.Stop()
		cancel()
	})}, nil
}

// stopOnce is for sources whose watches cannot be stopped twice.
type stopOnce struct {
	watch.Interface
	stop func()
}

func (w *stopOnce) Stop() { w.stop() }

// outdated reports whether an event may be from before the list. If so, it also
// gives the watch up, and the source is listed again. Skipping the one event
// would be wrong for a source whose revisions only seem to be ordered.
func (m *reflectorStore[S]) outdated(key string, event version, deleted bool) bool {
	if m.stop == nil {
		return false
	}
	listed, pending := m.listed[key]
	if pending && (event.revision < listed.revision || deleted && event.uid != listed.uid) {
		m.listed = nil
		m.stop()
	}
	delete(m.listed, key)
	return m.listed == nil
}

func (m *reflectorStore[S]) item(received any, deleted bool) (storage.Item, error) {
	obj, isObject := received.(runtime.Object)
	named, err := meta.Accessor(received)
	if err != nil || !isObject {
		return storage.Item{}, fmt.Errorf("a %T has no metadata", received)
	}
	id, inView := m.mapper.ServedID(source.IDOf(named))
	if !inView {
		return storage.Item{}, nil // No record has the empty key, so this changes nothing.
	}
	if deleted {
		return storage.Item{Stamp: storage.Stamp{Key: source.Key(memstore.Prefix, id)}}, nil
	}
	// Freshet's own watches, called in process, wrap their objects.
	if shared, ok := obj.(runtime.CacheableObject); ok {
		obj = shared.GetObject()
	}
	return m.mapper.Admit(m.mapper.ServeAt(memstore.Prefix, id, obj)), nil
}

func (m *reflectorStore[S]) set(received any, deleted bool) error {
	item, err := m.item(received, deleted)
	if err != nil || item.Key == "" {
		return err
	}
	outdated := m.outdated(item.Key, versionOf(received), deleted)
	if !outdated {
		e := memstore.Propose(m.store.Get(item.Key), item)
		m.store.Commit(e)
	}
	return nil
}

func (m *reflectorStore[S]) Add(obj any) error    { return m.set(obj, false) }
func (m *reflectorStore[S]) Update(obj any) error { return m.set(obj, false) }
func (m *reflectorStore[S]) Delete(obj any) error { return m.set(obj, true) }
func (m *reflectorStore[S]) Resync() error        { return nil }

func (m *reflectorStore[S]) Replace(all []any, _ string) error {
	items := make(map[string]storage.Item, len(all))
	m.listed = map[string]version{}
	m.stop = nil
	for _, received := range all {
		item, err := m.item(received, false)
		if err != nil {
			return err
		}
		items[item.Key] = item
		if m.revisionless.Load() {
			m.listed[item.Key] = versionOf(received)
		}
	}
	edits := m.store.Differences(items)
	m.store.Commit(edits...)
	m.store.MarkSynced(time.Now())
	return nil
}
