package simulation

// This file has the steps that a seed chooses from.

import (
	"maps"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

type step = func(*simulation)

var clientSteps = []step{
	(*simulation).openWatch, (*simulation).openWatch, (*simulation).openWatch, (*simulation).stallWatch,
	(*simulation).list, (*simulation).list, (*simulation).nextPage, (*simulation).hangUp,
}

// chooseSteps leaves most kinds of fault out of a history. Each kind excuses some
// errors, so a history that had all of them would let a needless error pass.
func (s *simulation) chooseSteps() []step {
	chosen := slices.Concat(clientSteps, slices.Repeat([]step{(*simulation).write}, 4), []step{
		(*simulation).wait, (*simulation).wait, (*simulation).calm, (*simulation).pauseWriter,
	})
	for _, fault := range []step{
		(*simulation).burst, (*simulation).holdReads, (*simulation).holdFeeds, (*simulation).slowDown,
		(*simulation).cut, (*simulation).outage, (*simulation).compact, (*simulation).restore,
		(*simulation).spoil, (*simulation).requestIndex, (*simulation).squeeze,
		(*simulation).dropProgress, (*simulation).switchCapability, (*simulation).refuseReplays,
	} {
		if s.random.IntN(3) == 0 {
			chosen = append(chosen, fault)
		}
	}
	return chosen
}

// commit makes one revision, which changes up to so many pods.
func (s *simulation) commit(pods int) (written []object) {
	s.source.change(func() {
		next, revision := s.timeline()[s.head()], s.head()+1
		keys := s.random.Perm(marker)[:pods]
		if s.needsMarker {
			keys, s.needsMarker = append(keys, marker), false
		}
		for _, i := range keys {
			s.serial++
			deletes := s.random.IntN(4) == 0
			o := object{id: ids[i], revision: revision, serial: s.serial, app: pick(s.random, "", "1", "2"), tier: pick(s.random, "", "front")}
			if deletes && next[i].exists() && i != marker {
				next[i], o.serial = object{}, 0
			} else {
				next[i] = o
			}
			written = append(written, o)
		}
		s.timeline()[revision] = next
	})
	return written
}

// write may change no pod, as a write to another resource does. In the log, #0 is a deletion.
func (s *simulation) write() { s.logf("write %v", s.commit(pick(s.random, 0, 1, 1, 1, 2, 4))) }

// burst writes more than fits in a watch's channel, or in one read of the log.
func (s *simulation) burst() {
	for range pick(s.random, 10, 35, 70) {
		s.commit(1)
		synctest.Wait()
	}
	s.logf("burst of writes")
}

func (s *simulation) wait() {
	pause := pick(s.random, 10*time.Millisecond, 200*time.Millisecond, time.Second, 4*time.Second, 12*time.Second)
	if s.random.IntN(6) == 0 {
		pause = pick(s.random, 61*time.Second, 61*time.Second, 80*time.Second, 5*time.Minute)
	}
	s.logf("wait %v", pause)
	s.pass(pause)
}

// pass stops short of the cache's ticks, which are on whole seconds. So a step never races with those.
func (s *simulation) pass(d time.Duration) {
	// A timer orders nothing. The lock puts all that the simulation has read before what a timer sets off.
	s.source.mu.Lock()
	s.source.unlocked(func() { time.Sleep(d + time.Microsecond) })
	s.source.mu.Unlock()
	synctest.Wait()
}

// toggle switches a fault on or off.
func (s *simulation) toggle(name string, fault *bool) {
	s.source.change(func() {
		*fault = !*fault
		s.source.lastTrouble = time.Now()
	})
	s.logf("%s: %t", name, *fault)
}

func (s *simulation) holdReads() { s.toggle("the source holds fills", &s.source.faults.holdsReads) }
func (s *simulation) holdFeeds() { s.toggle("the source holds feeds", &s.source.faults.holdsFeeds) }

func (s *simulation) dropProgress() {
	s.toggle("the source drops progress requests", &s.source.faults.dropsProgress)
}

func (s *simulation) refuseReplays() {
	s.toggle("the source refuses replays", &s.source.faults.refusesReplays)
}

func (s *simulation) spoil() {
	i := s.random.IntN(3) * 2
	s.everBad = true
	s.toggle(ids[i]+" cannot be decoded", &s.source.faults.undecodable[i])
}

// slowDown uses odd times, so that a call does not end at the instant of a timer.
func (s *simulation) slowDown() {
	f := &s.source.faults
	s.source.change(func() {
		f.latency = pick(s.random, 0, 3100*time.Microsecond, 313*time.Millisecond, 1709*time.Millisecond)
		f.closing = pick(s.random, 0, 1303*time.Millisecond)
	})
	s.logf("calls take %v, and closing a feed %v", f.latency, f.closing)
}

func (s *simulation) cut() {
	s.source.change(func() { s.source.cuts++ })
	s.logf("the feeds are cut")
}

func (s *simulation) outage() {
	source := s.source
	source.change(func() {
		source.faults.down = !source.faults.down
		source.cuts++
		source.outages++
		source.lastTrouble = time.Now()
	})
	s.logf("the source is down: %t", source.faults.down)
}

func (s *simulation) compact() {
	source := s.source
	source.change(func() {
		source.compacted = max(source.compacted, s.head()-s.random.Int64N(4))
		if source.faults.holdsFeeds && s.server.Cache().Current().Revision < source.compacted {
			source.rebuildCauses++
		}
	})
	s.mostCompacted = max(s.mostCompacted, source.compacted)
	s.logf("compact at %d", source.compacted)
}

// restore may stay down while the new timeline passes the lost one.
func (s *simulation) restore() {
	source := s.source
	backup := max(1, s.head()-1-s.random.Int64N(5))
	restored := maps.Clone(s.timeline())
	maps.DeleteFunc(restored, func(revision int64, _ state) bool { return revision > backup })
	s.unnoticed = append(s.unnoticed, restore{lost: len(s.timelines) - 1, epoch: source.epoch})
	s.timelines, s.needsMarker = append(s.timelines, restored), true
	source.change(func() {
		source.timeline, source.compacted = restored, min(source.compacted, backup)
		source.faults.down = s.random.IntN(3) == 0
		source.cuts++
		source.outages++
		source.rebuildCauses++
		source.lastTrouble = time.Now()
	})
	for _, w := range slices.Concat(s.watches[:]...) {
		w.metRestore = true
		if start := w.earliestStart(); start > s.server.Cache().Current().Revision {
			w.aheadAt = start
		}
	}
	s.logf("restore to %d; the source is down: %t", backup, source.faults.down)
}

// requestIndex stands for a list that has passed over many objects, which so few could never cause.
func (s *simulation) requestIndex() {
	wanted := pick(s.random, index.Attribute{Name: "app", Label: true}, index.Attribute{Name: "spec.nodeName"})
	if !s.server.Cache().Current().Filled() || s.source.waiting > 0 {
		return
	}
	s.buildTime = pick(s.random, 0, 107*time.Millisecond, 2903*time.Millisecond)
	s.logf("request the index %v, whose build takes %v", wanted, s.buildTime)
	s.server.Cache().RequestIndexes(&index.Query{Wanted: []index.Attribute{wanted}, Passed: 1000})
}

// buildIndex takes its time, so that other steps come between a build's start and its end.
func (s *simulation) buildIndex(of *index.State, attribute index.Attribute, now time.Time) *index.Index {
	s.source.mu.Lock()
	defer s.source.mu.Unlock()
	s.source.delay(func() { time.Sleep(s.buildTime) })
	return index.Build(of, attribute, now)
}

// squeeze has another cache take all that it can of the memory bound, or give it back.
func (s *simulation) squeeze() {
	bytes := pick[int64](s.random, 0, 1000*memoryLimit)
	for !s.rival.Resize(bytes) {
		bytes -= 1 + bytes/64
	}
	s.logf("another cache holds %d bytes", bytes)
}

func (s *simulation) switchCapability() {
	next := feature.Status{State: feature.Supported}
	if s.supported() {
		next = feature.Status{State: feature.Unsupported, Reason: "it is too old"}
		s.everRefusedAll = true
	}
	s.features.SetRequestWatchProgress(next)
	s.source.change(func() { s.source.lastTrouble = time.Now() })
	s.logf("progress requests are %v", next.State)
}

func (s *simulation) supported() bool {
	return s.server.Cache().Capability().State == feature.Supported
}

// calm ends all faults, and leaves the cache time to recover. Then nothing has an excuse.
func (s *simulation) calm() {
	s.logf("all faults end")
	s.source.change(func() {
		if s.source.faults != (faults{}) {
			s.source.faults, s.source.lastTrouble = faults{}, time.Now()
		}
	})
	for _, w := range slices.Concat(s.watches[:]...) {
		w.stalled = false
	}
	for range 3 {
		s.pass(5 * time.Second)
		s.collect()
	}
	s.unnoticed = nil
	s.source.change(func() { s.source.servedBad = [len(ids)]bool{} })
	if excuse := s.excuse(time.Now()); excuse != "" {
		s.failf("15 s after the last fault, %s", excuse)
	}
	for _, w := range slices.Concat(s.watches[:]...) {
		if hidden := w.aheadAt > 0 && w.aheadAt <= s.head(); w.showedLost && !w.ended && !hidden {
			s.failf("%v has shown what a restore lost, and was not ended", w)
		}
	}
}

// pauseWriter stops the writer in the middle of a revision, and lets clients act meanwhile.
// No time passes, because synctest cannot wait for a task that wants the writer's lock.
func (s *simulation) pauseWriter() {
	s.gate.arm(s.random.IntN(3))
	defer s.gate.open()
	switch f := s.source.faults; {
	case f.holdsReads:
		s.holdReads()
	case f.holdsFeeds:
		s.holdFeeds()
	default:
		s.logf("write %v", s.commit(3))
	}
	synctest.Wait()
	if !s.gate.holds() {
		return
	}
	s.seen["paused writer"]++
	s.logf("the writer pauses")
	for range 1 + s.random.IntN(3) {
		pick(s.random, clientSteps...)(s)
		s.collect()
	}
	s.logf("the writer goes on")
}

// attrs is the cache's attr function, which the writer calls for each new object.
func (s *simulation) attrs(obj runtime.Object) (labels.Set, fields.Set, error) {
	s.source.mu.Lock()
	inSnapshot := s.source.reading > 0
	s.source.mu.Unlock()
	if !inSnapshot {
		s.gate.pass()
	}
	return fixture.Attrs(obj)
}

// gate holds one caller, after it has let some pass. The zero value is open.
type gate struct {
	mu sync.Mutex
	// opened is nil unless the gate is armed.
	opened chan struct{}
	free   int
}

func (g *gate) arm(free int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.opened, g.free = make(chan struct{}), free
}

func (g *gate) pass() {
	g.mu.Lock()
	g.free--
	opened, held := g.opened, g.opened != nil && g.free == -1
	g.mu.Unlock()
	if held {
		<-opened
	}
}

func (g *gate) holds() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.opened != nil && g.free < 0
}

func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.opened != nil {
		close(g.opened)
		g.opened = nil
	}
}
