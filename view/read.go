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
		if r.Predicate.ShardSelector, err = sharding.Parse(options.ShardSelector); err != nil {
			return r, apierrors.NewBadRequest("invalid shard selector: " + err.Error())
		}
	}

	// A name that no object can have pins nothing, and the selector finds nothing.
	if r.key = v.backend.prefix; v.namespaced {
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
	if err != nil || v.backend.ledger == nil {
		return r, err
	}
	var age request.Age
	var current bool // the answer starts with the current state
	if watch {
		w, err := request.ParseWatch(v.backend.prefix, r.key, r.ListOptions)
		if age, current = w.Age, w.Initial; err != nil {
			return r, err
		}
	} else {
		l, err := request.ParseList(v.backend.prefix, r.key, r.ListOptions)
		if age, current = l.Age, !l.Exact; err != nil {
			return r, err
		}
	}
	if age.Revision > 0 && !v.backend.ledger.issued(age.Revision) {
		return r, apierrors.NewResourceExpired("too old resource version: it is not from this run of the server")
	}
	if r.Recursive || v.backend.lookUp == nil || age.Exact {
		return r, nil
	}
	if age.Latest || !v.backend.ledger.get(r.key).exists() {
		if err := v.backend.lookUp(ctx, r.key); err != nil {
			return r, err
		}
	}
	if current {
		// The cache may not have applied what a look-up has found.
		r.ResourceVersion, r.ResourceVersionMatch = "", ""
	}
	return r, nil
}
