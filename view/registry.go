package view

import (
	"context"

	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/client-go/tools/cache"
)

// FromRegistry is FromStore for a registry that is stored in Freshet, and
// FromListerWatcher for any other. So a view on it outlasts a switch back to
// upstream's storage, though with revisions of its own.
func FromRegistry[S runtime.Object](store *registry.Store) Source[S] {
	if store == nil {
		return FromStore[S](nil)
	}
	if _, ok := etcdBelow(store.Storage.Storage); ok {
		return FromStore[S](store.Storage.Storage)
	}
	return FromListerWatcher[S](&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			return store.List(ctx, &metainternal.ListOptions{ResourceVersion: o.ResourceVersion, Limit: o.Limit, Continue: o.Continue})
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			return store.Watch(ctx, &metainternal.ListOptions{ResourceVersion: o.ResourceVersion, AllowWatchBookmarks: true})
		},
	})
}
