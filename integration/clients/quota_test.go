package clients

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

const (
	smallQuota = "--etcd-quota=16Mi"
	// quotaWrites of bulkSize fill it.
	quotaWrites = 64
	bulkSize    = 256 << 10

	defragmented = "Defragmented the embedded etcd"
	isFull       = "The embedded etcd is full"
)

// shortDir returns a data directory whose path leaves room for etcd's socket.
func shortDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "quota")
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func ownEtcd(t *testing.T, dir string) *kubernetes.Client {
	return fixture.Client(t, "unix://"+filepath.Join(dir, "run", "etcd.sock"))
}

func bulky(name string) *unstructured.Unstructured {
	widget := rig.Widget(name)
	widget.Object["spec"] = map[string]any{"color": strings.Repeat("x", bulkSize)}
	return widget
}

// fill rewrites a key that no cache follows, until etcd refuses.
func fill(t *testing.T, etcd *kubernetes.Client) {
	for range 4 * quotaWrites {
		_, err := etcd.Put(t.Context(), "filler", strings.Repeat("x", bulkSize))
		if err != nil {
			require.ErrorIs(t, err, rpctypes.ErrNoSpace)
			return
		}
	}
	require.FailNow(t, "the quota was never met")
}

func awaitReadyz(t *testing.T, server *rig.Server, want int) {
	fixture.Eventually(t, fmt.Sprint("/readyz says ", want), func() bool {
		code, _ := get(t, server.Config, "/readyz")
		return code == want
	})
}

func awaitLog(t *testing.T, server *rig.Server, text string) {
	require.NoError(t, server.Await(func() bool { return strings.Contains(server.Stderr.String(), text) }))
}

func stop(t *testing.T, server *rig.Server) {
	server.Signal(syscall.SIGTERM)
	require.Zero(t, server.Wait(), server.Stderr.String())
}

// requireAnnounced checks that compact_rev_key comes to hold the revision that etcd is compacted at.
func requireAnnounced(t *testing.T, etcd *kubernetes.Client) {
	fixture.Eventually(t, "the compaction is announced", func() bool {
		resp, err := etcd.KV.Get(t.Context(), "compact_rev_key")
		require.NoError(t, err)
		if len(resp.Kvs) == 0 {
			return false
		}
		revision := fixture.Revision(t, string(resp.Kvs[0].Value))
		_, at := etcd.KV.Get(t.Context(), "any", clientv3.WithRev(revision))
		_, before := etcd.KV.Get(t.Context(), "any", clientv3.WithRev(revision-1))
		return at == nil && rpctypes.Error(before) == rpctypes.ErrCompacted //nolint:errorlint // etcd's errors are values
	})
}

func TestRewritesNeverMeetTheQuota(t *testing.T) {
	t.Parallel()
	dir := shortDir(t)
	server := rig.Serve(t, dir, smallQuota)
	widgets := server.InstallWidgets(t)
	widget, err := widgets.Create(t.Context(), rig.Widget("w"), metav1.CreateOptions{})
	require.NoError(t, err)
	etcd := ownEtcd(t, dir)
	w, err := widgets.Watch(t.Context(), metav1.ListOptions{ResourceVersion: widget.GetResourceVersion()})
	require.NoError(t, err)
	defer w.Stop()
	for i := range 2 * quotaWrites {
		// The bulk goes straight to etcd, because large objects are slow under the race detector.
		_, err = etcd.Put(t.Context(), "filler", strings.Repeat("x", bulkSize))
		require.NoError(t, err, "rewrite %d", i)
		time.Sleep(40 * time.Millisecond) // etcd's sizes change only with a commit, which is every 100 ms.
		fixture.Eventually(t, "the keeper keeps up", func() bool {
			status, err := etcd.Status(t.Context(), etcd.Endpoints()[0])
			require.NoError(t, err)
			return status.DbSizeInUse < quotaWrites*bulkSize*5/8
		})
		widget.SetLabels(map[string]string{"version": fmt.Sprint(i)})
		widget, err = widgets.Update(t.Context(), widget, metav1.UpdateOptions{})
		require.NoError(t, err, "rewrite %d", i)
		fixture.Expect(t, w, "MODIFIED default/w")
	}
	requireAnnounced(t, etcd)
	_, metrics := get(t, server.Config, "/metrics")
	require.Empty(t, regexp.MustCompile(`(?m)^freshet_cache_rebuilds_total.* [1-9].*`).FindString(metrics))
	require.NotContains(t, server.Stderr.String(), defragmented, "compactions in good time are enough")
}

func TestAnAlarmIsClearedAtTheNextStart(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		flags            []string
		defragmentations int
	}{
		"by a compaction":   {[]string{smallQuota}, 1},
		"by a larger quota": {[]string{"--etcd-quota=64Mi", "--etcd-compaction-interval=0"}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			dir := shortDir(t)
			server := rig.Serve(t, dir, smallQuota, "--etcd-compaction-interval=0")
			rig.Create(t, server.InstallWidgets(t), "kept")
			etcd := ownEtcd(t, dir)
			// A defragmentation can win a little room, which is then filled too.
			// The pause before the next one grows with the machine's load, so each has its own deadline.
			for rounds := 1; !strings.Contains(server.Stderr.String(), isFull); rounds++ {
				require.Less(t, rounds, 10, "the store never got full")
				before := strings.Count(server.Stderr.String(), defragmented)
				require.NoError(t, server.Await(func() bool {
					fill(t, etcd)
					return strings.Count(server.Stderr.String(), defragmented) > before || strings.Contains(server.Stderr.String(), isFull)
				}))
			}
			require.Contains(t, server.Stderr.String(), "--etcd-compaction-interval=0 keeps all history")
			_, err := etcd.KV.Get(t.Context(), "any", clientv3.WithRev(1))
			require.NoError(t, err, "the history is whole")
			stop(t, server)

			server = rig.Serve(t, dir, test.flags...)
			code, _ := get(t, server.Config, "/readyz")
			require.Equal(t, http.StatusOK, code)
			widgets := server.Widgets(t)
			rig.Create(t, widgets, "new")
			require.Equal(t, []string{"kept", "new"}, names(t, widgets))
			require.Equal(t, test.defragmentations, strings.Count(server.Stderr.String(), defragmented))
			if test.defragmentations > 0 {
				requireAnnounced(t, ownEtcd(t, dir))
			}
		})
	}
}

// crowd creates widgets until the server says that it is full.
func crowd(t *testing.T, server *rig.Server, widgets dynamic.ResourceInterface) {
	for i := 0; !strings.Contains(server.Stderr.String(), isFull); i++ {
		require.Less(t, i, 10*quotaWrites, "the store never got full")
		_, err := widgets.Create(t.Context(), bulky(fmt.Sprint("w", i)), metav1.CreateOptions{})
		if err != nil {
			require.ErrorContains(t, err, "database space exceeded")
		}
	}
}

func TestAFullStoreSaysSoUntilItsOwnerDeletes(t *testing.T) {
	t.Parallel()
	dir := shortDir(t)
	server := rig.Serve(t, dir, smallQuota)
	widgets := server.InstallWidgets(t)
	etcd := ownEtcd(t, dir)
	for i := range quotaWrites * 3 / 4 {
		_, err := etcd.Put(t.Context(), fmt.Sprint("ballast", i), strings.Repeat("x", bulkSize))
		require.NoError(t, err)
	}
	crowd(t, server, widgets)
	awaitReadyz(t, server, http.StatusInternalServerError)
	stop(t, server)
	require.Equal(t, 1, strings.Count(server.Stderr.String(), isFull))

	server = rig.Serve(t, dir, smallQuota)
	widgets = server.Widgets(t)
	awaitLog(t, server, isFull)
	code, why := get(t, server.Config, "/readyz/etcd-space")
	require.Equal(t, http.StatusInternalServerError, code)
	require.Contains(t, why, "the quota of 16 MiB is used up: delete objects, or raise --etcd-quota")
	code, _ = get(t, server.Config, "/livez")
	require.Equal(t, http.StatusOK, code)
	stored := names(t, widgets)
	require.NotEmpty(t, stored)
	require.Equal(t, 1, strings.Count(server.Stderr.String(), defragmented), "without a deletion, another would free nothing")

	for _, name := range stored {
		require.NoError(t, widgets.Delete(t.Context(), name, metav1.DeleteOptions{}))
	}
	awaitReadyz(t, server, http.StatusOK)
	// Deletions grow the file too, so the first write may meet the quota once more.
	fixture.Eventually(t, "a write is taken", func() bool {
		_, err := widgets.Create(t.Context(), rig.Widget("x"), metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			require.ErrorContains(t, err, "database space exceeded")
			return false
		}
		return true
	})
	require.Equal(t, []string{"x"}, names(t, widgets))
	require.Less(t, strings.Count(server.Stderr.String(), defragmented), len(stored), "deletions share defragmentations")
}
