package serve

import (
	"context"

	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/cache/index"
)

// Selection is the answer to a list, with its objects still packed.
type Selection struct {
	Entries []*index.Entry
	// Token is empty unless another page follows. Remaining is zero unless its count is known.
	Token     string
	Remaining int64
}

// Select returns the entries that ListAt would list. It unpacks nothing, and records no list in the metrics.
func (s *Server) Select(ctx context.Context, at Point, q Query) (selected Selection, _ error) {
	req, err := s.parseList(q)
	if err != nil {
		return selected, err
	}
	if err := s.checkFaults(at.State, req.Range, req.From, &req.Selector); err != nil {
		return selected, err
	}
	query, lastKey, err := selectPage(ctx, at.State, req, func(entry *index.Entry) { selected.Entries = append(selected.Entries, entry) })
	s.noteScan(ctx, query)
	if err != nil || lastKey == "" {
		return selected, err
	}
	if req.Selector.Empty() {
		selected.Remaining = s.countRemaining(at, req.List, len(selected.Entries), lastKey, at.epoch())
	}
	selected.Token, err = apistorage.EncodeContinue(lastKey+"\x00", req.Key, at.Revision)
	return selected, err
}
