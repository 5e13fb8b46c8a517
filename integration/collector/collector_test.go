package collector

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubernetes/pkg/controller/garbagecollector"

	"github.com/freshet-io/freshet/integration/rig"
)

// collector is Kubernetes' own. It sees one namespace, and the whole of a view.
type collector struct {
	t          *testing.T
	config     *rest.Config
	namespace  string
	resources  []schema.GroupVersionResource
	running    *garbagecollector.GarbageCollector
	stopRunner func()
	// mayWork is false until the collector's graph is whole. One that orphans sooner misses dependents, also of stored objects.
	mayWork atomic.Bool
}

var kinds = map[schema.GroupVersionResource]string{rig.Widgets: "Widget", viewed: "Gadget", stored: "Gadget"}

// start lets the collector build its graph, but not yet work.
func (c *collector) start() {
	if c.running != nil {
		return
	}
	client := metadata.NewForConfigOrDie(c.config)
	mapper := meta.NewDefaultRESTMapper(nil)
	// These clusters have no config maps, which are the owners in the samples of earlier releases. Widgets stand for them.
	mapper.AddSpecific(schema.GroupVersionKind{Version: "v1", Kind: "ConfigMap"}, rig.Widgets, rig.Widgets, meta.RESTScopeNamespace)
	for resource, kind := range kinds {
		mapper.Add(resource.GroupVersion().WithKind(kind), meta.RESTScopeNamespace)
	}
	c.mayWork.Store(false)
	factory := informerFactory{
		mayWork:    &c.mayWork,
		whole:      metadatainformer.NewSharedInformerFactory(client, 0),
		namespaced: metadatainformer.NewFilteredSharedInformerFactory(client, 0, c.namespace, nil),
	}
	started := make(chan struct{})
	close(started)
	ctx, cancel := context.WithCancel(context.Background())
	// The client set only takes the collector's Events.
	gc, err := garbagecollector.NewGarbageCollector(ctx, fake.NewSimpleClientset(), client, fixedMapper{mapper}, nil, factory, started)
	require.NoError(c.t, err)
	const workers, period = 20, 30 * time.Second // As in kube-controller-manager.
	var goroutines sync.WaitGroup
	goroutines.Go(func() { gc.Run(ctx, workers, time.Hour) })
	goroutines.Go(func() { gc.Sync(ctx, fixedDiscovery{resources: c.resources}, period) })
	c.running, c.stopRunner = gc, func() {
		cancel()
		goroutines.Wait()
	}
}

func (c *collector) stop() {
	if c.running != nil {
		c.stopRunner()
		c.running = nil
	}
}

type informerFactory struct {
	whole, namespaced metadatainformer.SharedInformerFactory
	mayWork           *atomic.Bool
}

func (f informerFactory) ForResource(resource schema.GroupVersionResource) (informers.GenericInformer, error) {
	if resource == viewed {
		return gate(f.whole.ForResource(resource), f.mayWork), nil
	}
	return gate(f.namespaced.ForResource(resource), f.mayWork), nil
}

func (f informerFactory) Start(stop <-chan struct{}) {
	f.whole.Start(stop)
	f.namespaced.Start(stop)
}

// gatedInformer passes for unsynced until its gate is open, which holds a collector's workers back.
type gatedInformer struct {
	informers.GenericInformer
	cache.SharedIndexInformer
	open *atomic.Bool
}

func gate(informer informers.GenericInformer, open *atomic.Bool) gatedInformer {
	return gatedInformer{informer, informer.Informer(), open}
}

func (g gatedInformer) Informer() cache.SharedIndexInformer { return g }

func (g gatedInformer) GetController() cache.Controller {
	return gatedController{g.SharedIndexInformer.GetController(), g.open}
}

type gatedController struct {
	cache.Controller
	open *atomic.Bool
}

func (g gatedController) HasSynced() bool { return g.open.Load() && g.Controller.HasSynced() }

type fixedMapper struct{ meta.RESTMapper }

func (fixedMapper) Reset() {}

type fixedDiscovery struct {
	discovery.ServerResourcesInterface
	resources []schema.GroupVersionResource
}

func (d fixedDiscovery) ServerPreferredResources() (lists []*metav1.APIResourceList, _ error) {
	for _, resource := range d.resources {
		lists = append(lists, &metav1.APIResourceList{
			GroupVersion: resource.GroupVersion().String(),
			APIResources: []metav1.APIResource{{Name: resource.Resource, Namespaced: true, Verbs: []string{"list", "watch", "delete"}}},
		})
	}
	return lists, nil
}
