package cacher_test

import (
	"context"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/etcd3"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }

// instance is one apiserver's storage of pods.
type instance struct {
	*cacher.Cacher
	t      *testing.T
	server string
	client *kubernetes.Client
	store  *etcd3.Store
	tap    *fixture.Tap
	name   string // labels its metrics
}

// start returns an instance on an etcd of its own.
func start(t *testing.T, tweaks ...func(*cacher.Config)) *instance {
	return startOn(t, fixture.Etcd(t, 0), tweaks...)
}

func startOn(t *testing.T, server string, tweaks ...func(*cacher.Config)) *instance {
	in := &instance{t: t, server: server, client: fixture.Client(t, server), store: fixture.Store(t, fixture.Config(server))}
	config := fixture.CacheConfig(in.store)
	in.tap, in.name = &fixture.Tap{Backend: in.store}, fixture.Unique(t)
	config.Backend, config.GroupResource.Resource = in.tap, in.name
	for _, tweak := range tweaks {
		tweak(&config)
	}
	in.Cacher = fixture.Cache(t, config)
	return in
}

// sync waits until the cache has every write, and returns its resource version.
func (in *instance) sync() string {
	in.t.Helper()
	opts := fixture.At("", "")
	opts.Predicate.Limit = 1
	list := &example.PodList{}
	require.NoError(in.t, in.GetList(context.Background(), "/pods/nowhere", opts, list))
	return list.ResourceVersion
}

// hold stops the feed.
func (in *instance) hold() (release func()) {
	release = in.tap.Hold()
	in.t.Cleanup(release)
	return release
}

func (in *instance) metric(name string, with ...string) float64 {
	return fixture.Metric(in.t, name, append(with, "resource="+in.name)...)
}

func (in *instance) tryList(key string, opts apistorage.ListOptions) (*example.PodList, error) {
	list := &example.PodList{}
	return list, in.GetList(context.Background(), key, opts, list)
}

func (in *instance) watch(key string, opts apistorage.ListOptions) watch.Interface {
	in.t.Helper()
	w, err := in.Watch(context.Background(), key, opts)
	require.NoError(in.t, err)
	in.t.Cleanup(w.Stop)
	return w
}

func revisionOf(t *testing.T, event watch.Event) int64 {
	t.Helper()
	obj, err := meta.Accessor(event.Object)
	require.NoError(t, err)
	return fixture.Revision(t, obj.GetResourceVersion())
}

func version(revision int64) string { return strconv.FormatInt(revision, 10) }
