package informer_test

import (
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	theirdynamic "k8s.io/client-go/dynamic/dynamicinformer"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/scheme"
	metadatafake "k8s.io/client-go/metadata/fake"
	theirmetadata "k8s.io/client-go/metadata/metadatainformer"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/informer"
	"github.com/freshet-io/freshet/informer/dynamicinformer"
	"github.com/freshet-io/freshet/informer/metadatainformer"
)

var podResource = corev1.SchemeGroupVersion.WithResource("pods")

type genericFactory interface {
	ForResource(schema.GroupVersionResource) informers.GenericInformer
	Start(<-chan struct{})
	WaitForCacheSync(<-chan struct{}) map[schema.GroupVersionResource]bool
	Shutdown()
}

// alone is a factory of one informer.
type alone struct {
	informers.GenericInformer
	running sync.WaitGroup
}

func (a *alone) ForResource(schema.GroupVersionResource) informers.GenericInformer { return a }
func (a *alone) Start(stop <-chan struct{})                                        { a.running.Go(func() { a.Informer().Run(stop) }) }
func (a *alone) Shutdown()                                                         { a.running.Wait() }

func (a *alone) WaitForCacheSync(stop <-chan struct{}) map[schema.GroupVersionResource]bool {
	return map[schema.GroupVersionResource]bool{podResource: cache.WaitForCacheSync(stop, a.Informer().HasSynced)}
}

// requireSameOnAFake adds pods to a fake client's tracker, before and after the start.
func requireSameOnAFake(t *testing.T, tracker clienttesting.ObjectTracker, form string, theirs, ours genericFactory) {
	add := func(first, end int) {
		for i := first; i < end; i++ {
			p := pod(space(i%2), team(i), team(i%3))
			require.NoError(t, tracker.Create(podResource, forms[form](p), p.Namespace))
		}
		synctest.Wait()
	}
	add(0, 12)
	for _, factory := range []genericFactory{theirs, ours} {
		require.Same(t, factory.ForResource(podResource).Informer(), factory.ForResource(podResource).Informer())
		factory.Start(t.Context().Done())
		t.Cleanup(factory.Shutdown)
		require.Equal(t, map[schema.GroupVersionResource]bool{podResource: true}, factory.WaitForCacheSync(t.Context().Done()))
	}
	synctest.Wait()
	add(12, 24)
	want, err := theirs.ForResource(podResource).Lister().List(labels.Everything())
	require.NoError(t, err)
	require.NotEmpty(t, want)
	got, err := ours.ForResource(podResource).Lister().List(labels.Everything())
	require.NoError(t, err)
	require.Equal(t, sorted(want), sorted(got))
	require.Equal(t, len(want), informer.StatsOf(ours.ForResource(podResource).Informer()).Packed)
}

func oneTeam(options *metav1.ListOptions) { options.LabelSelector = "team=team-1" }

func TestDynamicInformersSyncWithAFakeClient(t *testing.T) {
	type client = *dynamicfake.FakeDynamicClient
	for name, build := range map[string]func(client) (theirs, ours genericFactory){
		"plain": func(c client) (_, _ genericFactory) {
			return theirdynamic.NewDynamicSharedInformerFactory(c, 0), dynamicinformer.NewDynamicSharedInformerFactory(c, 0)
		},
		"filtered": func(c client) (_, _ genericFactory) {
			return theirdynamic.NewFilteredDynamicSharedInformerFactory(c, 0, space(1), oneTeam), dynamicinformer.NewFilteredDynamicSharedInformerFactory(c, 0, space(1), oneTeam)
		},
		"alone": func(c client) (_, _ genericFactory) {
			indexers := cache.Indexers{"team": byTeam}
			return &alone{GenericInformer: theirdynamic.NewFilteredDynamicInformer(c, podResource, space(1), 0, indexers, oneTeam)},
				&alone{GenericInformer: dynamicinformer.NewFilteredDynamicInformer(c, podResource, space(1), 0, indexers, oneTeam)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c := dynamicfake.NewSimpleDynamicClient(scheme.Scheme)
				theirs, ours := build(c)
				requireSameOnAFake(t, c.Tracker(), "unstructured", theirs, ours)
			})
		})
	}
}

func TestMetadataInformersSyncWithAFakeClient(t *testing.T) {
	type client = *metadatafake.FakeMetadataClient
	trim := func(obj any) (any, error) {
		obj.(object).SetAnnotations(nil)
		return obj, nil
	}
	for name, build := range map[string]func(client) (theirs, ours genericFactory){
		"plain": func(c client) (_, _ genericFactory) {
			return theirmetadata.NewSharedInformerFactory(c, 0), metadatainformer.NewSharedInformerFactory(c, 0)
		},
		"filtered": func(c client) (_, _ genericFactory) {
			return theirmetadata.NewFilteredSharedInformerFactory(c, 0, space(1), oneTeam), metadatainformer.NewFilteredSharedInformerFactory(c, 0, space(1), oneTeam)
		},
		"with a transform": func(c client) (_, _ genericFactory) {
			return theirmetadata.NewSharedInformerFactoryWithOptions(c, 0, theirmetadata.WithTransform(trim)),
				metadatainformer.NewSharedInformerFactoryWithOptions(c, 0, metadatainformer.WithTransform(trim))
		},
		"alone": func(c client) (_, _ genericFactory) {
			return &alone{GenericInformer: theirmetadata.NewFilteredMetadataInformer(c, podResource, space(1), 0, nil, oneTeam)},
				&alone{GenericInformer: metadatainformer.NewFilteredMetadataInformer(c, podResource, space(1), 0, nil, oneTeam)}
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				types := runtime.NewScheme()
				require.NoError(t, metav1.AddMetaToScheme(types))
				c := metadatafake.NewSimpleMetadataClient(types)
				theirs, ours := build(c)
				requireSameOnAFake(t, c.Tracker(), "metadata", theirs, ours)
			})
		})
	}
}
