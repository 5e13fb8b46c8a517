//go:build !peer

package main

// This file measures what a write costs a kube-apiserver with its watchers, and how soon they see it.

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	restclient "k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

const (
	// nodes is how many the large pods are spread over.
	nodes = 500
	// patchTurns make enough garbage for the stock server to collect too. A shorter run would leave that cost out.
	patchTurns = 10
)

var firstNamespace = path.Join("/api/v1/namespaces", namespace(0), "pods")

func (c *clients) measureWrites() {
	makeNamespaces(c.server, perNamespace)
	names := times(perNamespace, c.kind.nameOf)
	pods := kubernetes.NewForConfigOrDie(c.server.Config).CoreV1().RESTClient()
	// As a kubelet does.
	patch := func(i int) {
		status := fmt.Appendf(nil, `{"status":{"conditions":[{"type":"Ready","message":"stamp-%d"}]}}`, time.Now().UnixNano())
		request := pods.Patch(types.StrategicMergePatchType).AbsPath(firstNamespace, names[i%len(names)], "status")
		check(request.UseProtobufAsDefault().Body(status).Do(context.Background()).Error())
	}
	patchAll := func() {
		for i := range names {
			patch(i)
		}
	}
	patchAll() // The first patch of a pod adds to its managed fields.
	c.measureTurns("Patch", patchTurns, len(names), patchAll)
	c.withWatchers("PatchNodes", func(ctx context.Context) {
		times(nodes, func(node int) bool {
			c.follow(ctx, allPods, fmt.Sprint("&fieldSelector=spec.nodeName%3Dnode-", node), c.size/nodes, io.Discard, func() {})
			return true
		})
		c.measureTurns("PatchNodes", patchTurns, len(names), patchAll)
	})
	c.withWatchers("PatchInformers", func(ctx context.Context) {
		const informers = 100
		var seen sync.WaitGroup
		for range informers {
			c.startInformer(ctx, seen.Done)
		}
		c.measureTurns("PatchInformers", patchTurns/2, len(names), func() {
			seen.Add(informers * len(names))
			patchAll()
			seen.Wait()
		})
	})
	for _, watchers := range []int{1, 100} {
		figure := fmt.Sprint("Latency", watchers)
		c.withWatchers(figure, func(ctx context.Context) { c.measureLatency(ctx, figure, watchers, patch) })
	}
}

func (c *clients) withWatchers(figure string, run func(ctx context.Context)) {
	if c.wanted.MatchString(figure) {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		run(ctx)
	}
}

// ownConnection returns the config of a client in another process.
func (c *clients) ownConnection() *restclient.Config {
	config := restclient.CopyConfig(c.server.Config)
	config.Dial = (&net.Dialer{}).DialContext
	return config
}

func (c *clients) startInformer(ctx context.Context, updated func()) {
	informer := coreinformers.NewPodInformer(kubernetes.NewForConfigOrDie(c.ownConnection()), namespace(0), 0, nil)
	must(informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) { updated() }}))
	go informer.RunWithContext(ctx)
	for !informer.HasSynced() {
		time.Sleep(5 * time.Millisecond)
	}
	expect("pods in an informer", len(informer.GetStore().ListKeys()), perNamespace)
}

// follow sends an informer's request, and returns after the initial events. It calls patched for each later one, and decodes nothing.
func (c *clients) follow(ctx context.Context, path, selector string, pods int, sent io.Writer, patched func()) {
	of := selection{path: path, format: runtime.ContentTypeProtobuf}
	body, closeBody := open(ctx, c.ownConnection(), of, watchListQuery+selector, sent)
	next := frames(body, of.format)
	readInitial(next, pods, leastProtobuf)
	go func() {
		defer closeBody()
		for {
			event, err := next()
			if ctx.Err() != nil {
				return
			}
			check(err)
			if bytes.Contains(event, []byte("stamp-")) {
				patched()
			}
		}
	}()
}

type byteCounter struct{ atomic.Int64 }

func (c *byteCounter) Write(p []byte) (int, error) {
	c.Add(int64(len(p)))
	return len(p), nil
}

// measureLatency times each watcher's event from the start of the patch. A patch waits for the events of the one before.
func (c *clients) measureLatency(ctx context.Context, figure string, watchers int, patch func(i int)) {
	const patches = 500
	arrivals := make(chan time.Time, watchers)
	var sent byteCounter
	for range watchers {
		c.follow(ctx, firstNamespace, "", perNamespace, &sent, func() { arrivals <- time.Now() })
	}
	collect(c.server)
	sent.Store(0)
	var took []time.Duration
	for i := range patches {
		if i%perNamespace == 0 {
			passTurn()
		}
		began := time.Now()
		patch(i)
		for range watchers {
			took = append(took, (<-arrivals).Sub(began))
		}
	}
	slices.Sort(took)
	report("Kube"+figure+"Median", int64(took[len(took)/2]), "ns/op")
	report("Kube"+figure+"P99", int64(took[len(took)*99/100]), "ns/op")
	if watchers == 1 {
		report("KubeEventBytes", sent.Load()/patches, "B/op")
	}
}
