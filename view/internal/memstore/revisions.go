package memstore

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"
)

// Numbering says where a store's revisions come from.
type Numbering int

const (
	// ByClock takes the time in nanoseconds. No burst of changes can run ahead of that, so the next run starts above them all.
	ByClock Numbering = iota
	// ByPosition has a source's revision in the high bits, so that any replica can tell what a version has seen of that source.
	// The low bits count from a random start, which keeps the replicas apart.
	ByPosition
	// ByHost takes the source's revision as it is.
	ByHost
)

const (
	// jitter keeps apart the revisions of servers whose clocks are coarse.
	jitter = 64 * time.Microsecond
	// A revision is known for remembered, which is longer than the history, and
	// among the last maxRevisions, which is more than that holds by default.
	remembered   = 5 * time.Minute
	maxRevisions = 1 << 20

	countBits = 30
	// From noPosition on, a revision has none: its source has counted past 32 bits.
	noPosition = 1 << 62
)

// floorOf is just below the revisions that ByPosition issues at a position.
func floorOf(position int64) int64 { return min(position, noPosition>>countBits) << countBits }

// Unissued returns a revision for an object that a store has yet to get. It tells the position or, where none fits, matches no other.
func Unissued(position int64) int64 {
	if floor := floorOf(position); floor < noPosition {
		return floor
	}
	return noPosition + noPosition/2 + rand.Int64N(noPosition/2)
}

// PositionOf returns that of a revision from ByPosition, if it has one.
func PositionOf(revision int64) (position int64, ok bool) {
	return revision >> countBits, revision < noPosition
}

// revisions issues a store's revisions, and tells them from those of another
// run or another server. The store's lock guards it.
//
// Invariant: issued grows, and is never empty.
type revisions struct {
	numbering Numbering
	issued    []issue
}

type issue struct{ revision, unixNano int64 }

func newRevisions(numbering Numbering, position int64) revisions {
	r := revisions{numbering: numbering}
	r.issued = []issue{{revision: r.after(-1, position)}}
	return r
}

func (r *revisions) current() int64 { return r.issued[len(r.issued)-1].revision }

func (r *revisions) after(last, position int64) int64 {
	switch {
	case r.numbering == ByHost:
		return position
	case r.numbering == ByClock:
		return max(last+1, time.Now().Add(-rand.N(jitter)).UnixNano())
	case last < floorOf(position):
		return floorOf(position) + 1 + rand.Int64N(1<<(countBits-1))
	}
	return last + 1
}

func (r *revisions) next(position int64) int64 {
	next := issue{r.after(r.current(), position), time.Now().UnixNano()}
	if r.numbering == ByHost {
		r.issued[0] = next // Each revision of the host is valid, so none need be remembered.
		return next.revision
	}
	r.issued = append(r.issued, next)
	// A revision is of use for as long as the change after it is.
	for len(r.issued) > maxRevisions || time.Duration(next.unixNano-r.issued[1].unixNano) > remembered {
		r.issued = r.issued[1:]
	}
	return next.revision
}

func (r *revisions) has(revision int64) bool {
	_, found := slices.BinarySearchFunc(r.issued, revision, func(i issue, wanted int64) int { return cmp.Compare(i.revision, wanted) })
	return found
}
