// Package memory bounds what the caches of a process hold beyond their packed objects.
//
// A quarter of a bound is split evenly between the histories, so that a busy
// resource cannot take all of a quiet one's. The rest is common. Copies, which
// are decoded objects and encodings, may take up to half of the bound from it.
package memory

import "sync/atomic"

// Bound is shared by any number of caches and goroutines. A nil Bound allows everything.
//
// Invariant: common is within three quarters of limit, and copies is within half.
type Bound struct {
	limit     int64
	common    atomic.Int64
	copies    atomic.Int64
	histories atomic.Int64
}

// New returns a bound of limit bytes.
func New(limit int64) *Bound { return &Bound{limit: limit} }

// take adds to a counter, unless that would pass a limit.
func take(counter *atomic.Int64, bytes, limit int64) bool {
	for {
		before := counter.Load()
		if bytes > 0 && before+bytes > limit {
			return false
		}
		if counter.CompareAndSwap(before, before+bytes) {
			return true
		}
	}
}

func (b *Bound) takeCommon(bytes int64) bool { return take(&b.common, bytes, b.limit-b.limit/4) }

// Take reports whether a copy may be kept. If so, the caller must Release it.
func (b *Bound) Take(bytes int) bool {
	if b == nil {
		return true
	}
	if !take(&b.copies, int64(bytes), b.limit/2) {
		return false
	}
	if !b.takeCommon(int64(bytes)) {
		b.copies.Add(-int64(bytes))
		return false
	}
	return true
}

// HasRoom reports whether Take would succeed just now.
func (b *Bound) HasRoom(bytes int) bool {
	taken := b.Take(bytes)
	if taken {
		b.Release(bytes)
	}
	return taken
}

// Release undoes Take.
func (b *Bound) Release(bytes int) {
	if b != nil {
		b.copies.Add(-int64(bytes))
		b.common.Add(-int64(bytes))
	}
}

// History is one event history's part of a bound. It is not safe for concurrent use.
type History struct {
	// MaxEvents also bounds the history, unless it is zero.
	MaxEvents int

	own   int64
	bound *Bound
	// drawn is what the history has taken from the common part.
	drawn int64
}

// History returns a part that never exceeds atMost bytes. The caller must Close it.
func (b *Bound) History(atMost int64, maxEvents int) *History {
	if b != nil {
		b.histories.Add(1)
	}
	return &History{MaxEvents: maxEvents, own: atMost, bound: b}
}

// Resize sets the history's size, and reports false if that size does not fit.
func (h *History) Resize(bytes int64) bool {
	b := h.bound
	if bytes > h.own || b == nil {
		return bytes <= h.own
	}
	share := b.limit / 4 / b.histories.Load()
	needed := max(0, bytes-share)
	if !b.takeCommon(needed - h.drawn) {
		return false
	}
	h.drawn = needed
	return true
}

// Close gives the part back. From then on, nothing fits.
func (h *History) Close() {
	if h.bound != nil {
		h.bound.common.Add(-h.drawn)
		h.bound.histories.Add(-1)
	}
	*h = History{}
}
