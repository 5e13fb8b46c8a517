// Package stores builds a store on any storage layer, from source that compiles
// against every version of upstream that is compared.
package stores

import (
	"context"
	"fmt"
	"path"
	"reflect"
	"time"

	"go.opentelemetry.io/otel/trace/noop"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"
)

// Resource is a namespaced resource in one etcd.
type Resource struct {
	// Etcd is the URL of etcd.
	Etcd string
	// Name labels the store's metrics.
	Name string
	// Root starts the store's keys, and Prefix goes before those in etcd.
	Prefix, Root string
	Codec        runtime.Codec
	New, NewList func() runtime.Object
	// Attrs defaults to the attributes of any namespaced object.
	Attrs storage.AttrFunc
	// Triggers and Indexers are the indexes that the registry declares, if any.
	Triggers storage.IndexerFuncs
	Indexers *cache.Indexers
}

// Open builds the store as a registry does, and waits until it is ready.
func Open(ctx context.Context, decorator generic.StorageDecorator, r Resource) (storage.Interface, factory.DestroyFunc, error) {
	config := storagebackend.NewDefaultConfig(r.Prefix, r.Codec)
	config.Transport.ServerList = []string{r.Etcd}
	config.Transport.TracerProvider = noop.NewTracerProvider()
	config.CompactionInterval = 0
	keyOf := func(obj runtime.Object) (string, error) { return storage.NamespaceKeyFunc(r.Root+"/", obj) }
	nameOf := func(key string) (name, namespace string, err error) {
		return path.Base(key), path.Base(path.Dir(key)), nil
	}
	if r.Attrs == nil {
		r.Attrs = storage.DefaultNamespaceScopedAttr
	}
	// The call goes through reflection, because v0.38 has one parameter more.
	of := reflect.ValueOf
	args := []reflect.Value{of(config.ForResource(schema.GroupResource{Resource: r.Name})), of(r.Root), of(keyOf)}
	if of(decorator).Type().NumIn() == 9 {
		args = append(args, of(nameOf))
	}
	args = append(args, of(r.New), of(r.NewList), of(r.Attrs), of(r.Triggers), of(r.Indexers))
	results := of(decorator).Call(args)
	if err, failed := results[2].Interface().(error); failed {
		return nil, nil, err
	}
	store := results[0].Interface().(storage.Interface)
	destroy := results[1].Interface().(factory.DestroyFunc)
	for store.ReadinessCheck() != nil {
		if ctx.Err() != nil {
			destroy()
			return nil, nil, fmt.Errorf("waiting for the store of %s: %w", r.Name, ctx.Err())
		}
		time.Sleep(time.Millisecond)
	}
	return store, destroy, nil
}
