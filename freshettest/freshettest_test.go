package freshettest_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/apis/example"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/rest"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/client-go/dynamic"
	restclient "k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/freshettest"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestMain(m *testing.M) {
	fixture.Quiet()
	m.Run()
}

func pods(t *testing.T, etcd *freshettest.Etcd) apistorage.Interface {
	opts := etcd.RESTOptions(t, fixture.Pods, fixture.Codec)
	store, _, err := opts.Decorator(opts.StorageConfig, opts.ResourcePrefix, fixture.Key, fixture.NewPod, fixture.NewPodList, fixture.Attrs, nil, nil)
	require.NoError(t, err)
	require.NoError(t, store.ReadinessCheck())
	return store
}

func TestAGetterGivesARegistryThatIsReady(t *testing.T) {
	t.Parallel()
	etcd := freshettest.StartEtcd(t)
	store := fixture.Registry()
	require.NoError(t, store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: etcd.RESTOptionsGetter(t, fixture.Codec)}))
	require.NoError(t, store.ReadinessCheck())
	ctx := apirequest.WithNamespace(t.Context(), "ns")
	_, err := store.Create(ctx, fixture.Pod("ns/a", ""), rest.ValidateAllObjectFunc, &metav1.CreateOptions{})
	require.NoError(t, err)
	list, err := store.List(ctx, nil)
	require.NoError(t, err)
	require.Equal(t, []string{"ns/a"}, fixture.IDs(list.(*example.PodList)))
}

func TestCompactExpiresWhatCameBefore(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string][]freshettest.Option{"new": nil, "old": {freshettest.WithoutWatchList()}} {
		t.Run(name, func(t *testing.T) {
			etcd := freshettest.StartEtcd(t, opts...)
			store := pods(t, etcd)
			first := fixture.Put(t, store, "ns/a", "")
			open := fixture.Watch(t, store, fixture.At(first, ""))
			fixture.Put(t, store, "ns/b", "")
			fixture.Expect(t, open, "ADDED ns/b")
			etcd.Compact(t)
			etcd.Compact(t)
			fixture.Expect(t, fixture.Watch(t, store, fixture.At(first, "")), "ERROR 410")
			fixture.Put(t, store, "ns/c", "")
			fixture.Expect(t, open, "ADDED ns/c")
		})
	}
}

func TestRestartKeepsTheData(t *testing.T) {
	t.Parallel()
	etcd := freshettest.StartEtcd(t)
	store := pods(t, etcd)
	open := fixture.Watch(t, store, fixture.At(fixture.Put(t, store, "ns/a", ""), ""))
	direct, err := fixture.Client(t, etcd.URL()).Status(t.Context(), etcd.URL())
	require.NoError(t, err)

	etcd.Restart(t)
	after, err := fixture.Client(t, etcd.URL()).Status(t.Context(), etcd.URL())
	require.NoError(t, err)
	require.Greater(t, after.RaftTerm, direct.RaftTerm)
	require.Equal(t, []string{"ns/a"}, fixture.IDs(fixture.List(t, store, fixture.At("", ""))))
	fixture.Put(t, store, "ns/b", "")
	fixture.Expect(t, open, "ADDED ns/b")
}

func TestWithoutWatchList(t *testing.T) {
	t.Parallel()
	fixture.Expect(t, fixture.Watch(t, pods(t, freshettest.StartEtcd(t)), fixture.WatchList("")), "END")
	old := pods(t, freshettest.StartEtcd(t, freshettest.WithoutWatchList()))
	refusal := fixture.Expect(t, fixture.Watch(t, old, fixture.WatchList("")), "ERROR 500")
	require.Contains(t, refusal.Object.(*metav1.Status).Message, "3.5.12")
}

func TestServersShareAnEtcd(t *testing.T) {
	t.Parallel()
	widgets := func(config *restclient.Config) dynamic.ResourceInterface {
		resource := schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}
		return dynamic.NewForConfigOrDie(config).Resource(resource).Namespace("any")
	}
	etcd := freshettest.StartEtcd(t)
	crds := freshettest.ReadCRDs(t, "../testdata/crd.yaml")
	one := widgets(etcd.StartServer(t, crds...))
	other := widgets(etcd.StartServer(t, crds...))
	before, err := other.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)

	widget := &unstructured.Unstructured{}
	widget.SetAPIVersion("example.com/v1")
	widget.SetKind("Widget")
	widget.SetName("a")
	_, err = one.Create(t.Context(), widget, metav1.CreateOptions{})
	require.NoError(t, err)
	_, err = other.Get(t.Context(), "a", metav1.GetOptions{})
	require.NoError(t, err)

	etcd.Compact(t)
	w, err := other.Watch(t.Context(), metav1.ListOptions{ResourceVersion: before.GetResourceVersion()})
	require.NoError(t, err)
	defer w.Stop()
	fixture.Expect(t, w, "ERROR 410")
}

func TestTheRootPackageLinksNoEtcdServer(t *testing.T) {
	t.Parallel()
	linked := func(pkg string) string {
		out, err := exec.Command("go", "list", "-deps", pkg).Output()
		require.NoError(t, err)
		return string(out)
	}
	const etcdServer = "go.etcd.io/etcd/server/"
	require.Contains(t, linked("."), etcdServer)
	require.NotContains(t, linked(".."), etcdServer)
	require.NotContains(t, linked("../view"), etcdServer)
}
