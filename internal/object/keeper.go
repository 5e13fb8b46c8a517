package object

// This file decides which decoded copies are kept after their readers have dropped them.
//
// A process is sized for its peak memory, so a read normally keeps nothing. There are two exceptions:
//
//   - A list that is repeated keeps its objects, within the bytes of that one list.
//     They have been in memory together already, so they raise no peak.
//   - An object is kept once it is hot: it has been unpacked so often that its CPU costs more than its memory.

import (
	"sync"
	"time"

	"github.com/freshet-io/freshet/internal/object/memory"
)

const (
	// KeptLifetime is how long a copy is kept after a read, and how soon a read counts as a repeat.
	KeptLifetime   = 10 * time.Second
	lifetime       = seconds(KeptLifetime / time.Second)
	sweepKeptEvery = 4 * time.Second

	// Each unpacking adds heatPerUnpacking to a value's heat, and each second subtracts one. So heat grows if a value is
	// unpacked more than once in four seconds. At cloud prices, with 4 GB to a core, that is about where unpacking costs
	// more than the object's memory.
	heatPerUnpacking seconds = 4
	// hot is more heat than a controller's start causes, which reads each object a few times.
	hot = 12 * heatPerUnpacking
)

// seconds is a time on a keeper's clock, or a duration.
type seconds = uint32

// keeper holds the kept copies of one pool. It is safe for concurrent use.
//
// Invariant: a packed value has a kept copy exactly if it is in one of the two
// sets. The memory of each such copy has been taken from the memory bound.
type keeper struct {
	memory  *memory.Bound
	created time.Time

	mu sync.Mutex
	// The two reasons to keep a copy have a set each, so that hot objects take no room from a list.
	listed, hot valueSet
	// sweeping is true while the sweep timer is set. The timer is set whenever a copy is kept.
	sweeping bool
	// largest is the largest read within the lifetime.
	largest struct {
		bytes int64
		at    seconds
	}
}

// valueSet is a set of values, with the total size of their decoded copies.
type valueSet struct {
	values map[*Value]struct{}
	bytes  int64
}

func (s *valueSet) add(v *Value) {
	if s.values == nil {
		s.values = map[*Value]struct{}{}
	}
	s.values[v] = struct{}{}
	s.bytes += int64(v.heap)
}

func (s *valueSet) remove(v *Value) {
	if _, has := s.values[v]; !has {
		return
	}
	s.bytes -= int64(v.heap)
	delete(s.values, v)
	if len(s.values) == 0 {
		s.values = nil // A map never shrinks.
	}
}

// now starts above the lifetime, so that a zero readAt counts as long ago.
func (k *keeper) now() seconds { return 2*lifetime + seconds(time.Since(k.created)/time.Second) }

// since returns now minus then. It returns zero if a concurrent reader has stored a later time.
func since(then, now seconds) seconds { return now - min(then, now) }

// makeRoom is called before a read unpacks the missing bytes. If they are at least half of the kept list, the reader has
// moved on to another list, so the kept list is dropped.
func (k *keeper) makeRoom(missing int64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if missing < k.listed.bytes/2 {
		return
	}
	for v := range k.listed.values {
		k.drop(v)
	}
}

// offer is called after a read, with the values that had no kept copy, and decides which to keep. bytes is the size of the
// whole read.
func (k *keeper) offer(values []wanted, bytes int64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := k.now()
	if since(k.largest.at, now) > lifetime {
		k.largest.bytes = 0
	}
	// An earlier read must have been as large, or one list after many gets would count as repeated.
	budget := min(bytes, k.largest.bytes)
	if bytes >= k.largest.bytes {
		k.largest.bytes, k.largest.at = bytes, now
	}

	for _, w := range values {
		v := w.value
		pause := w.countRead(now)
		switch {
		case v.heat >= hot:
			k.keep(w, &k.hot)
		case pause <= lifetime && k.listed.bytes+int64(v.heap) <= budget:
			k.keep(w, &k.listed)
		}
	}
}

// touchResynced renews a kept copy only for a resync that is frequent enough to make a value hot.
func (k *keeper) touchResynced(v *Value) {
	if now := k.now(); since(v.readAt.Load(), now) < heatPerUnpacking {
		v.touch(now)
	}
}

// offerResynced counts a resync at most once a second, because every handler gets the same resync.
func (k *keeper) offerResynced(w wanted) {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := k.now()
	if w.value.readAt.Load() == now {
		return
	}
	w.countRead(now)
	if w.value.heat >= hot {
		k.keep(w, &k.hot)
	}
}

// countRead returns the time since the value's last read. The caller holds the keeper's lock.
func (w wanted) countRead(now seconds) (pause seconds) {
	v := w.value
	pause = since(v.readAt.Swap(now), now)
	v.heat -= min(v.heat, pause)
	if w.unpacked {
		v.heat = min(v.heat+heatPerUnpacking, 2*hot)
	}
	return pause
}

func (k *keeper) keep(w wanted, in *valueSet) {
	v := w.value
	if v.is(retired) || v.decoded.Load() != nil || !k.memory.Take(v.keptHeap()) {
		return
	}
	in.add(v)
	v.decoded.Store(new(w.object))
	// Retire may have run just before the store, and missed this copy.
	if v.is(retired) {
		k.drop(v)
	}
	k.sweepLater()
}

// handOver gives a new version the reads of the one that it replaces. Otherwise an object that changes often would never get hot.
func (k *keeper) handOver(old, successor *Value) {
	readAt := old.readAt.Load()
	if readAt == 0 {
		return // Most are never read.
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	successor.heat = old.heat
	successor.readAt.Store(readAt)
}

func (k *keeper) sweepLater() {
	if !k.sweeping {
		k.sweeping = true
		time.AfterFunc(sweepKeptEvery, k.sweep)
	}
}

// sweep drops the copies that have not been read within the lifetime.
func (k *keeper) sweep() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.sweeping = false
	now := k.now()
	for _, set := range []*valueSet{&k.listed, &k.hot} {
		for v := range set.values {
			if since(v.readAt.Load(), now) > lifetime {
				k.drop(v)
			}
		}
		if len(set.values) > 0 {
			k.sweepLater()
		}
	}
}

// release drops a value's kept copy, if there is one.
func (k *keeper) release(v *Value) {
	if !v.IsPacked() || v.decoded.Load() == nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if v.decoded.Load() != nil {
		k.drop(v)
	}
}

func (k *keeper) drop(v *Value) {
	v.decoded.Store(nil)
	k.memory.Release(v.keptHeap())
	k.listed.remove(v)
	k.hot.remove(v)
}
