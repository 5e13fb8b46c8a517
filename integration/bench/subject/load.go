package main

import (
	"context"
	"path"
	"sync"
	"sync/atomic"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// load writes the data set, and reports its number of objects and their mean stored size.
func (e *env) load() {
	const writers, perTxn = 4, 100
	if e.kind.name == "manifests" {
		e.size = len(manifests())
	}
	client := e.client()
	var bytes atomic.Int64
	var writing sync.WaitGroup
	for writer := range writers {
		writing.Go(func() {
			for first := writer * perTxn; first < e.size; first += writers * perTxn {
				bytes.Add(e.put(client, first, min(first+perTxn, e.size)))
			}
		})
	}
	writing.Wait()
	expect("keys in etcd", e.countKeys(), e.size)
	report("Objects", int64(e.size), "objects/op")
	report("Stored", bytes.Load()/int64(e.size), "B/object")
}

// put writes the objects from first up to end, and returns their size.
func (e *env) put(client *clientv3.Client, first, end int) (bytes int64) {
	// This keeps a transaction under etcd's limit on a request.
	const mostBytes = 1 << 20
	var puts []clientv3.Op
	pending := 0
	for i := first; i < end; i++ {
		obj := e.kind.object(i, e.size)
		data := must(runtime.Encode(e.kind.codec, obj))
		named := obj.(metav1.Object)
		puts = append(puts, clientv3.OpPut(path.Join(e.prefix, e.root(), named.GetNamespace(), named.GetName()), string(data)))
		bytes += int64(len(data))
		pending += len(data)
		if pending > mostBytes || i == end-1 {
			must(client.Txn(context.Background()).Then(puts...).Commit())
			puts = nil
			pending = 0
		}
	}
	return bytes
}

// countKeys asks etcd for the size of the data set.
func (e *env) countKeys() int {
	client := e.client()
	defer func() { check(client.Close()) }()
	return int(must(client.Get(context.Background(), e.prefix+e.root()+"/", clientv3.WithPrefix(), clientv3.WithCountOnly())).Count)
}
