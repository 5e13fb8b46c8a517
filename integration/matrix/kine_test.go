//go:build kine

package matrix

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/conformance"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
)

func TestKineGetsTheServersVerdictFromTheProbe(t *testing.T) {
	found := requireSameVerdict(t, rig.Kine(t), true)
	require.Empty(t, found.Error)
}

func TestKineConformance(t *testing.T) {
	// By default kine compacts by itself, and ignores a request to.
	kine := func(t testing.TB, _ time.Duration) string {
		return rig.Kine(t, "--compact-interval=0", "--compact-min-retain=0")
	}
	require.Equal(t, 51, kube137.Conformance.Run(t, conformance.Cached, "", kine))
}

func TestKineUnderAServer(t *testing.T) {
	t.Parallel()
	kine := rig.Kine(t)
	dir := t.TempDir()
	server := rig.Serve(t, dir, "--etcd-servers", kine)
	widgets := server.InstallWidgets(t)
	rig.Create(t, widgets, "a")
	before, err := widgets.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	rig.Create(t, widgets, "b")
	require.NoError(t, widgets.Delete(t.Context(), "a", metav1.DeleteOptions{}))

	server.Kill()
	widgets = rig.Serve(t, dir, "--etcd-servers", kine).Widgets(t)
	resumed, err := widgets.Watch(t.Context(), metav1.ListOptions{ResourceVersion: before.GetResourceVersion()})
	require.NoError(t, err)
	defer resumed.Stop()
	fixture.Expect(t, resumed, "ADDED default/b", "DELETED default/a")
	all, err := widgets.Watch(t.Context(), metav1.ListOptions{
		SendInitialEvents: new(true), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan, AllowWatchBookmarks: true,
	})
	require.NoError(t, err)
	defer all.Stop()
	fixture.Expect(t, all, "ADDED default/b", "END")
}

func TestKineOnPostgreSQLLosesNoWriteToAFill(t *testing.T) {
	t.Parallel()
	database := rig.StartPostgres(t)
	kine := rig.Kine(t, "--endpoint="+database.URL)
	// The row of ns/slow takes its revision, and then waits for a row in gate.
	database.Run(t, `
		CREATE TABLE gate (step int);
		CREATE SEQUENCE waiting;
		CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			PERFORM nextval('waiting');
			WHILE NOT EXISTS (SELECT FROM gate) LOOP PERFORM pg_sleep(0.02); END LOOP;
			RETURN NULL;
		END $$;
		CREATE TRIGGER hold AFTER INSERT ON kine FOR EACH ROW WHEN (NEW.name = '/registry/pods/ns/slow') EXECUTE FUNCTION hold();`)
	writer := fixture.Store(t, fixture.Config(kine))
	slow := make(chan error, 1)
	go func() { slow <- writer.Create(t.Context(), "/pods/ns/slow", fixture.Pod("ns/slow", ""), nil, 0) }()
	fixture.Eventually(t, "the slow write has its revision", func() bool { return database.Run(t, "SELECT is_called FROM waiting") == "t" })
	fixture.Put(t, writer, "ns/quick", "")

	in := open(t, kine)
	require.Equal(t, []string{"ns/quick"}, fixture.IDs(fixture.List(t, in, fixture.At("0", ""))))
	database.Run(t, "INSERT INTO gate VALUES (1)")
	require.NoError(t, <-slow)
	fixture.Eventually(t, "the cache is rebuilt", func() bool {
		return in.metric("freshet_cache_rebuilds_total", "cause=mismatch") == 1 && in.ReadinessCheck() == nil
	})
	require.Equal(t, []string{"ns/quick", "ns/slow"}, fixture.IDs(fixture.List(t, in, fixture.At("0", ""))))
}
