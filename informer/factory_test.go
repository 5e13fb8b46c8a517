package informer_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/consistencydetector"

	"github.com/freshet-io/freshet/informer"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestARegisteredInformerHasTheFactorysOptions(t *testing.T) {
	client := fake.NewClientset(pod("ours", "wanted", "red"), pod("ours", "other-team", "blue"), pod("theirs", "other-namespace", "red"))
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace("ours"), informers.WithTransform(transform),
		informers.WithTweakListOptions(func(opts *metav1.ListOptions) { opts.LabelSelector = "team=red" }))
	pods := factory.Core().V1().Pods()
	require.NoError(t, informer.Register(factory, pods, factory.Apps().V1().Deployments()))
	require.NoError(t, informer.Register(factory, pods), "a second time")
	require.IsType(t, informer.New(nil, &corev1.Pod{}, 0, nil).GetStore(), pods.Informer().GetStore())

	factory.Start(t.Context().Done())
	t.Cleanup(factory.Shutdown)
	factory.WaitForCacheSync(t.Context().Done())
	fixture.LiveHeap() // The lister must unpack.
	listed, err := pods.Lister().Pods("ours").List(labels.Everything())
	require.NoError(t, err)
	want := pod("ours", "wanted", "red")
	require.Len(t, listed, 1)
	require.Equal(t, want.Spec, listed[0].Spec)
	require.Equal(t, want.Name, listed[0].Name)
	require.Nil(t, listed[0].Annotations)
	require.Len(t, pods.Informer().GetStore().ListKeys(), 1)
	require.True(t, factory.InformerFor(&corev1.Pod{}, nil).(interface{ HasStarted() bool }).HasStarted())
	require.Nil(t, pods.Informer().GetStore().(cache.TransactionStore).Transaction())
}

func TestRegisterSaysWhyItCannot(t *testing.T) {
	factory, other := informers.NewSharedInformerFactory(fake.NewClientset(), 0), informers.NewSharedInformerFactory(fake.NewClientset(), 0)
	factory.Core().V1().Pods().Lister()
	require.ErrorContains(t, informer.Register(factory, factory.Core().V1().Pods()), "already has an ordinary informer for *v1.Pod")
	require.ErrorContains(t, informer.Register(factory, other.Core().V1().Nodes()), "is of another factory")
	generic, err := factory.ForResource(corev1.SchemeGroupVersion.WithResource("secrets"))
	require.NoError(t, err)
	require.ErrorContains(t, informer.Register(factory, generic), "is not what this kind of factory has for a resource")
	require.ErrorContains(t, informer.Register(factory, nil), "is not what this kind of factory has for a resource")
}

func TestClientGosConsistencyDetectorPasses(t *testing.T) {
	t.Cleanup(consistencydetector.SetDataConsistencyDetectionForWatchListEnabledForTest(true))
	api := newSource("typed", true)
	api.put(pod("space", "one", "red"))
	packed := informer.New(api, api.example(), 0, nil)
	run(t, packed)
	require.Len(t, packed.GetStore().List(), 1)
}

func TestItLinksNeitherEtcdNorTheApiserver(t *testing.T) {
	linked, err := exec.Command("go", "list", "-deps", "github.com/freshet-io/freshet/informer").Output()
	require.NoError(t, err)
	require.Contains(t, string(linked), "k8s.io/client-go/tools/cache\n")
	require.NotContains(t, string(linked), "go.etcd.io")
	require.NotContains(t, string(linked), "k8s.io/apiserver")
}
