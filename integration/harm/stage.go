package harm

import (
	"context"
	"fmt"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/integration/bench/stores"
)

// restTime lets work in the background end. It spans several of the 100 ms
// ticks on which etcd commits its writes and serves watches from the past.
const restTime = 400 * time.Millisecond

// stage holds the stores and meters of one run. Only the play's own goroutine uses it.
type stage struct {
	etcd      string
	decorator generic.StorageDecorator
	writer    *writer

	heapMeter *heapMeter
	etcdMeter *etcdMeter
	cleanups  []func()
}

// open returns a ready store of a resource.
func (s *stage) open(ctx context.Context, r resource) (storage.Interface, error) {
	store, destroy, err := stores.Open(ctx, s.decorator, stores.Resource{
		Etcd: s.etcd, Name: string(r), Prefix: etcdPrefix, Root: r.root(), Codec: codec,
		New:     func() runtime.Object { return &corev1.ConfigMap{} },
		NewList: func() runtime.Object { return &corev1.ConfigMapList{} },
	})
	if err != nil {
		return nil, err
	}
	s.cleanups = append(s.cleanups, destroy)
	return store, nil
}

func (s *stage) close() {
	for _, cleanup := range s.cleanups {
		cleanup()
	}
}

// meterHeap takes the heap as it is now for the base.
func (s *stage) meterHeap() { s.heapMeter = startHeapMeter() }

// meterEtcd counts etcd's work from now on, once the earlier work has ended.
func (s *stage) meterEtcd(ctx context.Context) (err error) {
	time.Sleep(restTime)
	s.etcdMeter, err = startEtcdMeter(ctx, s.etcd, s.writer.client)
	return err
}

func (s *stage) meterBoth(ctx context.Context) error {
	s.meterHeap()
	return s.meterEtcd(ctx)
}

// awaitCache waits until a store's cache has a revision, without a call to etcd.
func awaitCache(ctx context.Context, store storage.Interface, r resource, revision int64) error {
	opts := storage.ListOptions{ResourceVersion: "0", Recursive: true, Predicate: storage.Everything}
	for ctx.Err() == nil {
		list := &corev1.ConfigMapList{}
		// This namespace is empty, so the list adds nothing to the heap.
		if err := store.GetList(ctx, r.root()+"/empty", opts, list); err != nil {
			return err
		}
		reached, err := strconv.ParseInt(list.ResourceVersion, 10, 64)
		if err != nil || reached >= revision {
			return err
		}
		time.Sleep(10 * time.Millisecond)
	}
	return fmt.Errorf("waiting for the cache to reach revision %d: %w", revision, ctx.Err())
}
