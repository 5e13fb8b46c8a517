package engine

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/engine/index"
)

const (
	// maxScans bounds the selectors that are tracked.
	maxScans = 64
	// scanLifetime is how long one is remembered after its last read.
	scanLifetime = time.Hour
)

// scans remembers the selectors that have passed over most objects. The zero
// value is ready, and any goroutine may use it.
type scans struct {
	mu  sync.Mutex
	all []report.Scan
}

// add takes a query that has run. One that was cheap costs no more than this test.
func (s *scans) add(ctx context.Context, query *index.Query) {
	if !query.Wasteful() {
		return
	}
	reader := readerOf(ctx, query.Range, query.Selector)
	s.mu.Lock()
	defer s.mu.Unlock()
	at := slices.IndexFunc(s.all, func(known report.Scan) bool { return known.Labels == reader.Labels && known.Fields == reader.Fields })
	if at < 0 {
		s.rankLocked()
		s.all = append(s.all[:min(len(s.all), maxScans-1)], report.Scan{})
		at = len(s.all) - 1
	}
	scan := &s.all[at]
	scan.Reader = reader
	scan.Reads++
	scan.Passed += int64(query.Passed)
	scan.Last = time.Now()
}

// rankLocked drops the old ones, and puts the worst first.
func (s *scans) rankLocked() {
	s.all = slices.DeleteFunc(s.all, func(scan report.Scan) bool { return time.Since(scan.Last) > scanLifetime })
	slices.SortFunc(s.all, func(a, b report.Scan) int { return cmp.Compare(b.Passed, a.Passed) })
}

func (s *scans) worst() []report.Scan {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rankLocked()
	return slices.Clone(s.all[:min(len(s.all), report.MaxRows)])
}
