package serve_test

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/apis/example"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

const (
	getClients = 64
	roundTrip  = 2 * time.Millisecond
)

// getter reads the pod "ns/a" consistently, and counts the gets that reach the source.
type getter struct {
	w          *world
	fromSource atomic.Int64
}

func (w *world) startGetter() *getter {
	w.config.ConsistentGets = true
	w.put("", "ns/a")
	w.start()
	w.fail(func(f *faults) { f.revision = roundTrip })
	return &getter{w: w}
}

// expect fails unless a get shows a write, or a later one.
func (g *getter) expect(written string) {
	out := &example.Pod{}
	err := g.w.Get(g.w.t.Context(), "/pods/ns/a", apistorage.GetOptions{}, out, func() error {
		g.fromSource.Add(1)
		time.Sleep(roundTrip)
		out.ResourceVersion = written
		return nil
	})
	if assert.NoError(g.w.t, err) {
		assert.GreaterOrEqual(g.w.t, fixture.Revision(g.w.t, out.ResourceVersion), fixture.Revision(g.w.t, written))
	}
}

func (g *getter) crowd(written string) {
	var clients sync.WaitGroup
	for range getClients {
		clients.Go(func() { g.expect(written) })
	}
	clients.Wait()
}

func TestALoneConsistentGetGoesToTheSource(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		g := w.startGetter()
		before := w.counted()
		for range 10 {
			g.expect("2")
		}
		require.EqualValues(t, 10, g.fromSource.Load())
		require.Equal(t, before, w.counted())
	})
}

func TestACrowdOfGetsSharesRevisionReads(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		g := w.startGetter()
		before := w.counted().revisions
		g.crowd("2")
		calls := int(g.fromSource.Load()) + w.counted().revisions - before
		require.LessOrEqual(t, calls, getClients/8)
	})
}

func TestEachGetOfACrowdSeesEveryEarlierWrite(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		g := w.startGetter()
		var clients sync.WaitGroup
		// Each write comes while an earlier revision read is under way, and reaches the cache late.
		for i := range getClients {
			w.fail(func(f *faults) { f.held = true })
			written := w.put("", "ns/a")
			clients.Go(func() { g.expect(written) })
			pass(roundTrip / 4)
			if i%16 == 15 {
				pass(2 * roundTrip)
				w.fail(func(f *faults) { f.held = false })
				pass(roundTrip / 4)
			}
		}
		clients.Wait()
		require.Less(t, g.fromSource.Load(), int64(getClients/2), "most must come from the cache")
	})
}

func TestGetsThatTheCacheCannotAnswerGoToTheSource(t *testing.T) {
	for name, fault := range map[string]func(*faults){
		"the feed lags":           func(f *faults) { f.held = true },
		"revision reads are slow": func(f *faults) { f.revision = time.Second },
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, w *world) {
				const rounds = 10
				g := w.startGetter()
				w.fail(fault)
				written := w.put("", "ns/a")
				for range rounds {
					g.crowd(written)
				}
				require.EqualValues(t, rounds*getClients, g.fromSource.Load())
			})
		})
	}
}
