package view

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/sharding"
	apistorage "k8s.io/apiserver/pkg/storage"
	storeerrors "k8s.io/apiserver/pkg/storage/errors"
	"k8s.io/apiserver/pkg/warning"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/base/stream"
	"github.com/freshet-io/freshet/internal/delivery"
	"github.com/freshet-io/freshet/internal/serve"
	"github.com/freshet-io/freshet/view/internal/join"
	"github.com/freshet-io/freshet/view/internal/source"
)

// Get implements rest.Getter. Unless it goes to an API, it is a list pinned to the name, so the two agree.
func (v *View) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	if !v.isControlPlane(ctx) {
		return v.get(ctx, name, options)
	}
	id := types.NamespacedName{Namespace: apirequest.NamespaceValue(ctx), Name: name}
	// At a NotFound the collector deletes the dependents. The events that it lacks may say that those are to be orphaned.
	holdsEvents := func() bool { return v.engine != nil && v.engine.HoldsEventsOf(id) }
	held := holdsEvents()
	obj, err := v.get(ctx, name, options)
	if apierrors.IsNotFound(err) && (held || holdsEvents()) {
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("the view of %s has not sent the last events of %s yet", v.served.Resource, id))
	}
	if v.absences == nil {
		return obj, err
	}
	if apierrors.IsNotFound(err) {
		return nil, cmp.Or(v.doubtAbsence(id), err)
	}
	if err == nil {
		v.absences.since.Remove(id)
	}
	return obj, err
}

func (v *View) get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	if v.served.Namespaced && apirequest.NamespaceValue(ctx) == "" {
		return nil, apierrors.NewBadRequest("a namespace is required")
	}
	pinned := &metainternal.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name)}
	if options != nil {
		pinned.ResourceVersion = options.ResourceVersion
	}
	if v.byMetadata != nil && pinned.ResourceVersion == "" && source.IsName(name) {
		return v.getFromSource(ctx, name, pinned)
	}
	obj, err := v.getListed(ctx, name, pinned, false)
	if join.IsJoinAway(err) {
		// A controller reads an object before it removes its finalizer.
		if last, _ := v.getListed(ctx, name, pinned, true); last != nil && source.MetadataOf(last).GetDeletionTimestamp() != nil {
			warnOfJoins(ctx)
			return last, nil
		}
	}
	return obj, err
}

func warnOfJoins(ctx context.Context) {
	warning.AddWarning(ctx, "", "a joined source is away, so what the object shows of it may be outdated")
}

func (v *View) getListed(ctx context.Context, name string, pinned *metainternal.ListOptions, firstOnly bool) (runtime.Object, error) {
	list, err := v.list(ctx, pinned, verbGet, firstOnly)
	if err != nil {
		return nil, err
	}
	items, err := meta.ExtractList(list)
	if err != nil || len(items) == 0 {
		return nil, cmp.Or[error](err, apierrors.NewNotFound(v.served.Resource, name))
	}
	return items[0].DeepCopyObject(), nil
}

func (v *View) getFromSource(ctx context.Context, name string, pinned *metainternal.ListOptions) (runtime.Object, error) {
	q, err := v.query(ctx, pinned, verbGet)
	if err != nil {
		return nil, err
	}
	at, err := v.byMetadata.Get(ctx, q.Key)
	var selected serve.Selection
	if err == nil {
		selected, err = v.server.Select(ctx, at, q.Query)
	}
	if err != nil {
		return nil, storeerrors.InterpretListError(v.server.ClientError(err), v.served.Resource)
	}
	if len(selected.Entries) == 0 {
		return nil, apierrors.NewNotFound(v.served.Resource, name)
	}
	return selected.Entries[0].Copy(), nil
}

// listTries bounds how often a list begins again, because its user's access has changed meanwhile.
const listTries = 4

// List implements rest.Lister.
func (v *View) List(ctx context.Context, options *metainternal.ListOptions) (runtime.Object, error) {
	return v.list(ctx, options, verbList, false)
}

func (v *View) list(ctx context.Context, options *metainternal.ListOptions, asked verb, firstOnly bool) (runtime.Object, error) {
	for range listTries {
		r, err := v.prepare(ctx, options, asked, firstOnly)
		if err != nil {
			return nil, err
		}
		list := v.newList()
		switch err := v.serveList(ctx, r, list); {
		case !r.grant.Holds():
		case err != nil:
			return nil, storeerrors.InterpretListError(err, v.served.Resource)
		default:
			return list, nil
		}
	}
	return nil, apierrors.NewTooManyRequests("what you may see keeps changing", 1)
}

// Watch implements rest.Watcher.
func (v *View) Watch(ctx context.Context, options *metainternal.ListOptions) (watch.Interface, error) {
	r, err := v.prepare(ctx, options, verbWatch, false)
	if apierrors.IsResourceExpired(err) {
		return stream.Failed(ctx, err), nil // Clients look for this one in the stream.
	}
	if err != nil {
		return nil, err
	}
	if r.grant == nil {
		return v.serveWatch(ctx, r)
	}
	revoked, done := r.grant.Watch()
	if !r.grant.Holds() {
		done()
		return stream.Failed(ctx, join.ErrAccessChanged()), nil
	}
	events, err := v.serveWatch(ctx, r)
	if err != nil {
		done()
		return nil, err
	}
	return relay(ctx, events, revoked, done), nil
}

func (v *View) serveList(ctx context.Context, r *read, list runtime.Object) error {
	delivery.ClaimList(ctx, &v.served.Metrics.ListBytes)
	if r.at != nil {
		return v.server.ListAt(ctx, *r.at, r.Query, list)
	}
	return v.server.List(ctx, r.Query, list)
}

func (v *View) serveWatch(ctx context.Context, r *read) (watch.Interface, error) {
	parsed, err := request.ParseWatch(v.opened.Prefix, r.Key, r.ListOptions)
	if err != nil {
		return nil, err
	}
	r.OnInitialEvents = delivery.ClaimWatch(ctx, parsed.List, &v.served.Metrics.WatchBytes)
	if r.at != nil {
		return v.server.WatchAt(ctx, *r.at, r.Query)
	}
	return v.server.Watch(ctx, r.Query)
}

type verb int

const (
	verbGet verb = iota
	verbList
	verbDeleteCollection
	verbWatch
)

// read is a get, a list or a watch, in the cache's terms.
type read struct {
	serve.Query
	// at is nil unless the engine has chosen the point to answer from.
	at *serve.Point
	// namespace is empty for all.
	namespace string
	// question and grant are nil if the user's access cannot change.
	question *join.Question
	grant    *join.Grant
	// firstOnly takes the joined sources as they were last known.
	firstOnly bool
}

func (v *View) prepare(ctx context.Context, options *metainternal.ListOptions, asked verb, firstOnly bool) (*read, error) {
	r, err := v.query(ctx, options, asked)
	switch {
	case err != nil:
		return nil, err
	case v.engine == nil:
		return r, v.prepareSource(ctx, r, asked)
	}
	r.firstOnly = firstOnly
	return r, v.prepareJoined(ctx, r, asked)
}

func (v *View) prepareSource(ctx context.Context, r *read, asked verb) error {
	if v.opened.Prepare == nil {
		return nil
	}
	limit := r.Predicate.Limit
	err := v.opened.Prepare(ctx, &r.Query, asked == verbWatch)
	if asked == verbDeleteCollection {
		r.Predicate.Limit = limit // No more may be deleted than was asked for.
	}
	return err
}

func (v *View) query(ctx context.Context, options *metainternal.ListOptions, asked verb) (q *read, err error) {
	q = &read{}
	options = cmp.Or(options, &metainternal.ListOptions{})
	q.ListOptions = apistorage.ListOptions{
		ResourceVersion: options.ResourceVersion, ResourceVersionMatch: options.ResourceVersionMatch,
		SendInitialEvents: options.SendInitialEvents, Recursive: true,
		Predicate: apistorage.SelectionPredicate{
			Label: labels.Everything(), Field: fields.Everything(), GetAttrs: v.served.Attrs,
			Limit: options.Limit, Continue: options.Continue, AllowWatchBookmarks: options.AllowWatchBookmarks,
		},
	}
	if options.LabelSelector != nil {
		q.Predicate.Label = options.LabelSelector
	}
	if options.FieldSelector != nil {
		q.Predicate.Field = options.FieldSelector
	}
	if options.ShardSelector != "" {
		q.Predicate.ShardSelector, err = sharding.Parse(options.ShardSelector)
		if err != nil {
			return q, apierrors.NewBadRequest("invalid shard selector: " + err.Error())
		}
	}

	q.question, err = v.askAccess(ctx, &q.Access.Visible)
	if err != nil {
		return q, err
	}
	if v.isControlPlane(ctx) {
		// One bad object would otherwise stop the collection of garbage for all the others.
		// But a collector deletes the dependents of an owner whose get shows another UID.
		q.Access.Stubs = asked != verbGet || v.served.KnowsUIDs
	} else {
		q.Access.SkipsUnconverted = v.served.SkipBadObjects
	}

	// A name that no object can have pins nothing, and the selector finds nothing.
	q.Key = v.opened.Prefix
	if v.served.Namespaced {
		namespace := apirequest.NamespaceValue(ctx)
		if namespace == "" {
			namespace, _ = q.Predicate.MatchesSingleNamespace()
		} else if !source.IsName(namespace) {
			return q, apierrors.NewBadRequest("invalid namespace")
		}
		if !source.IsName(namespace) {
			return q, nil
		}
		q.Key, q.namespace = q.Key+"/"+namespace, namespace
	}
	if name, _ := q.Predicate.MatchesSingle(); source.IsName(name) {
		q.Key, q.Recursive = q.Key+"/"+name, false
	}
	return q, nil
}
