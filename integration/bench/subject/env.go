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
	// prefix goes before the keys in etcd.
	prefix string
	store  storage.Interface
}

// newEnv returns the env of a data set. A size of zero is that of a kind with a fixed number of objects.
func newEnv(etcd, layer, kind string, size int) *env {
	if kinds[kind] == nil || decorators[layer] == nil {
		check(fmt.Errorf("unknown kind %q or storage %q", kind, layer))
	}
	return &env{etcd: etcd, layer: layer, kind: kinds[kind], size: size, prefix: fmt.Sprint("/bench-", size)}
}

func (e *env) root() string {
	if e.kind.name == "kubepods" {
		return "/pods"
	}
	return "/example.com/" + e.kind.name
}

func (e *env) key(i int) string { return e.root() + "/" + namespace(i) + "/" + name(i) }

func (e *env) client() *clientv3.Client {
	return must(clientv3.New(clientv3.Config{Endpoints: []string{e.etcd}}))
}

// open builds the store, and waits until it is ready.
func (e *env) open() {
	store, _, err := stores.Open(context.Background(), decorators[e.layer], stores.Resource{
		Etcd: e.etcd, Name: e.kind.name, Prefix: e.prefix, Root: e.root(), Codec: e.kind.codec, New: e.kind.blank, NewList: e.kind.newList,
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

// expectAll checks the number of objects in the cache without listing them, and returns its resource version.
func (e *env) expectAll() string {
	page := e.list(query{limit: 1})
	remaining := page.GetRemainingItemCount()
	expect("the first page counts the rest", remaining != nil, true)
	expect("objects after the first", int(*remaining), e.size-1)
	return page.GetResourceVersion()
}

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
