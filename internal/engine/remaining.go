package engine

import (
	"sync"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/engine/index"
)

// maxRemembered bounds the paged lists whose counts are kept.
const maxRemembered = 1024

// remaining remembers how many keys follow each page that has been served, so
// that only a list's first page has to count them. It is safe for concurrent use.
//
// Invariant: a count is exact for its revision, so it never needs to change.
type remaining struct {
	mu     sync.Mutex
	counts map[pageStart]int64
}

type pageStart struct {
	revision    int64
	prefix, key string
}

// after counts the keys that follow an unfiltered page. whole says that the
// list's range is the state's.
func (r *remaining) after(state *index.State, req request.List, page request.Page, whole bool) int64 {
	count, known := r.recall(pageStart{page.Revision, req.Key, req.From})
	switch {
	case known:
	case whole && !req.Continued:
		count = int64(state.Len())
	default:
		for range state.All(req.Range, req.From) {
			count++
		}
	}
	count -= int64(len(page.Objects))
	r.remember(pageStart{page.Revision, req.Key, page.LastKey + "\x00"}, count)
	return count
}

func (r *remaining) recall(start pageStart) (count int64, known bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	count, known = r.counts[start]
	return count, known
}

func (r *remaining) remember(start pageStart, count int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.counts == nil || len(r.counts) == maxRemembered {
		r.counts = map[pageStart]int64{}
	}
	r.counts[start] = count
}
