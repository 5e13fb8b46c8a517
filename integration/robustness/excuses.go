package robustness

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// The promises that a failure or a rebuild can break.
var (
	ErrAvailable = errors.New("available: a 410 or a 500 has a fault to justify it")
	ErrSteady    = errors.New("steady: a cache is rebuilt only after a restore, or a compaction past it")
)

// excused checks each failure and rebuild against the faults that can cause it.
func (h History) excused() error {
	var broken []error
	var refusals int
	for _, f := range h.Failures {
		if f.refusesCatchUp() {
			refusals++
		} else {
			broken = append(broken, h.justify(f))
		}
	}
	if refusals > h.RefusedCatchUps {
		broken = append(broken, fmt.Errorf("%w: %d watches were refused a catch-up, and the metric counts %d", ErrResumable, refusals, h.RefusedCatchUps))
	}
	for instance, rebuilds := range h.Rebuilds {
		allowed := 0
		for _, fault := range h.Faults {
			if fault.Kind == Outdated && fault.Instance == instance {
				allowed++
			}
		}
		if rebuilds > allowed {
			broken = append(broken, fmt.Errorf("%w: instance %d had %d rebuilds for %d such faults", ErrSteady, instance, rebuilds, allowed))
		}
	}
	return errors.Join(broken...)
}

// brokenCatchUp is said when the read of etcd's history failed, which no budget explains.
const brokenCatchUp = "cannot be read just now"

func (f Failure) says(text string) bool { return strings.Contains(f.Message, text) }

// refusesCatchUp is legal at any time, because a catch-up is best-effort.
func (f Failure) refusesCatchUp() bool {
	return f.Code == http.StatusGone && f.Watch && f.says("catch-up") && !f.says(brokenCatchUp)
}

// interrupted reports whether the watch's store was closed under it.
func (f Failure) interrupted() bool { return f.says("closed") || f.says("context canceled") }

// rebuilt reports whether the watch's cache was rebuilt under it.
func (f Failure) rebuilt() bool { return f.Code == http.StatusGone && f.says("had to be rebuilt") }

func (h History) justify(f Failure) error {
	by := func(kind FaultKind, covers func(Fault) bool) bool {
		return slices.ContainsFunc(h.Faults, func(fault Fault) bool {
			return fault.Kind == kind && fault.Instance == f.Instance && f.Return >= fault.Began && covers(fault)
		})
	}
	during := func(fault Fault) bool { return f.Call <= fault.Ended }
	// A fault leaves a mark on the history, which a watch from before it can meet later.
	across := func(fault Fault) bool { return f.Watch && f.Position != 0 && f.Position < fault.Revision }

	gone := f.Code == http.StatusGone
	promise := ErrAvailable
	var justified bool
	switch {
	case f.interrupted(), !gone && f.says("a watch-list cannot be served"):
		justified = by(Restarted, during)
	case f.rebuilt():
		justified = by(Outdated, during)
	case gone && f.says(brokenCatchUp):
		justified = by(Outage, during) || by(Outdated, during) || by(Restarted, during)
	case gone && f.says("could not be read"):
		justified = by(Unreadable, across)
	case gone:
		promise = ErrResumable
		justified = f.Position != 0 && f.Position < f.Compacted || by(Outdated, across)
	case f.says(UnreadableMessage):
		justified = by(Unreadable, during)
	}
	if justified {
		return nil
	}
	return fmt.Errorf("%w: got %+v, with the faults %+v", promise, f, h.Faults)
}
