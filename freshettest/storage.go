package freshettest

import (
	"context"
	"fmt"
	"path"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/storage/storagebackend/factory"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/base/group"
)

// RESTOptions is for a registry that is built from options. Its store is ready
// by the time that CompleteWithOptions returns, and is destroyed with the test.
func (e *Etcd) RESTOptions(t testing.TB, resource schema.GroupResource, codec runtime.Codec, opts ...freshet.Option) generic.RESTOptions {
	config := storagebackend.NewDefaultConfig(keyPrefix, codec)
	config.Transport.ServerList = []string{e.URL()}
	config.CompactionInterval = 0
	ready := func(s *store) error {
		t.Cleanup(s.destroy)
		return s.awaitReady()
	}
	return generic.RESTOptions{
		StorageConfig:           config.ForResource(resource),
		Decorator:               e.track(freshet.Decorator(opts...), ready),
		ResourcePrefix:          path.Join("/", resource.Group, resource.Resource),
		DeleteCollectionWorkers: 1,
	}
}

// RESTOptionsGetter gives RESTOptions for any resource.
func (e *Etcd) RESTOptionsGetter(t testing.TB, codec runtime.Codec, opts ...freshet.Option) generic.RESTOptionsGetter {
	return getter(func(resource schema.GroupResource, _ runtime.Object) (generic.RESTOptions, error) {
		return e.RESTOptions(t, resource, codec, opts...), nil
	})
}

const keyPrefix = "/registry"

type getter func(schema.GroupResource, runtime.Object) (generic.RESTOptions, error)

func (g getter) GetRESTOptions(resource schema.GroupResource, example runtime.Object) (generic.RESTOptions, error) {
	return g(resource, example)
}

// store is one that is open on an Etcd.
type store struct {
	apistorage.Interface
	prefix    string
	newObject func() runtime.Object
	destroy   func()
}

// track makes a decorator's stores known to Compact. opened may be nil.
func (e *Etcd) track(build generic.StorageDecorator, opened func(*store) error) generic.StorageDecorator {
	return func(config *storagebackend.ConfigForResource, prefix string, key func(runtime.Object) (string, error),
		newObject, newList func() runtime.Object, attrs apistorage.AttrFunc, triggers apistorage.IndexerFuncs, indexers *cache.Indexers,
	) (apistorage.Interface, factory.DestroyFunc, error) {
		built, destroy, err := build(config, prefix, key, newObject, newList, attrs, triggers, indexers)
		if err != nil {
			return nil, nil, err
		}
		s := &store{Interface: built, prefix: prefix, newObject: newObject}
		forget := e.stores.Add(s)
		s.destroy = func() {
			forget()
			destroy()
		}
		if opened != nil {
			err = opened(s)
		}
		return built, s.destroy, err
	}
}

func (e *Etcd) openStores() (all []*store) {
	e.stores.Range(func(s *store) { all = append(all, s) })
	return all
}

func (s *store) awaitReady() error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for s.ReadinessCheck() != nil {
		if !group.Sleep(ctx, time.Millisecond) {
			return fmt.Errorf("freshettest: the store at %s: %w", s.prefix, s.ReadinessCheck())
		}
	}
	return nil
}

// reach lets the cache get to a revision, so that a compaction does not overtake it.
func (s *store) reach(ctx context.Context, revision int64) {
	opts := apistorage.GetOptions{ResourceVersion: fmt.Sprint(revision), IgnoreNotFound: true}
	// No object can have this name. A cache that fails here is rebuilt.
	_ = s.Get(ctx, s.prefix+"/%", opts, s.newObject())
}
