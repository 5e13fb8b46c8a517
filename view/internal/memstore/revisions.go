package memstore

import (
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// jitter keeps apart the revisions of servers whose clocks are coarse.
	jitter = 64 * time.Microsecond
	// A revision is known for remembered, which is longer than the history, and
	// among the last maxRevisions, which is more than that holds by default.
	remembered   = 5 * time.Minute
	maxRevisions = 1 << 20
)

// revisions issues a store's revisions, and tells them from those of another
// run or another server. The store's lock guards it.
//
// A revision is the clock's time in nanoseconds. No burst of changes can run
// ahead of that, so the next run starts above them all.
//
// Invariant: issued grows, and is never empty.
type revisions struct{ issued []int64 }

func newRevisions() revisions { return revisions{[]int64{clockRevision()}} }

func clockRevision() int64 { return time.Now().Add(-rand.N(jitter)).UnixNano() }

func (r *revisions) current() int64 { return r.issued[len(r.issued)-1] }

func (r *revisions) next() int64 {
	revision := max(r.current()+1, clockRevision())
	r.issued = append(r.issued, revision)
	// A revision is of use for as long as the change after it is.
	for len(r.issued) > maxRevisions || time.Duration(revision-r.issued[1]) > remembered {
		r.issued = r.issued[1:]
	}
	return revision
}

func (r *revisions) has(revision int64) bool {
	_, found := slices.BinarySearch(r.issued, revision)
	return found
}
