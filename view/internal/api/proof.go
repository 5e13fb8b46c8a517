package api

// This file proves that a quiet source's feed is complete.
//
// A consistent list brings the server's own cache up to date, and a short watch then ends in a bookmark at that revision.
// A list of metadata would be quicker, but cannot show an object that has come and gone.
//
// Upstream sends no bookmark at the revision of the last event that it has replayed, even if the watch's
// selector has left that event out. So a watch can stay silent until the host's next write.

import (
	"context"
	"time"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/storage"
)

const (
	// proofEvery bounds the cost: a proof makes two small calls.
	proofEvery = time.Second
	// So many proofs may fail in a row: at first, and once one has succeeded.
	firstProofs, laterProofs = 5, 30
)

// answerProgressRequests drops a request that comes too soon after another. Whoever waits asks again.
func (f *feed) answerProgressRequests(ctx context.Context, proofs *group.Group) {
	var last time.Time
	for {
		select {
		case <-f.ProgressRequests():
		case <-ctx.Done():
			return
		}
		if time.Since(last) >= proofEvery {
			last = time.Now()
			proofs.Go(f.prove)
		}
	}
}

// prove brings the feed up to the source's current revision, if it can.
func (f *feed) prove(ctx context.Context) {
	listing, cancel := context.WithTimeout(ctx, shortWatch)
	defer cancel()
	read, err := f.source.GetCurrentResourceVersion(listing)
	current := int64(read)
	f.mu.Lock()
	position := f.position
	f.mu.Unlock()
	if err != nil || current <= position {
		return
	}
	f.source.provingAt.Store(current)
	began := time.Now()
	w, err := f.source.watch(ctx, position, shortWatch)
	if err != nil {
		return
	}
	err = w.each(ctx, func(revision storage.Revision) bool { return f.pass(revision, w) == nil && revision.Number < current })
	// A watch that breaks early, or hangs until it is given up, says nothing about bookmarks.
	lasted := time.Since(began)
	ranItsCourse := err == nil && lasted >= shortWatch && lasted < 2*shortWatch
	switch {
	case w.position >= current:
		f.source.proofsLeft.Store(laterProofs)
	case ranItsCourse && f.source.provingAt.Load() == current:
		f.source.silentAt.Store(current)
	case ranItsCourse:
		f.source.proofsLeft.Add(-1)
	}
}
