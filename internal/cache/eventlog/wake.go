package eventlog

import (
	"sync"
	"time"
)

// Waking a cursor costs as much as sending it several events. So after manyCursors or more
// have been woken, the next events gather during a pause: pausePerCursor for each cursor, up to maxPause.
const (
	manyCursors    = 100
	pausePerCursor = 20 * time.Microsecond
	maxPause       = 20 * time.Millisecond
)

// WakeBatch is the cursors that are to be woken. One goroutine wakes them all,
// so an idle watcher needs none of its own.
type WakeBatch []*Cursor

// Wake wakes each cursor.
func (b WakeBatch) Wake() {
	for _, c := range b {
		c.wake()
	}
}

// Waker wakes batches without holding up its caller. The zero value is ready, and any goroutine may use it.
//
// Invariant: cursors are pending only during a pause, whose end wakes them.
type Waker struct {
	mu      sync.Mutex
	pending WakeBatch
	pause   *time.Timer
	running sync.WaitGroup
}

// Wake has a batch woken at once, or at the end of the current pause.
func (w *Waker) Wake(batch WakeBatch) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pause != nil {
		w.pending = append(w.pending, batch...)
		return
	}
	w.start(batch)
}

func (w *Waker) start(batch WakeBatch) {
	if len(batch) > 0 {
		w.running.Go(batch.Wake)
	}
	if len(batch) >= manyCursors {
		w.pause = time.AfterFunc(min(time.Duration(len(batch))*pausePerCursor, maxPause), w.endPause)
	}
}

func (w *Waker) endPause() {
	w.mu.Lock()
	defer w.mu.Unlock()
	batch := w.pending
	w.pending, w.pause = nil, nil
	w.start(batch)
}

// Close drops what is pending, and waits for the batches that are being woken. No Wake may follow.
func (w *Waker) Close() {
	w.mu.Lock()
	w.pending = nil
	w.mu.Unlock()
	w.running.Wait()
}
