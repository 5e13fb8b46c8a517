package serve

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/cache/index"
)

const (
	// maxScans bounds the selectors that are tracked.
	maxScans = 64
	// scanLifetime is how long a selector is remembered after its last read.
	scanLifetime = time.Hour
)

// scans remembers the selectors whose reads have skipped many objects.
type scans struct {
	// mu keeps concurrent reads from losing each other's counts.
	mu         sync.Mutex
	bySelector *utilcache.LRUExpireCache
}

// noteScan takes a query that has run. If it skipped many objects, the cache may build an index, and the report shows the selector.
func (s *Server) noteScan(ctx context.Context, query *index.Query) {
	if !query.Wasteful() {
		return
	}
	s.cache.RequestIndexes(query)
	reader := readerOf(ctx, query.Range, query.Selector)
	key := [2]string{reader.Labels, reader.Fields}
	s.scans.mu.Lock()
	defer s.scans.mu.Unlock()
	known, _ := s.scans.bySelector.Get(key)
	before, _ := known.(report.Scan)
	scan := report.Scan{Reader: reader, Reads: before.Reads + 1, Passed: before.Passed + int64(query.Passed), Last: time.Now()}
	s.scans.bySelector.Add(key, scan, scanLifetime)
}

func (s *scans) worst() (all []report.Scan) {
	for _, key := range s.bySelector.Keys() {
		if scan, found := s.bySelector.Get(key); found {
			all = append(all, scan.(report.Scan))
		}
	}
	slices.SortFunc(all, func(a, b report.Scan) int { return cmp.Compare(b.Passed, a.Passed) })
	return all[:min(len(all), report.MaxRows)]
}
