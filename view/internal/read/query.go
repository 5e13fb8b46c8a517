package read

// This file turns a request into a query for the cache.

import (
	"cmp"
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/sharding"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/serve"
	"github.com/freshet-io/freshet/view/internal/join"
	"github.com/freshet-io/freshet/view/internal/source"
)

type verb int

const (
	verbGet verb = iota
	verbList
	verbDeleteCollection
	verbWatch
)

// query is a get, a list or a watch, in the cache's terms.
type query struct {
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

func (r *Reader) prepare(ctx context.Context, options *metainternal.ListOptions, asked verb, firstOnly bool) (*query, error) {
	q, err := r.parse(ctx, options, asked)
	switch {
	case err != nil:
		return nil, err
	case r.Engine == nil:
		return q, r.prepareSource(ctx, q, asked)
	}
	q.firstOnly = firstOnly
	return q, r.prepareJoined(ctx, q, asked)
}

func (r *Reader) prepareSource(ctx context.Context, q *query, asked verb) error {
	if r.Source.Prepare == nil {
		return nil
	}
	limit := q.Predicate.Limit
	err := r.Source.Prepare(ctx, &q.Query, asked == verbWatch)
	if asked == verbDeleteCollection {
		q.Predicate.Limit = limit // No more may be deleted than was asked for.
	}
	return err
}

func (r *Reader) parse(ctx context.Context, options *metainternal.ListOptions, asked verb) (q *query, err error) {
	q = &query{}
	options = cmp.Or(options, &metainternal.ListOptions{})
	q.ListOptions = apistorage.ListOptions{
		ResourceVersion: options.ResourceVersion, ResourceVersionMatch: options.ResourceVersionMatch,
		SendInitialEvents: options.SendInitialEvents, Recursive: true,
		Predicate: apistorage.SelectionPredicate{
			Label: labels.Everything(), Field: fields.Everything(), GetAttrs: r.Served.Attrs,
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

	q.question, err = r.Access.Ask(ctx, &q.Access.Visible)
	if err != nil {
		return q, err
	}
	if r.Access.ControlPlane.Includes(ctx) {
		// One bad object would otherwise stop the collection of garbage for all the others.
		// But a collector deletes the dependents of an owner whose get shows another UID.
		q.Access.Stubs = asked != verbGet || r.Served.KnowsUIDs
	} else {
		q.Access.SkipsUnconverted = r.Served.SkipBadObjects
	}

	// A name that no object can have pins nothing, and the selector finds nothing.
	q.Key = r.Source.Prefix
	if r.Served.Namespaced {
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
