package join

// This file gives a write the joined objects that it shows, and the versions of its object.

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/memstore"
	"github.com/freshet-io/freshet/view/internal/source"
)

// Write is what one write request knows of the joined sources. One goroutine owns it.
type Write struct {
	engine *Engine
	// reading is nil in a view with its own revisions. Such a view uses current: the scopes that are known to be up to
	// date.
	reading *Reading
	current []scope
	// Unsure makes look-ups take the joined sources as they were last known, without a call to any source.
	Unsure bool

	// question was last asked at revision askedAt. newest is the highest revision of any object that the write has read,
	// and source is the revision of the source object.
	question                *Question
	askedAt, newest, source int64
	// last has the steps that the last conversion read. awaited is the highest revision that awaitFirst has waited for.
	last    sources
	awaited int64
}

// NewWrite returns a Write that is Unsure until Sync is called.
func (e *Engine) NewWrite() (*Write, error) {
	now, err := e.current()
	w := &Write{engine: e, Unsure: true}
	if err != nil || now.order != onHost {
		return w, err
	}
	if w.reading, err = e.newReading(); err == nil {
		w.reading.revision = w.reading.from
	}
	return w, err
}

// Sync makes later look-ups see every write from before the call. Call it before the source object is read. Otherwise
// the source object and the joined objects may never have existed together.
func (w *Write) Sync(ctx context.Context) error {
	w.Unsure = false
	if w.reading == nil || len(w.engine.Sources)+len(w.engine.Indexes) == 0 {
		return nil
	}
	return w.reading.goToCurrent(ctx, nil)
}

// Read records the revision of the source object that the request has read. Later look-ups are at least as new.
func (w *Write) Read(revision int64) {
	w.source, w.newest = revision, max(w.newest, revision)
	if w.reading != nil {
		w.reading.revision = max(w.reading.revision, revision)
	}
}

// Wrote records the revision of the request's own write. A view with its own revisions waits for the write's event, so
// that the result has the event's version.
func (w *Write) Wrote(ctx context.Context, revision int64) {
	if w.reading == nil {
		w.AwaitEvent(ctx, revision)
		return
	}
	w.reading.revision = max(w.reading.revision, revision)
}

// AwaitEvent waits briefly for the engine to apply a revision of the first source, and reports whether it has.
func (w *Write) AwaitEvent(ctx context.Context, revision int64) (applied bool) {
	first := w.engine.first
	w.engine.waitFor(ctx, readTimeout, func() bool {
		applied = first.appliedThrough() >= revision
		return applied || !first.isLive() || w.engine.order == onHost && w.engine.isStopped()
	})
	return applied
}

// Look calls a conversion until all that it has looked up is current.
func (w *Write) Look(ctx context.Context, convert func(*Lookup)) error {
	return w.settle(ctx, func(at sources) []dependency {
		lookup := w.engine.newLookup(at)
		convert(lookup)
		w.last, w.newest = at, max(w.newest, lookup.newest)
		return lookup.end()
	})
}

// Earlier returns a function that makes Lookups on the steps that the last conversion read.
func (w *Write) Earlier() func() *Lookup {
	at := w.last
	return func() *Lookup { return w.engine.newLookup(at) }
}

// Ask decides the user's access. Call it after Sync.
func (w *Write) Ask(ctx context.Context, q *Question) error {
	r := w.reading
	w.question = q
	if r == nil {
		w.askedAt = w.newest
		_, err := w.engine.Grant(ctx, q)
		return err
	}
	w.askedAt = r.revision
	return r.settle(ctx, func() ([]check, error) {
		_, read, err := w.engine.ask(q, r.sourcesAt(r.revision), 0)
		return r.checksOf(read, r.revision), err
	})
}

// AskAgain decides the user's access again, if the write has read an object that is newer than the last decision.
func (w *Write) AskAgain(ctx context.Context) error {
	now, err := w.engine.current()
	switch {
	case w.question == nil || w.newest <= w.askedAt:
		return nil
	case w.reading != nil:
		w.reading.revision = max(w.reading.revision, w.newest)
	case err != nil || now.order != byRevision:
		return err // Without a common order, nothing is newer.
	case !w.AwaitEvent(ctx, w.source):
		return w.engine.errBehind(w.engine.first)
	}
	return w.Ask(ctx, w.question)
}

func (w *Write) settle(ctx context.Context, work func(sources) []dependency) error {
	e, r := w.engine, w.reading
	switch {
	case w.Unsure:
		work(e.lastKnown())
		return nil
	case r != nil:
		return r.settle(ctx, func() ([]check, error) {
			return r.checksOf(work(r.sourcesAt(r.revision)), r.revision), nil
		})
	}
	for {
		now, err := e.current()
		if err != nil {
			return err
		}
		missing := without(e.scopesRead(now.sources, work(now.sources)), w.current)
		if len(missing) == 0 {
			return nil
		}
		if _, err := e.await(ctx, func() []scope { return slices.Clone(missing) }); err != nil {
			return err
		}
		w.current = append(w.current, missing...)
	}
}

func (e *Engine) lastKnown() sources {
	e.mu.Lock()
	defer e.mu.Unlock()
	all := make(sources, len(e.inputs))
	for i, in := range e.inputs {
		all[i] = in.head
	}
	return all
}

// Version returns the resource version that reads give to an item. The item must have the revision of its source
// object, and the caller must not use it afterwards.
func (w *Write) Version(ctx context.Context, origin types.NamespacedName, item storage.Item) int64 {
	e, r := w.engine, w.reading
	if r != nil && r.revision == item.Revision {
		return item.Revision
	}
	var known *memstore.Record
	if r != nil {
		w.awaitFirst(ctx, item.Revision)
		p, _ := r.preview(e.first.scope(origin), true) // After an error it has no changes.
		known = p.changed[item.Key]
	}
	switch known = cmp.Or(known, e.Store.Get(item.Key)); {
	case known != nil && known.Digest == memstore.Propose(nil, item).To.Digest:
		return known.Revision
	case r != nil:
		return r.revision
	}
	return memstore.Unissued(item.Revision)
}

// awaitFirst waits briefly for a revision of the first source to arrive, at most once for each revision.
func (w *Write) awaitFirst(ctx context.Context, revision int64) {
	if e := w.engine; revision > w.awaited {
		w.awaited = revision
		e.waitFor(ctx, arrivalWait, func() bool { return e.first.through() >= revision || !e.first.isLive() })
	}
}

// Covers reports whether a client that has a served object at version has seen its source object at revision. The
// version may come from any replica, with the host's revisions or with its own.
func (w *Write) Covers(ctx context.Context, id types.NamespacedName, version, revision int64) (bool, error) {
	e := w.engine
	position, hasPosition := memstore.PositionOf(version)
	// A version that the host has not reached is not from this history.
	coversAt := func(host int64) bool {
		return revision <= version && version <= host || hasPosition && revision <= position && position <= host
	}
	known := max(revision, e.first.cache().Current().Revision)
	if w.reading != nil {
		known = max(known, w.reading.revision)
	}
	record := e.Store.Get(source.Key(memstore.Prefix, id))
	if coversAt(known) || record != nil && record.Revision == version && record.Proposed == revision {
		return true, nil
	}
	if version < revision {
		return false, nil
	}
	current, err := e.currentRevision(ctx)
	return coversAt(current), err
}
