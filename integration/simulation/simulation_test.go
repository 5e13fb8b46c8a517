// The cache's pauses have jitter from math/rand, which must follow the seed too.
//go:debug randseednop=0

package simulation

import (
	"context"
	"flag"
	"fmt"
	"maps"
	globalrand "math/rand"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/kube"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/object/memory"
	"github.com/freshet-io/freshet/internal/serve"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the seed of the first history")
	histories = flag.Uint64("histories", usualHistories(), "how many histories to run")
)

func usualHistories() uint64 {
	if fixture.RaceDetector() {
		return 200
	}
	return 2000
}

const stepsPerHistory = 50

func TestMain(m *testing.M) { fixture.Main(m) }

func TestSimulation(t *testing.T) {
	// On one core, goroutines that are ready together run in the same order each time.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	seen := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*histories; seed++ {
		synctest.Test(t, func(t *testing.T) { simulate(t, seed, seen) })
	}
	for _, outcome := range slices.Sorted(maps.Keys(seen)) {
		t.Logf("%9d %s", seen[outcome], outcome)
	}
	// A simulation that excuses everything, or never gets anywhere, would pass too.
	if *histories >= 200 {
		for _, outcome := range []string{
			"event", "bookmark", "end of initial events", "list", "later page", "list by an index", "catch-up", "rebuild",
			"paused writer", "watch ended with 410", "watch ended with 500", "list failed with 429", "check without an excuse",
		} {
			require.Positive(t, seen[outcome], outcome)
		}
	}
}

// simulation is one history. Its own goroutine makes the steps, and reads the clients' answers.
type simulation struct {
	t    *testing.T
	seed uint64
	// random is new for each step, so that what happens in one step does not change the choices of the next.
	random *rand.Rand
	// log has the steps so far, and seen counts the outcomes of all histories.
	log  []string
	seen map[string]int

	source   *source
	features feature.Checker
	server   *serve.Server
	gate     gate
	// buildTime is that of the last index that was requested.
	buildTime time.Duration
	// rival is another cache's history, which takes from the same memory bound.
	rival *memory.History

	// timelines ends with the source's.
	timelines []timeline
	serial    int
	// needsMarker says that nothing has been written since a restore.
	needsMarker bool
	// unnoticed has the restores that the cache may not know of yet, oldest first.
	unnoticed []restore
	// These record what can excuse an error, however long ago it was.
	mostCompacted  int64
	everBad        bool
	everRefusedAll bool

	watches [5][]*watchClient
	lists   [3]*listClient
}

// restore is the loss of a timeline.
type restore struct {
	lost int
	// epoch is the one that may hold lost objects.
	epoch context.Context
}

const memoryLimit = 64 << 10

func simulate(t *testing.T, seed uint64, seen map[string]int) {
	globalrand.Seed(int64(seed)) //nolint:staticcheck // Nothing else reaches apimachinery's jitter.
	s := &simulation{t: t, seed: seed, random: rand.New(rand.NewPCG(seed, 0)), seen: seen, source: newSource()}
	s.timelines = []timeline{s.source.timeline}
	kinds := s.chooseSteps()
	s.start()
	defer s.stop()
	for i := range uint64(stepsPerHistory) {
		s.random = rand.New(rand.NewPCG(seed, i+1))
		pick(s.random, kinds...)(s)
		s.check()
	}
	s.calm()
	s.check()
	s.countMetrics()
}

// start chooses the settings, and what the source holds before the cache is there.
func (s *simulation) start() {
	config := serve.Config{New: fixture.NewPod, PlainEvents: s.random.IntN(8) == 0, Cache: cache.Config{
		Source: s.source, Features: &s.features, ResourcePrefix: prefix, GetAttrs: s.attrs, Gates: kube.ReadGates(),
		Metrics:        monitor.Open(fixture.Pods),
		BuildIndex:     s.buildIndex,
		HistoryWindow:  pick(s.random, 0, 0, 5*time.Second),
		HistoryEvents:  pick(s.random, 0, 0, 0, 1, 5),
		Indexes:        pick(s.random, nil, nil, []string{"l:app"}, []string{"f:spec.nodeName"}),
		DecodedObjects: s.random.IntN(8) == 0,
		Memory:         memory.New(memoryLimit * pick[int64](s.random, 1, 1000)),
	}}
	s.rival = config.Cache.Memory.History(1<<40, 0)
	s.source.batches = s.random.IntN(2) == 0
	s.source.faults.holdsReads = s.random.IntN(3) == 0
	s.logf("history of %v and %d events, indexes %v, batches %t, the fill held %t",
		config.Cache.HistoryWindow, config.Cache.HistoryEvents, config.Cache.Indexes, s.source.batches, s.source.faults.holdsReads)
	s.features.SetRequestWatchProgress(feature.Status{State: feature.Supported})
	for range s.random.IntN(6) {
		s.write()
	}
	s.server = serve.New(config)
	synctest.Wait()
}

func (s *simulation) stop() {
	s.gate.open()
	s.source.change(func() { s.source.faults = faults{} })
	for slot := range s.watches {
		s.closeWatches(slot)
	}
	for _, list := range s.lists {
		if list != nil {
			list.cancel()
		}
	}
	s.server.Close()
}

func (s *simulation) countMetrics() {
	s.seen["rebuild"] += s.server.Cache().Current().Epoch()
	s.seen["catch-up"] += s.source.replays
	for _, index := range s.server.Cache().Current().State.Indexes() {
		s.seen["list by an index"] += int(index.Uses())
	}
}

func (s *simulation) logf(format string, args ...any) {
	clock := time.Now().UTC().Format("04:05.000")
	s.log = append(s.log, fmt.Sprintf("%s  rev %-3d  ", clock, s.head())+fmt.Sprintf(format, args...))
}

func (s *simulation) failf(format string, args ...any) {
	s.t.Helper()
	s.t.Fatalf("%s\n\nafter these steps:\n%s\n\nTo repeat them: go test ./simulation -seed %d -histories 1",
		fmt.Sprintf(format, args...), strings.Join(s.log, "\n"), s.seed)
}

func (s *simulation) timeline() timeline { return s.timelines[len(s.timelines)-1] }

func (s *simulation) head() int64 { return s.timeline().head() }
