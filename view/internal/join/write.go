package join

// This file gives a write the joined objects that it shows, and the versions of its object.

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/memstore"
	"github.com/freshet-io/freshet/view/internal/source"
)

// Write is one request's. One goroutine owns it.
type Write struct {
	engine *Engine
	// reading is nil in a view with revisions of its own. There, current has what has been found to be so.
	reading *Reading
	current []scope
	// Unsure has look-ups take the joined sources as they were last known, and ask no one.
	Unsure bool
}

// NewWrite returns one that is unsure until Sync.
func (e *Engine) NewWrite() (*Write, error) {
	now, err := e.current()
	w := &Write{engine: e, Unsure: true}
	if err != nil || now.order != onHost {
		return w, err
	}
	if w.reading, err = e.newReading(); err == nil {
		w.Saw(w.reading.from)
	}
	return w, err
}

// Sync has later look-ups see every write from before the call. Call it before the source object is read, or the two may never have gone together.
func (w *Write) Sync(ctx context.Context) error {
	w.Unsure = false
	if w.reading == nil || len(w.engine.Sources)+len(w.engine.Indexes) == 0 {
		return nil
	}
	return w.reading.goToCurrent(ctx, nil)
}

// Saw takes the revision of a source object that has been read or written. Later look-ups are no older.
func (w *Write) Saw(revision int64) {
	if w.reading != nil {
		w.reading.revision = max(w.reading.revision, revision)
	}
}

// Look calls a conversion until all that it has looked up is current.
func (w *Write) Look(ctx context.Context, convert func(*Lookup)) error {
	return w.settle(ctx, func(at sources) ([]dependency, error) {
		lookup := w.engine.newLookup(at)
		convert(lookup)
		return lookup.end(), nil
	})
}

// Ask is Look for access. Call it after Sync.
func (w *Write) Ask(ctx context.Context, q *Question) error {
	if w.reading == nil {
		_, err := w.engine.Grant(q)
		return err
	}
	return w.settle(ctx, func(at sources) ([]dependency, error) {
		_, read, err := w.engine.ask(q, at, 0)
		return read, err
	})
}

func (w *Write) settle(ctx context.Context, work func(sources) ([]dependency, error)) error {
	e, r := w.engine, w.reading
	switch {
	case w.Unsure:
		_, err := work(e.lastKnown())
		return err
	case r != nil:
		return r.settle(ctx, func() ([]check, error) {
			at := r.sourcesAt(r.revision)
			read, err := work(at)
			return checksOf(e.scopesRead(at, read), r.revision), err
		})
	}
	for {
		now, err := e.current()
		if err != nil {
			return err
		}
		read, result := work(now.sources)
		missing := without(e.scopesRead(now.sources, read), w.current)
		if len(missing) == 0 {
			return result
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

// AwaitEvent gives a view with revisions of its own a moment to get a write, so that the result has the version of its event.
func (w *Write) AwaitEvent(ctx context.Context, revision int64) {
	if e := w.engine; w.reading == nil {
		e.waitFor(ctx, 2*eventWait, func() bool { return e.first.appliedThrough() >= revision || !e.first.isLive() })
	}
}

// Version returns the one that reads give to an item. The item has the revision of its source object, and is taken over.
func (w *Write) Version(origin types.NamespacedName, item storage.Item) int64 {
	e, r := w.engine, w.reading
	if r != nil && r.revision == item.Revision {
		return item.Revision
	}
	digest, known := memstore.Propose(nil, item).To.Digest, e.Store.Get(item.Key)
	if r != nil {
		p, _ := r.preview(e.first.scope(origin), true) // After an error it has no changes.
		if record := p.changed[item.Key]; record != nil {
			known = record
		}
	}
	switch {
	case known != nil && known.Digest == digest:
		return known.Revision
	case r != nil:
		return r.revision
	}
	return memstore.Unissued(item.Revision)
}

// Covers reports whether a version from any replica has seen a revision of a served object's source.
func (w *Write) Covers(ctx context.Context, id types.NamespacedName, version, revision int64) (bool, error) {
	e, seen, known := w.engine, version, revision
	if w.reading != nil {
		known = max(w.reading.revision, w.reading.seen)
	} else if position, ok := memstore.PositionOf(version); ok {
		seen, known = position, max(known, e.first.cache().Current().Revision)
	} else {
		record := e.Store.Get(source.Key(memstore.Prefix, id))
		return record != nil && record.Revision == version && record.Proposed == revision, nil
	}
	if seen < revision || seen <= known {
		return seen >= revision, nil
	}
	// A version that the host has not reached is not from this history.
	current, err := e.currentRevision(ctx)
	return seen <= current, err
}
