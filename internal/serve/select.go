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

// Select chooses what List would, from the cache's state at a revision. It unpacks nothing, so a shadow can afford it.
func (s *Server) Select(ctx context.Context, q Query, state *index.State, revision int64) (selected Selection, _ error) {
	req, err := s.parseList(q)
	if err != nil {
		return selected, err
	}
	if err := s.checkFaults(state, req.Range, req.From, &req.selector); err != nil {
		return selected, err
	}
	query, lastKey, err := selectPage(ctx, state, req, func(entry *index.Entry) { selected.Entries = append(selected.Entries, entry) })
	s.noteScan(ctx, query)
	if err != nil || lastKey == "" {
		return selected, err
	}
	if req.selector.Empty() {
		selected.Remaining = s.countRemaining(content{state: state, revision: revision}, req.List, len(selected.Entries), lastKey, uncached)
	}
	selected.Token, err = apistorage.EncodeContinue(lastKey+"\x00", req.Key, revision)
	return selected, err
}
