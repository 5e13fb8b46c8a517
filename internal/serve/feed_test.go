package serve_test

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/freshet-io/freshet/storage"
)

// memoryFeed is a feed of a memory. That one's lock guards position, asked and stuck.
type memoryFeed struct {
	source   *memory
	scope    storage.Range
	opts     storage.FeedOptions
	position int64
	asked    bool
	stuck    bool

	ctx    context.Context
	cancel context.CancelCauseFunc
	out    chan []storage.Revision
	closed atomic.Bool
}

func (m *memory) Follow(ctx context.Context, r storage.Range, opts storage.FeedOptions) (storage.Feed, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if opts.ExpectProgressRequests {
		m.calls.feeds++
	} else {
		m.calls.replays++
	}
	if opts.Until > 0 && m.faults.refusal != nil {
		if err := m.faults.refusal(opts); err != nil {
			return nil, err
		}
	}
	if opts.After < m.compacted {
		return nil, storage.CompactedError{Revision: m.compacted}
	}
	f := &memoryFeed{source: m, scope: r, opts: opts, position: opts.After, out: make(chan []storage.Revision)}
	f.ctx, f.cancel = context.WithCancelCause(ctx)
	m.feeds = append(m.feeds, f)
	go f.run()
	return f, nil
}

// openFeeds counts those that have not been closed.
func (m *memory) openFeeds() (count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, f := range m.feeds {
		if !f.closed.Load() {
			count++
		}
	}
	return count
}

func (f *memoryFeed) run() {
	defer close(f.out)
	for f.ctx.Err() == nil {
		revisions, changed := f.next()
		if len(revisions) == 0 {
			select {
			case <-changed:
			case <-f.ctx.Done():
			}
			continue
		}
		select {
		case f.out <- revisions:
		case <-f.ctx.Done():
		}
	}
}

// next returns one revision or none, and a channel that says when to look again.
func (f *memoryFeed) next() ([]storage.Revision, <-chan struct{}) {
	m := f.source
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.faults.held || f.stuck {
		return nil, m.changed
	}
	for f.position < m.head() {
		f.position++
		if changes := f.changes(f.position); len(changes) > 0 {
			return []storage.Revision{{Number: f.position, Changes: changes, Received: time.Now()}}, nil
		}
	}
	if f.asked {
		f.asked = false
		return []storage.Revision{{Number: m.head()}}, nil
	}
	return nil, m.changed
}

func (f *memoryFeed) changes(revision int64) (changes []storage.Change) {
	m := f.source
	for _, v := range m.history[revision] {
		if v.lost || !f.scope.Contains(v.key) {
			continue
		}
		change := storage.Change{Key: v.key, Item: m.item(v), Created: v.previous.pod == nil}
		if f.opts.Previous {
			change.Previous = m.item(*v.previous)
		}
		changes = append(changes, change)
	}
	return changes
}

func (f *memoryFeed) Revisions() <-chan []storage.Revision { return f.out }

func (f *memoryFeed) Err() error { return context.Cause(f.ctx) }

func (f *memoryFeed) Broken() bool { return f.ctx.Err() != nil }

func (f *memoryFeed) RequestProgress() {
	m := f.source
	m.change(func() {
		m.calls.progress++
		f.asked = f.asked || !m.faults.dropsProgress
	})
}

func (f *memoryFeed) Close() {
	f.cancel(nil)
	for range f.out { // This waits until run has returned.
	}
	f.closed.Store(true)
}
