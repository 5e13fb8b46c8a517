// Package matrix tests the storage layer on each real etcd version.
package matrix

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }

// instance is one apiserver's storage of pods.
type instance struct {
	apistorage.Interface
	t       *testing.T
	name    string // labels its metrics
	destroy func()
}

func open(t *testing.T, servers ...string) *instance {
	in, config := &instance{t: t, name: fixture.Unique(t)}, fixture.Config(servers...)
	config.GroupResource.Resource = in.name
	in.Interface, in.destroy = fixture.Decorate(t, freshet.Decorator(), config)
	fixture.Eventually(t, "the capability is known", func() bool { return in.metric("freshet_watch_progress_capability", "state=unknown") == 0 })
	return in
}

func (in *instance) metric(name string, with ...string) float64 {
	return fixture.Metric(in.t, name, append(with, "resource="+in.name)...)
}

func expectRefusal(t *testing.T, store apistorage.Interface, opts apistorage.ListOptions, version string) {
	t.Helper()
	w := fixture.Watch(t, store, opts)
	message := fixture.Expect(t, w, "ERROR 500").Object.(*metav1.Status).Message
	for _, part := range []string{"RequestWatchProgress", "found version " + version, "3.5.13"} {
		require.Contains(t, message, part)
	}
	fixture.Expect(t, w, "CLOSED")
}

func TestEachStoreIsJudgedByItsOwnEtcd(t *testing.T) {
	oldEtcd, newEtcd := rig.Etcd(t, rig.Old), rig.Etcd(t, rig.New)
	onOld, onNew := open(t, oldEtcd.URL), open(t, newEtcd.URL)
	for etcd, store := range map[*rig.Member]*instance{oldEtcd: onOld, newEtcd: onNew} {
		fixture.Put(t, store, "ns/a", "")
		fixture.Touch(t, fixture.Client(t, etcd.URL))
	}
	fixture.Expect(t, fixture.Watch(t, onNew, fixture.WatchList("")), "ADDED ns/a", "END")
	expectRefusal(t, onOld, fixture.WatchList(""), rig.Old)
	require.Equal(t, []string{"ns/a"}, fixture.IDs(fixture.List(t, onOld, fixture.At("", ""))))
	require.Positive(t, newEtcd.ProgressRequests(t))
	require.Zero(t, oldEtcd.ProgressRequests(t))
}
