package cache

import (
	"sync/atomic"
	"time"
)

// Up to shortRoundTrip, sharing reads saves more than a second round trip costs.
const shortRoundTrip = 2 * time.Millisecond

// RoundTrip estimates the round trip to a source, without the delays that load adds.
// So the estimate falls at once, and rises slowly. It is zero until a call has been timed.
type RoundTrip struct{ nanoseconds atomic.Int64 }

func (r *RoundTrip) load() time.Duration { return time.Duration(r.nanoseconds.Load()) }

// Measure times a small call. It ignores a failed call, which may not have reached the source.
func (r *RoundTrip) Measure(call func() error) error {
	began := time.Now()
	if err := call(); err != nil {
		return err
	}
	took := max(time.Since(began), time.Microsecond)
	if known := r.load(); known > 0 {
		took = min(took, known+known/64)
	}
	r.nanoseconds.Store(int64(took))
	return nil
}

// IsShort reports whether a second round trip is cheap.
func (r *RoundTrip) IsShort() bool { return r.load() <= shortRoundTrip }
