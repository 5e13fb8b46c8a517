package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/storage"
)

const (
	// The last few snapshots are kept for a while, for the later pages of their lists.
	keptSnapshots    = 4
	snapshotLifetime = 30 * time.Second
)

// through answers what the cache cannot, for a source that keeps its revisions
// but reports no progress. It is safe for concurrent use.
//
// Invariant: each kept snapshot is the source's range at its revision, unless that has been restored since.
type through struct {
	engine    *Engine
	remaining remaining

	mu   sync.Mutex
	kept []*keptSnapshot
}

type keptSnapshot struct {
	snapshot
	scope storage.Range
	// era tells a snapshot from before a restore, which ends the era.
	era     *era
	expires time.Time
}

// GetList implements Lister.
func (t *through) GetList(ctx context.Context, key string, opts apistorage.ListOptions, list runtime.Object) error {
	e := t.engine
	req, err := request.ParseList(e.config.ResourcePrefix, key, opts)
	if err != nil {
		return err
	}
	read, err := t.state(ctx, req.Range, req.Age)
	switch {
	case errors.Is(err, storage.ErrCompacted):
		return req.Expired()
	case unanswerable(err):
		return e.resource.tooManyRequests(err)
	case err != nil:
		return err
	}
	page, err := e.page(ctx, read.state, req, opts.Predicate)
	if err != nil {
		return err
	}
	page.Revision = read.revision
	if page.LastKey != "" && opts.Predicate.Empty() {
		page.Remaining = t.remaining.after(read.state, req, page, req.Range == e.resource.root)
	}
	return req.Fill(list, page, opts.Predicate)
}

// state returns a range at an age: from memory if that can be proved, and else from the source.
func (t *through) state(ctx context.Context, scope storage.Range, age request.Age) (snapshot, error) {
	e := t.engine
	wanted := age
	// For one key, reading it costs no more than the proof would.
	if age.Latest && scope.Recursive {
		current, err := e.fresh.head.current(ctx, time.Now().Add(readPatience))
		if err != nil {
			return snapshot{}, err
		}
		wanted = request.Age{Revision: current}
	}
	ed := e.shelf.load()
	if !wanted.Latest && !wanted.Exact && ed.live() && ed.revision >= wanted.Revision {
		return snapshot{ed.state, ed.revision}, nil
	}
	if known, ok := t.recall(ed.era, scope, wanted); ok {
		return known, nil
	}

	query := scopeAt{Range: scope}
	if age.Exact {
		query.revision = age.Revision
	}
	read, err := e.snapshots.read(ctx, query)
	if errors.Is(err, storage.ErrFutureRevision) || err == nil && read.revision < age.Revision {
		return snapshot{}, request.TooLarge(age.Revision, max(read.revision, ed.revision))
	}
	if err == nil && scope.Recursive {
		t.keep(&keptSnapshot{snapshot: read, scope: scope, era: ed.era, expires: time.Now().Add(snapshotLifetime)})
	}
	return read, err
}

func (t *through) recall(era *era, scope storage.Range, age request.Age) (snapshot, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, k := range t.kept {
		suits := k.revision == age.Revision || k.revision > age.Revision && !age.Exact
		if suits && !age.Latest && k.scope == scope && k.era == era {
			return k.snapshot, true
		}
	}
	return snapshot{}, false
}

func (t *through) keep(k *keptSnapshot) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if slices.ContainsFunc(t.kept, func(other *keptSnapshot) bool { return other.state == k.state }) {
		return // Another reader has shared the read.
	}
	if len(t.kept) == keptSnapshots {
		t.kept = slices.Delete(t.kept, 0, 1)
	}
	t.kept = append(t.kept, k)
	time.AfterFunc(snapshotLifetime, t.forgetExpired)
}

func (t *through) forgetExpired() {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	t.kept = slices.DeleteFunc(t.kept, func(k *keptSnapshot) bool { return !k.expires.After(now) })
}
