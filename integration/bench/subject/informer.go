//go:build !peer

package main

// This file measures informers in controller-runtime's cache: packed ones, and client-go's. The server is another process.

import (
	"context"
	"errors"
	"fmt"
	"path"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	restclient "k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/freshet-io/freshet/informer"
	"github.com/freshet-io/freshet/internal/testkit/api"
)

// byList names the data that are synced without watch-list.
const byList = "bylist"

var informerData = map[string]func() []collection{
	"largepods":    generated(coreKind("Pod"), 10000, largePod),
	"largewidgets": generated(widgetKind.GroupVersion().WithKind("LargeWidget"), 3000, largeWidget),
	"tls":          edgeData["tls"],
	"cluster":      readDump,
	byList:         generated(coreKind("Pod"), 5000, largePod),
}

func init() {
	for name := range informerData {
		scenarios["Informer/"+name] = func(e *env) { informers(e, name) }
	}
}

// controller has an informer with one handler for each collection.
type controller struct {
	*edge
	cache.Cache
	byList bool
	// objects counts all. keys has those of the first collection, on which updates and gets are tried.
	objects int
	keys    []client.ObjectKey
	// paused holds events back, so that the CPU for writing them is not counted.
	paused  sync.RWMutex
	handled atomic.Int64
	stores  []toolscache.Store
}

func informers(e *env, data string) {
	log.SetLogger(klog.Background())
	onFreshet := *e
	onFreshet.layer = "freshet"
	c := &controller{edge: &edge{env: &onFreshet, client: e.client(), data: informerData[data](), cores: 2}}
	c.byList = data == byList
	for i, one := range c.data {
		for _, obj := range one.objects {
			c.put(one, obj)
			if i == 0 {
				c.keys = append(c.keys, client.ObjectKeyFromObject(obj.(client.Object)))
			}
		}
		c.objects += len(one.objects)
		c.data[i].objects = nil
	}
	newInformer := toolscache.NewSharedIndexInformer
	if e.layer == "freshet" {
		newInformer = informer.New
	}
	c.withServer("", func() {
		ctx, stop := context.WithCancel(context.Background())
		defer stop()
		c.build(ctx, newInformer)
		c.measureAll(ctx, "Informer/"+data+"/")
	})
}

func (c *controller) build(ctx context.Context, newInformer func(toolscache.ListerWatcher, runtime.Object, time.Duration, toolscache.Indexers) toolscache.SharedIndexInformer) {
	mapper := meta.NewDefaultRESTMapper(nil)
	for _, one := range c.data {
		mapper.Add(one.Kind, meta.RESTScopeNamespace)
	}
	var next collection
	c.Cache = must(cache.New(&restclient.Config{Host: c.address.URL}, cache.Options{
		Scheme: api.Scheme, Mapper: mapper,
		// The server's paths are not the usual ones.
		NewInformer: func(_ toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			return newInformer(c.source(next), example, resync, indexers)
		},
		DefaultTransform: func(obj any) (any, error) {
			c.paused.RLock()
			defer c.paused.RUnlock()
			return obj, nil
		},
	}))
	for _, next = range c.data {
		made := must(c.GetInformer(ctx, next.New().(client.Object)))
		must(made.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc:    func(any) { c.handled.Add(1) },
			UpdateFunc: func(_, _ any) { c.handled.Add(1) },
		}))
		c.stores = append(c.stores, made.(toolscache.SharedInformer).GetStore())
	}
}

// source reads protobuf where there is any, as controller-runtime does.
func (c *controller) source(of collection) toolscache.ListerWatcher {
	config := dynamic.ConfigFor(&restclient.Config{Host: c.address.URL, QPS: -1, TLSClientConfig: restclient.TLSClientConfig{CAData: c.address.Certificate}})
	config.GroupVersion = &schema.GroupVersion{}
	if of.IsTyped() {
		config.ContentConfig = restclient.ContentConfig{
			GroupVersion: new(of.Kind.GroupVersion()), ContentType: runtime.ContentTypeProtobuf,
			NegotiatedSerializer: serializer.NewCodecFactory(api.Scheme).WithoutConversion(),
		}
	}
	config.Wrap(informer.SplitLists) // That changes nothing for client-go's informer.
	server := must(restclient.RESTClientFor(config))
	request := func(opts metav1.ListOptions) *restclient.Request {
		return server.Get().AbsPath(of.Path()).SpecificallyVersionedParams(&opts, metav1.ParameterCodec, metav1.SchemeGroupVersion)
	}
	return &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			if !c.byList {
				check(errors.New("a watch-list has failed"))
			}
			return request(opts).Do(ctx).Get()
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			if c.byList && opts.SendInitialEvents != nil {
				return nil, errors.New("no watch-list is wanted")
			}
			opts.Watch = true
			return request(opts).Watch(ctx)
		},
	}
}

func (c *controller) awaitHandled(events int) {
	for c.handled.Load() < int64(events) {
		time.Sleep(5 * time.Millisecond)
	}
	expect("events", c.handled.Swap(0), int64(events))
}

func (c *controller) measureAll(ctx context.Context, prefix string) {
	empty, _ := memory()
	heap := func(name string) {
		live, _ := memory()
		report(prefix+name, live-empty, "B/op")
	}
	peak := watchHeap()
	cpu(prefix+"Sync", c.objects, func() {
		// The label tells the informers' own work in a profile.
		go pprof.Do(ctx, pprof.Labels("side", "informers"), func(ctx context.Context) { check(c.Start(ctx)) })
		c.awaitHandled(c.objects)
	})
	report(prefix+"SyncPeak", peak()-empty, "B/op")
	heap("Rest")

	some := c.keys[:min(len(c.keys), 2000)]
	c.rewrite(ctx, some)
	cpu(prefix+"Update", len(some), func() {
		c.paused.Unlock()
		c.awaitHandled(len(some))
	})
	memory()
	cpu(prefix+"ColdGet", len(c.keys), func() {
		for _, key := range c.keys {
			check(c.Get(ctx, key, c.data[0].New().(client.Object)))
		}
	})

	c.eachSecond(prefix+"List", func() { c.listCopies(ctx) })
	heap("Listed")
	c.eachSecond(prefix+"ListerList", func() {
		listed := 0
		for _, store := range c.stores {
			listed += len(store.List())
		}
		expect("listed objects", listed, c.objects)
	})
}

// rewrite leaves the events paused.
func (c *controller) rewrite(ctx context.Context, keys []client.ObjectKey) {
	c.paused.Lock()
	for _, key := range keys {
		at := path.Join(c.prefix, c.data[0].Path(), key.Namespace, key.Name)
		must(c.client.Put(ctx, at, "", clientv3.WithIgnoreValue()))
	}
}

// eachSecond reports the CPU of one second, after a first read that is not counted.
func (c *controller) eachSecond(name string, read func()) {
	const seconds = 5
	read()
	cpu(name, seconds, func() {
		ticks := time.Tick(time.Second)
		for range seconds {
			read()
			<-ticks
		}
	})
}

func (c *controller) listCopies(ctx context.Context) {
	listed := 0
	for _, one := range c.data {
		kind := one.Kind.GroupVersion().WithKind(one.Kind.Kind + "List")
		var list client.ObjectList = &unstructured.UnstructuredList{}
		if one.IsTyped() {
			list = must(api.Scheme.New(kind)).(client.ObjectList)
		}
		list.GetObjectKind().SetGroupVersionKind(kind)
		check(c.List(ctx, list))
		listed += meta.LenList(list)
	}
	expect(fmt.Sprint("objects in ", len(c.data), " lists"), listed, c.objects)
}
