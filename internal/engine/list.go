package engine

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/storage"
)

// When the cache lags, its source is likely in trouble too, so few reads go there.
const (
	fallbacksPerSecond = 1
	fallbackBurst      = 4
)

// GetList reads the objects at or under key into list.
//
// Where a list is served is decided here alone:
//
//	the cache has the revision, or gets it in time    cache
//	the revision is compacted, or out of the history  fallback
//	the source cannot report progress                 fallback
//	the cache is filling                              fallback for one key or an unfiltered page, else 429
//	the cache lags                                    fallback at a bounded rate, else 429
//	the source does not answer                        429
func (e *Engine) GetList(ctx context.Context, key string, opts apistorage.ListOptions, list runtime.Object) (err error) {
	req, err := request.ParseList(e.config.ResourcePrefix, key, opts)
	if err != nil {
		return err
	}
	fallBack := func() error { return e.config.Fallback.GetList(ctx, key, opts, list) }
	compacted := e.resource.source.CompactRevision()
	needsSnapshot := req.Exact || req.Continued
	if !e.Covers(req.Key) || req.Exact && req.Revision < compacted || needsSnapshot && !e.gates.Snapshots {
		return fallBack()
	}
	ctx, span := e.trace(ctx, "cacher.GetList", key)
	defer span.End(slowRequest)

	pred, age := opts.Predicate, req.Age
	if opts.ResourceVersion == "0" && !req.Continued {
		pred.Limit = 0 // Clients count on getting everything.
	}
	if pred.Limit > 0 && !age.Exact && !age.Latest {
		age.Revision = max(age.Revision, compacted) // An older page's token would be dead at birth.
	}
	fellBack := "false"
	if age.Latest {
		defer func() { e.metrics.ConsistentRead(err, fellBack) }()
	}

	if e.shelf.load().filled() {
		span.AddEvent(eventFilled)
	}
	ed, err := e.fresh.await(ctx, age)
	cheap := !req.Recursive || opts.Predicate.Limit > 0 && pred.Empty()
	switch {
	case errors.Is(err, errFilling) && !cheap:
		return e.resource.tooManyRequests(err)
	case errors.Is(err, errSilent), errors.Is(err, errLagging) && (e.gates.SkipFallback || !e.fallbacks.Allow()):
		fellBack = "skipped"
		return e.resource.tooManyRequests(err)
	case unanswerable(err):
		fellBack = "true"
		return fallBack()
	case err != nil:
		return err
	}
	state, revision, found := ed.state, ed.revision, eventNewest
	if req.Exact {
		state, revision, found = ed.era.log.StateAt(req.Revision), req.Revision, eventExact
	}
	// A value that was bad in an older state may be readable by now.
	if state == nil || state != ed.state && hasBad(state, req) {
		return fallBack()
	}
	span.AddEvent(found)

	page, err := e.page(ctx, state, req, pred)
	if err != nil {
		return err
	}
	page.Revision = revision
	if page.LastKey != "" && pred.Empty() {
		page.Remaining = ed.era.remaining.after(state, req, page, req.Range == e.resource.root)
	}
	return req.Fill(list, page, pred)
}

// page reads up to pred.Limit objects from a state.
func (e *Engine) page(ctx context.Context, state *index.State, req request.List, pred apistorage.SelectionPredicate) (page request.Page, err error) {
	if err := e.faults(state, req.Range, req.From); err != nil {
		return page, err
	}
	room := 0
	if req.Range == e.resource.root && pred.Empty() {
		room = state.Len()
	}
	if pred.Limit > 0 {
		room = int(min(int64(room), pred.Limit))
	}
	listing := e.resource.pool.List(room, e.privacy.on.Load())
	selector := index.NewSelector(pred)
	query := index.Query{Range: req.Range, From: req.From, Selector: &selector}
	// With a declared index it is cheap to look for a further match, which can save the client an empty page.
	// A restricted reader always does, or its token would tell that hidden keys follow.
	looksAhead := len(pred.MatcherIndex(ctx)) > 0 || request.IsRestricted(pred)
	var lastKey string
	err = query.Run(state, func(entry *index.Entry) bool {
		if lastKey != "" {
			page.LastKey = lastKey
			return false
		}
		listing.Add(&entry.Value)
		if int64(listing.Len()) != pred.Limit {
			return true
		}
		lastKey = entry.Key
		if !looksAhead && hasKeyAfter(state, req.Range, lastKey) {
			page.LastKey = lastKey
		}
		return looksAhead
	})
	e.wishes.add(&query)
	e.scans.add(ctx, &query)
	e.metrics.Listed(query.Index, query.Examined, listing.Len())
	if err != nil {
		return page, err
	}
	mark(ctx, eventSelected, attribute.Int("count", query.Examined))
	page.Objects, err = listing.Objects(ctx)
	mark(ctx, eventUnpacked, attribute.Int("count", len(page.Objects)))
	return page, err
}

func hasBad(state *index.State, req request.List) bool {
	for range state.Bad(req.Range, req.From) {
		return true
	}
	return false
}

func hasKeyAfter(state *index.State, r storage.Range, key string) bool {
	for range state.All(r, key+"\x00") {
		return true
	}
	return false
}

// faults fails if a bad entry lies in the range. No selector can rule one out.
func (e *Engine) faults(state *index.State, r storage.Range, from string) error {
	faults := corrupt.List{Resource: e.resource.name, Gather: e.gates.CorruptDeletion}
	for bad := range state.Bad(r, from) {
		wantsMore := faults.Add(bad.Fault.Err)
		if !wantsMore {
			break
		}
	}
	return faults.Err()
}
