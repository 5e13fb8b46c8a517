// Package read answers a view's gets, lists and watches. It turns each request into a query, adds the user's access,
// has the source or the join engine make the cache fresh enough, and passes the query to the view's server.
package read

import (
	"cmp"
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	apistorage "k8s.io/apiserver/pkg/storage"
	storeerrors "k8s.io/apiserver/pkg/storage/errors"
	"k8s.io/apiserver/pkg/warning"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/base/stream"
	"github.com/freshet-io/freshet/internal/delivery"
	"github.com/freshet-io/freshet/internal/serve"
	"github.com/freshet-io/freshet/view/internal/access"
	"github.com/freshet-io/freshet/view/internal/collector"
	"github.com/freshet-io/freshet/view/internal/join"
	"github.com/freshet-io/freshet/view/internal/source"
)

// Reader answers the reads of one view. It never changes, so any goroutine may use it.
type Reader struct {
	Served  *source.Served
	NewList func() runtime.Object
	// Source has the served objects. In a view with joins, it is the store to which Engine writes.
	Source source.Cached
	// Engine is nil unless the view has joins, or access that can change.
	Engine   *join.Engine
	Access   *access.Policy
	Absences *collector.Absences
}

// Get implements rest.Getter. Unless the source is an API, a get is a list of one name, so the two always agree.
func (r *Reader) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	if !r.Access.ControlPlane.Includes(ctx) {
		return r.get(ctx, name, options)
	}
	id := types.NamespacedName{Namespace: apirequest.NamespaceValue(ctx), Name: name}
	return r.Absences.Get(id, func() (runtime.Object, error) { return r.get(ctx, name, options) })
}

func (r *Reader) get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	if r.Served.Namespaced && apirequest.NamespaceValue(ctx) == "" {
		return nil, apierrors.NewBadRequest("a namespace is required")
	}
	pinned := &metainternal.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name)}
	if options != nil {
		pinned.ResourceVersion = options.ResourceVersion
	}
	if r.Source.ByMetadata != nil && pinned.ResourceVersion == "" && source.IsName(name) {
		return r.getFromSource(ctx, name, pinned)
	}
	obj, err := r.getListed(ctx, name, pinned, false)
	if join.IsJoinAway(err) {
		// A controller reads an object before it removes its finalizer.
		if last, _ := r.getListed(ctx, name, pinned, true); last != nil && source.MetadataOf(last).GetDeletionTimestamp() != nil {
			WarnOfJoins(ctx)
			return last, nil
		}
	}
	return obj, err
}

// WarnOfJoins tells the client that the answer uses a joined source as it was last known.
func WarnOfJoins(ctx context.Context) {
	warning.AddWarning(ctx, "", "a joined source is away, so what the object shows of it may be outdated")
}

func (r *Reader) getListed(ctx context.Context, name string, pinned *metainternal.ListOptions, firstOnly bool) (runtime.Object, error) {
	list, err := r.list(ctx, pinned, verbGet, firstOnly)
	if err != nil {
		return nil, err
	}
	items, err := meta.ExtractList(list)
	if err != nil || len(items) == 0 {
		return nil, cmp.Or[error](err, apierrors.NewNotFound(r.Served.Resource, name))
	}
	return items[0].DeepCopyObject(), nil
}

func (r *Reader) getFromSource(ctx context.Context, name string, pinned *metainternal.ListOptions) (runtime.Object, error) {
	q, err := r.parse(ctx, pinned, verbGet)
	if err != nil {
		return nil, err
	}
	at, err := r.Source.ByMetadata.Get(ctx, q.Key)
	var selected serve.Selection
	if err == nil {
		selected, err = r.Source.Server.Select(ctx, at, q.Query)
	}
	if err != nil {
		return nil, storeerrors.InterpretListError(r.Source.Server.ClientError(err), r.Served.Resource)
	}
	if len(selected.Entries) == 0 {
		return nil, apierrors.NewNotFound(r.Served.Resource, name)
	}
	return selected.Entries[0].Copy(), nil
}

// listTries bounds how often a list starts again because its user's access has changed meanwhile.
const listTries = 4

// List implements rest.Lister.
func (r *Reader) List(ctx context.Context, options *metainternal.ListOptions) (runtime.Object, error) {
	return r.list(ctx, options, verbList, false)
}

// ListForDeletion is List, but always keeps to the limit. firstOnly takes the joined sources as they were last known.
func (r *Reader) ListForDeletion(ctx context.Context, options *metainternal.ListOptions, firstOnly bool) (runtime.Object, error) {
	return r.list(ctx, options, verbDeleteCollection, firstOnly)
}

// Predicate returns the selectors of a list. It fails if the list would be refused.
func (r *Reader) Predicate(ctx context.Context, options *metainternal.ListOptions) (apistorage.SelectionPredicate, error) {
	q, err := r.parse(ctx, options, verbList)
	return q.Predicate, err
}

func (r *Reader) list(ctx context.Context, options *metainternal.ListOptions, asked verb, firstOnly bool) (runtime.Object, error) {
	for range listTries {
		q, err := r.prepare(ctx, options, asked, firstOnly)
		if err != nil {
			return nil, err
		}
		list := r.NewList()
		switch err := r.serveList(ctx, q, list); {
		case !q.grant.Holds():
		case err != nil:
			return nil, storeerrors.InterpretListError(err, r.Served.Resource)
		default:
			return list, nil
		}
	}
	return nil, apierrors.NewTooManyRequests("what you may see keeps changing", 1)
}

// Watch implements rest.Watcher.
func (r *Reader) Watch(ctx context.Context, options *metainternal.ListOptions) (watch.Interface, error) {
	q, err := r.prepare(ctx, options, verbWatch, false)
	if apierrors.IsResourceExpired(err) {
		return stream.Failed(ctx, err), nil // Clients look for this one in the stream.
	}
	if err != nil {
		return nil, err
	}
	return access.Watch(ctx, q.grant, func() (watch.Interface, error) { return r.serveWatch(ctx, q) })
}

func (r *Reader) serveList(ctx context.Context, q *query, list runtime.Object) error {
	delivery.ClaimList(ctx, &r.Served.Metrics.ListBytes)
	if q.at != nil {
		return r.Source.Server.ListAt(ctx, *q.at, q.Query, list)
	}
	return r.Source.Server.List(ctx, q.Query, list)
}

func (r *Reader) serveWatch(ctx context.Context, q *query) (watch.Interface, error) {
	parsed, err := request.ParseWatch(r.Source.Prefix, q.Key, q.ListOptions)
	if err != nil {
		return nil, err
	}
	q.OnInitialEvents = delivery.ClaimWatch(ctx, parsed.List, &r.Served.Metrics.WatchBytes)
	if q.at != nil {
		return r.Source.Server.WatchAt(ctx, *q.at, q.Query)
	}
	return r.Source.Server.Watch(ctx, q.Query)
}
