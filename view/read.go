package view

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

	"github.com/freshet-io/freshet/internal/base/request"
)

// read is a list or a watch, in the cache's terms.
type read struct {
	apistorage.ListOptions
	key string
}

func (v *View) translate(ctx context.Context, options *metainternal.ListOptions) (r read, err error) {
	options = cmp.Or(options, &metainternal.ListOptions{})
	r.ListOptions = apistorage.ListOptions{
		ResourceVersion: options.ResourceVersion, ResourceVersionMatch: options.ResourceVersionMatch,
		SendInitialEvents: options.SendInitialEvents, Recursive: true,
		Predicate: apistorage.SelectionPredicate{
			Label: labels.Everything(), Field: fields.Everything(), GetAttrs: v.attrs,
			Limit: options.Limit, Continue: options.Continue, AllowWatchBookmarks: options.AllowWatchBookmarks,
		},
	}
	if options.LabelSelector != nil {
		r.Predicate.Label = options.LabelSelector
	}
	if options.FieldSelector != nil {
		r.Predicate.Field = options.FieldSelector
	}
	if options.ShardSelector != "" {
		r.Predicate.ShardSelector, err = sharding.Parse(options.ShardSelector)
		if err != nil {
			return r, apierrors.NewBadRequest("invalid shard selector: " + err.Error())
		}
	}

	visible, err := v.visibleTo(ctx)
	if err != nil {
		return r, err
	}
	if visible != nil {
		r.Predicate.Field = request.Restricted{Selector: r.Predicate.Field, Visible: visible}
	}

	// A name that no object can have pins nothing, and the selector finds nothing.
	r.key = v.origin.prefix
	if v.namespaced {
		namespace := apirequest.NamespaceValue(ctx)
		if namespace == "" {
			namespace, _ = r.Predicate.MatchesSingleNamespace()
		} else if !isName(namespace) {
			return r, apierrors.NewBadRequest("invalid namespace")
		}
		if !isName(namespace) {
			return r, nil
		}
		r.key += "/" + namespace
	}
	if name, _ := r.Predicate.MatchesSingle(); isName(name) {
		r.key, r.Recursive = r.key+"/"+name, false
	}
	return r, nil
}

// prepare also does what a view with revisions of its own must do first: refuse
// those of others, and look a pinned name up.
func (v *View) prepare(ctx context.Context, options *metainternal.ListOptions, watch bool) (read, error) {
	r, err := v.translate(ctx, options)
	if err != nil || v.origin.ledger == nil {
		return r, err
	}
	age, startsCurrent, err := r.parse(v.origin.prefix, watch)
	if err != nil {
		return r, err
	}
	if age.Revision > 0 && !v.origin.ledger.issued(age.Revision) {
		return r, apierrors.NewResourceExpired("too old resource version: it is not from this run of the server")
	}
	if r.Recursive || v.origin.lookUp == nil || age.Exact {
		return r, nil
	}
	if age.Latest || !v.origin.ledger.get(r.key).exists() {
		if err := v.origin.lookUp(ctx, r.key); err != nil {
			return r, err
		}
	}
	if startsCurrent {
		// The cache may not have applied what a look-up has found.
		r.ResourceVersion, r.ResourceVersionMatch = "", ""
	}
	return r, nil
}

// parse returns the age that a read allows, and whether its answer starts with the current state.
func (r read) parse(prefix string, watch bool) (age request.Age, startsCurrent bool, err error) {
	if watch {
		w, err := request.ParseWatch(prefix, r.key, r.ListOptions)
		return w.Age, w.Initial, err
	}
	l, err := request.ParseList(prefix, r.key, r.ListOptions)
	return l.Age, !l.Exact, err
}
