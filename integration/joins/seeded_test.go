package joins

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 20, "how many seeds to run")
)

const steps = 60

var (
	tenants = []string{"red", "blue"}
	readers = []reader{{admin, apps}, {"red", apps}, {"blue", apps}, {admin, sandboxes}, {"red", sandboxes}}
)

// trial changes the sources and the replicas, while clients read and watch.
type trial struct {
	*service
	dice
	// restarts is odd while a replica is being restarted.
	restarts atomic.Int64
	// read has the last version of each app that a write has read.
	read map[string]*object
}

type dice struct{ *rand.Rand }

func (d dice) pick(options ...string) string { return options[d.IntN(len(options))] }

func (d dice) numbered(prefix string) string { return fmt.Sprint(prefix, d.IntN(3)) }

func (d dice) pause(most time.Duration) { time.Sleep(time.Duration(d.Int64N(int64(most)))) }

func TestEveryAnswerIsWhatTheHostHadAtItsRevision(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			if seed%4 == 0 {
				runTrial(startFreshetHost(t), seed)
			} else {
				runTrial(startStockHost(t), seed)
			}
		})
	}
}

func runTrial(h *host, seed uint64) {
	tr := &trial{service: newService(h), dice: dice{rand.New(rand.NewPCG(seed, 0))}, read: map[string]*object{}}
	tr.put(binding, "b", "user=red,team=x")
	for range 15 {
		tr.changeSource()
	}
	tr.startAll()

	ctx, stop := context.WithCancel(h.t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	var followers []*follower
	for i, r := range readers {
		f := &follower{client: tr.newClient(r, seed, i)}
		followers = append(followers, f)
		running.Go(func() { f.run(ctx) })
		asker := tr.newClient(r, seed, len(readers)+i)
		running.Go(func() {
			for ctx.Err() == nil && !h.t.Failed() {
				asker.ask(ctx)
				asker.pause(time.Second)
			}
		})
	}
	for step := 0; step < steps && !h.t.Failed(); step++ {
		tr.step(ctx)
	}
	for _, f := range followers {
		want := tr.past().shows(f.reader, tr.latest.Load())
		fixture.Eventually(h.t, fmt.Sprint(f.reader, " has ", want), func() bool { return h.t.Failed() || maps.Equal(want, f.picture()) })
	}
}

func (tr *trial) step(ctx context.Context) {
	switch roll := tr.IntN(100); {
	case roll < 50:
		tr.changeSource()
	case roll < 58:
		tr.touch()
	case roll < 68:
		tr.newClient(readers[tr.IntN(3)], tr.Uint64(), 0).ask(ctx)
	case roll < 78:
		tr.update(ctx)
	case roll < 87:
		tr.replicas[tr.IntN(2)].delay(kinds[tr.IntN(len(kinds))], time.Duration(max(0, tr.IntN(700)-200))*time.Millisecond)
	case roll < 90:
		tr.restart(tr.IntN(2))
	default:
		tr.pause(1500 * time.Millisecond)
	}
}

func (tr *trial) changeSource() {
	team, uses, value := "team="+tr.pick("x", "x", "y"), ",uses="+tr.pick("s0", "s0", "s1"), fmt.Sprint("value=", tr.IntN(4))
	switch roll := tr.IntN(100); {
	case roll < 20:
		tr.put(widget, tr.numbered(gadgets.Prefix), team+uses)
	case roll < 40:
		tr.put(setting, tr.pick("s0", "s1"), value)
	case roll < 55:
		tr.put(part, tr.numbered("p"), value+",of="+tr.numbered(gadgets.Prefix))
	case roll < 67:
		tr.put(inventory, tr.numbered("i"), team+uses+",has="+tr.pick("", "0", "01", "12", "012"))
	case roll < 75:
		tr.put(binding, tr.numbered("b"), team+",user="+tr.pick(tenants...))
	default:
		k := kinds[tr.IntN(len(kinds))]
		if existing := tr.past().objects(k, tr.latest.Load()); len(existing) > 0 {
			tr.remove(k, existing[tr.IntN(len(existing))].name)
		}
	}
}

func (tr *trial) restart(i int) {
	tr.restarts.Add(1)
	defer tr.restarts.Add(1)
	tr.stop(i)
	if tr.IntN(2) == 0 {
		tr.changeSource()
	}
	tr.start(i)
}

// update writes an app from a version that was read now or earlier, through any replica.
func (tr *trial) update(ctx context.Context) {
	t, name, r := tr.t, tr.numbered(""), reader{admin, apps}
	client, sourceVersion := tr.via(inTurn, r), tr.past().versionOf(widget, gadgets.Prefix+name)
	if sourceVersion == 0 {
		return
	}
	if tr.read[name] == nil || tr.IntN(2) == 0 {
		var err error
		tr.read[name], err = client.Get(ctx, name, metav1.GetOptions{})
		require.NoError(t, err)
		require.GreaterOrEqual(t, revisionOf(t, tr.read[name]), sourceVersion)
	}
	next := tr.read[name].DeepCopy()
	withN := next.GetLabels()
	withN["n"] = fmt.Sprint(tr.Uint32())
	next.SetLabels(withN)
	var options metav1.UpdateOptions
	if tr.IntN(4) == 0 {
		options.DryRun = []string{metav1.DryRunAll}
	}

	var written *object
	var err error
	tr.record(widget, gadgets.Prefix+name, func() { written, err = client.Update(ctx, next, options) })
	if revisionOf(t, next) < sourceVersion {
		require.True(t, apierrors.IsConflict(err), "version %s has not seen %d: %v", next.GetResourceVersion(), sourceVersion, err)
		return
	}
	require.NoError(t, err)
	if slices.Contains(options.DryRun, metav1.DryRunAll) {
		require.Equal(t, next.GetResourceVersion(), written.GetResourceVersion())
		return
	}
	require.Equal(t, tr.latest.Load(), revisionOf(t, written))
	require.Equal(t, tr.past().shows(r, tr.latest.Load())[name], describe(written))
}
