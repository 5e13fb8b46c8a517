package main

import (
	"context"
	"fmt"
	"strconv"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/integration/bench/stores"
)

// env is one data set in etcd, and the storage layer in front of it.
type env struct {
	etcd, layer string
	kind        *kind
	size        int
	store       storage.Interface
}

func (e *env) prefix() string   { return fmt.Sprint("/bench-", e.size) }
func (e *env) root() string     { return "/example.com/" + e.kind.name }
func (e *env) key(i int) string { return e.root() + "/" + namespace(i) + "/" + name(i) }

func (e *env) client() *clientv3.Client {
	return must(clientv3.New(clientv3.Config{Endpoints: []string{e.etcd}}))
}

// load writes the data set, and reports the mean stored size.
func (e *env) load() {
	client := e.client()
	bytes := 0
	var puts []clientv3.Op
	for i := range e.size {
		data := must(runtime.Encode(e.kind.codec, e.kind.object(i, e.size)))
		bytes += len(data)
		puts = append(puts, clientv3.OpPut(e.prefix()+e.key(i), string(data)))
		if len(puts) == 100 || i == e.size-1 {
			must(client.Txn(context.Background()).Then(puts...).Commit())
			puts = nil
		}
	}
	report("Stored", int64(bytes/e.size), "B/object")
}

// open builds the store, and waits until it is ready.
func (e *env) open() {
	store, _, err := stores.Open(context.Background(), decorators[e.layer], stores.Resource{
		Etcd: e.etcd, Name: e.kind.name, Prefix: e.prefix(), Root: e.root(), Codec: e.kind.codec, New: e.kind.blank, NewList: e.kind.newList,
	})
	check(err)
	e.store = store
}

// settle opens the store, lets its start-up end, and returns its resource version.
func (e *env) settle() string {
	e.open()
	time.Sleep(time.Second)
	return e.list(query{limit: 1}).GetResourceVersion()
}

// query is a read, as the registry passes it on.
type query struct {
	namespace, name, label string
	// version is a lower bound; without one the read is consistent.
	version, token string
	limit          int64
}

func (e *env) options(q query) (context.Context, string, storage.ListOptions) {
	ctx := apirequest.WithNamespace(context.Background(), q.namespace)
	key := e.root()
	opts := storage.ListOptions{ResourceVersion: q.version, Recursive: true, Predicate: storage.SelectionPredicate{
		Label: must(labels.Parse(q.label)), Field: fields.Everything(), GetAttrs: storage.DefaultNamespaceScopedAttr, Limit: q.limit, Continue: q.token,
	}}
	if q.version != "" {
		opts.ResourceVersionMatch = metav1.ResourceVersionMatchNotOlderThan
	}
	if q.namespace != "" {
		key += "/" + q.namespace
	}
	if q.name != "" {
		opts.Predicate.Field = fields.OneTermEqualSelector("metadata.name", q.name)
	}
	if q.name != "" && q.namespace != "" {
		key += "/" + q.name
		opts.Recursive = false
	}
	return ctx, key, opts
}

type list interface {
	runtime.Object
	metav1.ListInterface
}

func (e *env) list(q query) list {
	ctx, key, opts := e.options(q)
	out := e.kind.newList().(list)
	check(e.store.GetList(ctx, key, opts, out))
	return out
}

func (e *env) expectList(q query, want int) { expect("objects listed", meta.LenList(e.list(q)), want) }

// write updates objects 0 to spread-1 in turn.
func (e *env) write(count, spread int) {
	for i := range count {
		check(e.store.GuaranteedUpdate(context.Background(), e.key(i%spread), e.kind.blank(), false, nil,
			storage.SimpleUpdate(func(obj runtime.Object) (runtime.Object, error) {
				object := obj.(metav1.Object)
				object.SetGeneration(object.GetGeneration() + 1)
				return obj, nil
			}), nil))
	}
}

func revision(obj runtime.Object) uint64 {
	return must(strconv.ParseUint(obj.(metav1.Object).GetResourceVersion(), 10, 64))
}
