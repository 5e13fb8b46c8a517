package harm

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	etcdPrefix = "/registry"
	namespace  = "team"
	// txnSize is within etcd's limit on the operations of a transaction.
	txnSize = 100
)

var codec = func() runtime.Codec {
	scheme := runtime.NewScheme()
	utilruntime.Must(corev1.AddToScheme(scheme))
	proto := protobuf.NewSerializer(scheme, scheme)
	return serializer.NewCodecFactory(scheme).CodecForVersions(proto, proto, corev1.SchemeGroupVersion, corev1.SchemeGroupVersion)
}()

// resource names a set of config maps.
type resource string

func (r resource) root() string           { return "/" + string(r) }
func (r resource) key(name string) string { return r.root() + "/" + namespace + "/" + name }

// object is a config map that has been encoded once, for any number of writes.
type object struct {
	name string
	put  clientv3.Op
}

// newObject fills the object with random bytes, which no layer can compress.
func newObject(r resource, name string, bytes int) (object, error) {
	payload := make([]byte, bytes)
	_, _ = rand.Read(payload) // It never fails.
	value, err := runtime.Encode(codec, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		BinaryData: map[string][]byte{"payload": payload},
	})
	return object{name: name, put: clientv3.OpPut(etcdPrefix+r.key(name), string(value))}, err
}

// writer writes straight to etcd, as another apiserver would.
type writer struct{ client *clientv3.Client }

// create writes objects whose names are in key order, and returns the revision of the last.
func (w *writer) create(ctx context.Context, r resource, count, bytes int) (objects []object, revision int64, err error) {
	var puts []clientv3.Op
	for i := range count {
		o, err := newObject(r, fmt.Sprintf("map-%05d", i), bytes)
		if err != nil {
			return nil, 0, err
		}
		objects = append(objects, o)
		puts = append(puts, o.put)
	}
	for some := range slices.Chunk(puts, txnSize) {
		resp, err := w.client.Txn(ctx).Then(some...).Commit()
		if err != nil {
			return nil, 0, err
		}
		revision = resp.Header.Revision
	}
	return objects, revision, nil
}

// add creates one small object, and returns the event of that.
func (w *writer) add(ctx context.Context, r resource, name string) (event, error) {
	o, err := newObject(r, name, 1)
	if err != nil {
		return event{}, err
	}
	resp, err := w.client.Do(ctx, o.put)
	if err != nil {
		return event{}, err
	}
	return event{kind: watch.Added, name: name, revision: resp.Put().Header.Revision}, nil
}

// rewrite writes an object again and again, on several workers at once, and returns the events of that.
func (w *writer) rewrite(ctx context.Context, o object, count, workers int) ([]event, error) {
	revisions := make([]int64, count)
	errs := make([]error, workers)
	var writing sync.WaitGroup
	for worker := range workers {
		writing.Go(func() {
			for i := worker; i < count; i += workers {
				resp, err := w.client.Do(ctx, o.put)
				if err != nil {
					errs[worker] = err
					return
				}
				revisions[i] = resp.Put().Header.Revision
			}
		})
	}
	writing.Wait()
	slices.Sort(revisions)
	events := make([]event, count)
	for i, revision := range revisions {
		events[i] = event{kind: watch.Modified, name: o.name, revision: revision}
	}
	return events, errors.Join(errs...)
}

// history creates one object and rewrites it. It returns the revision of the creation.
func (w *writer) history(ctx context.Context, r resource, rewrites, bytes int) (created int64, events []event, err error) {
	objects, created, err := w.create(ctx, r, 1, bytes)
	if err != nil {
		return 0, nil, err
	}
	// etcd takes small writes fastest in large batches, and large ones gain nothing from a queue.
	workers := min(256, max(2, 2*megabyte/bytes))
	events, err = w.rewrite(ctx, objects[0], rewrites, workers)
	return created, events, err
}

// deleteAll deletes all the objects of a resource in one revision, and returns the events of that.
func (w *writer) deleteAll(ctx context.Context, r resource, objects []object) ([]event, error) {
	resp, err := w.client.Delete(ctx, etcdPrefix+r.root()+"/", clientv3.WithPrefix())
	if err != nil {
		return nil, err
	}
	if resp.Deleted != int64(len(objects)) {
		return nil, fmt.Errorf("%d objects were deleted, not %d", resp.Deleted, len(objects))
	}
	events := make([]event, len(objects))
	for i, o := range objects {
		events[i] = event{kind: watch.Deleted, name: o.name, revision: resp.Header.Revision}
	}
	return events, nil
}
