package view

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/storage"
)

// FromListerWatcher derives a view from anything that client-go can list and
// watch, such as a resource of another cluster. Convert must keep each object's
// name and namespace, unless the view has a Rename.
//
// It keeps one watch open, and lists at start and whenever that cannot resume.
// A list, and the opening of a watch, each have a minute. It needs neither watch-list nor bookmarks. If the source's lists have no
// revision, it also lists after opening each watch; should the objects have no
// numeric revisions either, a change from during that list may be shown twice.
//
// A consistent read has every event that has arrived, so it may be behind the
// source, and stays as it was while the source is away. Revisions hold for one
// run of one server; any other gets 410.
func FromListerWatcher[S runtime.Object](source cache.ListerWatcher) Source[S] {
	return Source[S]{func(m *mapper[S], running *group.Group) (*origin, error) {
		if source == nil {
			return nil, errors.New("the ListerWatcher is nil")
		}
		b := newLedgerOrigin()
		mirror := &mirror[S]{source: cache.ToListerWatcherWithContext(source), mapper: m, ledger: b.ledger, currency: b.currency}
		mirror.lists.maxAbandoned, mirror.watches.maxAbandoned = maxStuckCalls, maxStuckCalls
		mirror.watches.discard = watch.Interface.Stop
		steps := listThenWatch{&cache.ListWatch{ListWithContextFunc: mirror.list, WatchFuncWithContext: mirror.watch}}
		reflector := cache.NewReflectorWithOptions(steps, nil, mirror, cache.ReflectorOptions{Name: m.resource.String()})
		running.Go(reflector.RunWithContext)
		return b, nil
	}}
}

// maxStuckCalls bounds the lists, and the watches, that have ignored their deadline.
const maxStuckCalls = 4

// listThenWatch keeps a reflector from waiting for an end bookmark that many sources never send.
type listThenWatch struct{ *cache.ListWatch }

func (listThenWatch) IsWatchListSemanticsUnSupported() bool { return true }

// mirror is the store of a reflector, and the ledger's one writer.
//
// Invariant: once a watch has been given up, none of its events reaches the ledger.
type mirror[S runtime.Object] struct {
	source   cache.ListerWatcherWithContext
	mapper   *mapper[S]
	ledger   *ledger
	currency *currency
	lists    calls[runtime.Object]
	watches  calls[watch.Interface]

	// revisionless says that the source's lists have no revision. It is atomic
	// because the reflector lists on another goroutine.
	revisionless atomic.Bool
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
	obj, _ := meta.Accessor(received) // mirror.item has checked that it has metadata
	revision, _ := strconv.ParseUint(obj.GetResourceVersion(), 10, 64)
	return version{obj.GetUID(), revision}
}

func (m *mirror[S]) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	options.ResourceVersion = "" // a stale list would bring deleted objects back
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	list, err := m.lists.do(call, "the list of "+m.mapper.resource.String(), func() (runtime.Object, error) {
		return m.source.ListWithContext(call, options)
	})
	if err != nil {
		return list, m.mapper.report(ctx, err)
	}
	if listed, err := meta.ListAccessor(list); err == nil {
		revision := listed.GetResourceVersion()
		m.revisionless.Store(revision == "" || revision == "0")
	}
	return list, nil
}

func (m *mirror[S]) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	if m.revisionless.Load() {
		options.ResourceVersion = "" // such a source cannot resume from an event's revision either
	}
	w, err := m.open(ctx, options)
	if err != nil || options.ResourceVersion != "" {
		return w, m.mapper.report(ctx, err)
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
func (m *mirror[S]) open(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	ctx, cancel := context.WithCancel(ctx)
	opening := time.AfterFunc(callTimeout, cancel)
	defer opening.Stop()
	w, err := m.watches.do(ctx, "the watch of "+m.mapper.resource.String(), func() (watch.Interface, error) {
		return m.source.WatchWithContext(ctx, options)
	})
	if err != nil {
		cancel()
		return nil, err
	}
	ended := m.currency.watch()
	return &stopOnce{w, sync.OnceFunc(func() {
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
func (m *mirror[S]) outdated(key string, event version, deleted bool) bool {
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

func (m *mirror[S]) item(received any, deleted bool) (storage.Item, error) {
	obj, isObject := received.(runtime.Object)
	named, err := meta.Accessor(received)
	if err != nil || !isObject {
		return storage.Item{}, fmt.Errorf("a %T has no metadata", received)
	}
	id, inView := m.mapper.servedID(idOf(named))
	if !inView {
		return storage.Item{}, nil // No record has the empty key, so this changes nothing.
	}
	if deleted {
		return storage.Item{Stamp: storage.Stamp{Key: objectKey(ledgerPrefix, id)}}, nil
	}
	// Freshet's own watches, called in process, wrap their objects.
	if shared, ok := obj.(runtime.CacheableObject); ok {
		obj = shared.GetObject()
	}
	return m.mapper.serveAt(ledgerPrefix, id, obj), nil
}

func (m *mirror[S]) set(received any, deleted bool) error {
	item, err := m.item(received, deleted)
	if err != nil || item.Key == "" {
		return err
	}
	outdated := m.outdated(item.Key, versionOf(received), deleted)
	if !outdated {
		e := propose(m.ledger.get(item.Key), item)
		m.ledger.commit(e)
	}
	return nil
}

func (m *mirror[S]) Add(obj any) error    { return m.set(obj, false) }
func (m *mirror[S]) Update(obj any) error { return m.set(obj, false) }
func (m *mirror[S]) Delete(obj any) error { return m.set(obj, true) }
func (m *mirror[S]) Resync() error        { return nil }

func (m *mirror[S]) Replace(all []any, _ string) error {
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
	edits := m.ledger.differences(items)
	m.ledger.commit(edits...)
	m.ledger.markFilled()
	m.currency.confirm(time.Now())
	return nil
}
