package view

import (
	"context"
	"fmt"
	"time"

	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/kube"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/api"
	"github.com/freshet-io/freshet/view/internal/join"
	"github.com/freshet-io/freshet/view/internal/listwatch"
	"github.com/freshet-io/freshet/view/internal/poll"
	"github.com/freshet-io/freshet/view/internal/source"
	"github.com/freshet-io/freshet/view/internal/store"
)

// Source is where a view's objects of type S come from: FromAPI, FromStore, FromRegistry, FromListerWatcher, FromPoll
// or Shared.Source. Their comments describe a view without joins. For a view with joins, see Config.Revisions.
//
// With FromListerWatcher and FromPoll, a view has its own revisions, which hold for one run of one server. They come
// from the clock, so they go back across a restart only if the clock does. A watch from a revision that is not in this
// server's history gets 410. A list ignores its limit, so that it has no next page for another replica to refuse. A
// list or watch-list "not older than" another replica's revision is a consistent read.
type Source[S any] struct {
	open func(*source.Mapper[S], *group.Group) (source.Opened, error)
	// keepsRevisions is false for a source whose view makes revisions up.
	keepsRevisions, isAPI bool
	sameCluster           bool
	// maxLag is nil if a consistent read has every earlier write. looksUp says that a get has every earlier write even so.
	maxLag  func(*source.Served) time.Duration
	looksUp bool
	// shared is nil, unless the source is that of a Shared.
	shared *join.Source
}

// InSameCluster declares that the source is in the cluster that serves the view, so that the view shows its objects'
// owners. It is API.SameCluster for any source. FromStore and FromRegistry imply it.
func (s Source[S]) InSameCluster() Source[S] {
	s.sameCluster = true
	return s
}

// API names a resource of a Kubernetes API whose resource versions are numbers.
// The view needs the rights to list and watch it and, if it is writable, to
// create, update and delete. Without the right to get, it lists one name instead.
type API struct {
	// Config is required. If it sets no QPS, there is no limit but that of 16 reads at once.
	Config *rest.Config
	// Resource is required.
	Resource schema.GroupVersionResource
	// Namespace limits the view to one namespace of the source. By default it has all.
	Namespace string
	// LabelSelector and FieldSelector are passed down, so the view never receives
	// what they exclude. They are in the source's terms. To refuse a write that would
	// leave the view, a field's name is read as its path, and an omitted field as empty.
	LabelSelector, FieldSelector string
	// SameCluster says that the source is in the cluster which serves the view. An object that keeps its
	// namespace then has the same owners as its source. By default it shows none of its source's,
	// and its own are kept in an annotation, where no collector takes them for dangling.
	SameCluster bool
}

// FromAPI derives a view from a resource of another Kubernetes API, and keeps that resource's revisions. So lists,
// pages and watches are valid on every replica and after a restart. The served object gets its generation and
// timestamps from the source object, unless Convert sets them.
//
// A get or a consistent read has every earlier write. That costs a call to the source: a get reads its object, and a
// list reads the metadata of what it selects and takes the objects from the cache. Readers with the same query share a
// call that began after they arrived. At most 16 reads run at once, and at most 12 of them are lists. Filter, Access
// and field selectors are applied in the view, so one page may take several calls.
//
// The view fills by watch-list, or by LIST if the source refuses a watch-list or stalls for 10 s. It then keeps one
// watch open. Whenever that watch breaks, the view reads the source's objects and compares them with its own. After a
// restore of the source, the view is rebuilt and its watches get 410. Every ten minutes the watch runs out, and only
// metadata is compared. If the source ignores resourceVersionMatch, reads at an exact revision get 410, and each
// comparison may end in a rebuild.
//
// A deletion is shown 50 ms late, because an expiring lease deletes several objects in one revision. If the source has
// given other events a shared revision, as a view with joins does, every event is shown 50 ms late. If the events of
// one revision come further apart, the view is rebuilt.
//
// A watch from before the replica's start costs the source a watch of up to 3 s, and a list if objects were updated or
// deleted since. Such watches are limited to a burst of 4, then one in 5 s, and to 16 MiB each. Past those limits they
// get 410.
func FromAPI(config API) Source[*unstructured.Unstructured] {
	return Source[*unstructured.Unstructured]{keepsRevisions: true, isAPI: true, sameCluster: config.SameCluster, open: func(m *source.Mapper[*unstructured.Unstructured], _ *group.Group) (source.Opened, error) {
		return api.Open(api.Config{
			Config: config.Config, Resource: config.Resource, Namespace: config.Namespace,
			LabelSelector: config.LabelSelector, FieldSelector: config.FieldSelector,
		}, m)
	}}
}

// FromStore derives a view from a resource that is stored in Freshet. For a
// registry.Store s, store is s.Storage.Storage. On v0.37 that is below the
// Decorator hook; use FromRegistry to have the hook applied. Convert must keep
// each object's name and namespace, unless the view has a Rename.
//
// The view has etcd's revisions, so a watch resumes on any server and after a
// restart, and a consistent read has every write that came before it. It serves
// and refuses watch-lists as the store does.
//
// It follows the store's cache, so it costs etcd only a read of the revision for each consistent read. It opens
// an etcd watch only if that cache's history is too short for it. On a store without a cache, it always keeps an etcd watch,
// and reads the whole resource at start, after each reconnect and compaction, and about every five minutes.
func FromStore[S runtime.Object](stored storage.Store) Source[S] {
	return Source[S]{keepsRevisions: true, sameCluster: true, open: func(m *source.Mapper[S], _ *group.Group) (source.Opened, error) {
		freshet, ok := stored.(store.Freshet)
		if !ok {
			return source.Opened{}, fmt.Errorf("a %T is no Freshet store; FromRegistry works on any storage", stored)
		}
		return store.Open(freshet, m), nil
	}}
}

// FromRegistry is FromStore for a registry that is stored in Freshet, and
// FromListerWatcher for any other. So a view on it outlasts a switch back to
// upstream's storage, though with revisions of its own.
//
// Filter, Convert and joins get each object as the registry's Get gives it, after its Decorator hook.
func FromRegistry[S runtime.Object](stored *registry.Store) Source[S] {
	if stored == nil {
		return FromStore[S](nil)
	}
	raw := FromStore[S](stored.Storage.Storage)
	if _, ok := stored.Storage.Storage.(store.Freshet); !ok {
		raw = FromListerWatcher[S](listWatchOf(stored)).InSameCluster()
	}
	hooked := raw
	hooked.open = func(m *source.Mapper[S], running *group.Group) (source.Opened, error) {
		own := *m
		own.Hook = func(obj runtime.Object) runtime.Object { return kube.Decorated(stored, obj) }
		return raw.open(&own, running)
	}
	return hooked
}

// listWatchOf reads below the registry's hook. In a watch, that would get wrappers, which it may skip.
func listWatchOf(stored *registry.Store) cache.ListerWatcher {
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			return kube.Undecorated(stored).List(ctx, &metainternal.ListOptions{ResourceVersion: o.ResourceVersion, Limit: o.Limit, Continue: o.Continue})
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			return kube.Undecorated(stored).Watch(ctx, &metainternal.ListOptions{ResourceVersion: o.ResourceVersion, AllowWatchBookmarks: true})
		},
	}
}

// FromListerWatcher derives a view from anything that client-go can list and
// watch, such as a resource of another cluster. Convert must keep each object's
// name and namespace, unless the view has a Rename.
//
// It keeps one watch open. It lists at start, and whenever a watch ends before its
// timeout, as the source may have been restored. A list, and the opening of a watch,
// each have a minute. It needs neither watch-list nor bookmarks. If the source's lists have no
// revision, it also lists after opening each watch; should the objects have no
// numeric revisions either, a change from during that list may be shown twice.
//
// A consistent read has every event that has arrived, so it may be behind the
// source. Once that has been away for Config.MaxAge, it gets 503. Revisions hold
// for one run of one server: a watch from any other gets 410, and a list ignores its limit.
func FromListerWatcher[S runtime.Object](listWatch cache.ListerWatcher) Source[S] {
	maxLag := func(served *source.Served) time.Duration { return served.AgeLimit(0) }
	return Source[S]{maxLag: maxLag, open: func(m *source.Mapper[S], running *group.Group) (source.Opened, error) {
		return listwatch.Open(listWatch, m, running)
	}}
}

// Poll describes a source that can only be asked for all its objects.
type Poll[S any] struct {
	// List returns all objects. It is required, and never called twice at once. After an error the view stays as it was.
	//
	// An item that cannot be converted is skipped, counted and logged. An object that is listed twice with different
	// content stays as it was. Without LookUp, if an object goes missing just as an item without a usable name appears,
	// the two may be the same. So the object stays until no such item is left.
	List func(context.Context) ([]S, error)
	// Every is the pause between two calls of List. The default is 30 s. Each call
	// costs a conversion and a comparison of every object.
	Every time.Duration
	// Timeout bounds each call. The default is one minute.
	Timeout time.Duration

	// LookUp returns one object by its served name, and is trusted over List. It is
	// optional, and may be called concurrently for different names. It is called:
	//   - for a get, list or watch that is pinned to one name, if that is consistent
	//     or the view lacks the object;
	//   - after a poll, for each object that the poll lacks or has twice, and each on
	//     which it contradicts a look-up.
	//
	// A look-up never causes a poll. One that fails gives 503, never NotFound, and one that hangs delays only its own
	// object. In a view with joins, LookUp is called only for consistent reads, and never for the source of ConvertMany.
	LookUp func(ctx context.Context, namespace, name string) (obj S, found bool, err error)
	// Lateness is how old the state that List returns can be. For that long after a look-up, no poll can undo the look-up.
	// Up to 10,000 names that were never found are remembered in this way. The default is two minutes.
	Lateness time.Duration
}

// FromPoll derives a view from a function that is called at start and then at
// intervals, however many clients there are.
//
// A consistent read has the last poll that succeeded, and every look-up since. Once
// that poll is older than Config.MaxAge, it gets 503, unless a look-up answers it.
// Revisions hold for one run of one server: a watch from any other gets 410, and a list ignores its limit.
func FromPoll[S any](config Poll[S]) Source[S] {
	own := poll.Config[S](config)
	return Source[S]{maxLag: own.MaxLag, looksUp: config.LookUp != nil, open: func(m *source.Mapper[S], running *group.Group) (source.Opened, error) {
		return poll.Open(own, m, running)
	}}
}
