package poll

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"

	"github.com/freshet-io/freshet/internal/base/coalesce"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/memstore"
	"github.com/freshet-io/freshet/view/internal/source"
)

const (
	// maxAbsences bounds the unknown names that are remembered.
	maxAbsences = 10_000
	// maxStuckLookUps bounds those that have ignored their deadline.
	maxStuckLookUps = 1000
	// queuedAtOnce look-ups for polls run at once. One that takes longer than slowLookUp goes on, but no longer counts.
	queuedAtOnce = 8
	slowLookUp   = time.Second
)

func (p *poller[S]) startLookUps(running *group.Group) {
	p.lookUpCalls.MaxAbandoned = maxStuckLookUps
	p.lookUps = coalesce.Keyed[string, struct{}]{Call: p.lookUp, Running: running, Timeout: 2 * p.Timeout}
	p.store.LookUp = p.lookUpForRequest
	p.queue = workqueue.NewTyped[string]()
	context.AfterFunc(running.Context(), p.queue.ShutDown)
	running.Go(func(context.Context) { p.workOffQueue(running) })
}

// workOffQueue runs beside the polls, so that a look-up that hangs delays only its own key.
func (p *poller[S]) workOffQueue(running *group.Group) {
	slots := semaphore.NewWeighted(queuedAtOnce)
	for key, closed := p.queue.Get(); !closed && slots.Acquire(running.Context(), 1) == nil; key, closed = p.queue.Get() {
		running.Go(func(ctx context.Context) {
			defer p.queue.Done(key)
			release := sync.OnceFunc(func() { slots.Release(1) })
			defer release()
			defer time.AfterFunc(slowLookUp, release).Stop()
			_, err := p.lookUps.Do(ctx, key)
			_ = p.mapper.Report(ctx, err) // The key stays as it is, and the next poll asks again.
		})
	}
}

// lookUpForRequest answers 503 for any failure, which must not pass for NotFound.
func (p *poller[S]) lookUpForRequest(ctx context.Context, key string) error {
	_, err := p.lookUps.Do(ctx, key)
	switch {
	case p.mapper.Report(ctx, err) == nil:
		return nil
	case p.mapper.Restricted: // The error may quote an object that is not the user's.
		return apierrors.NewServiceUnavailable("the look-up has failed; the server's log has the cause")
	}
	return apierrors.NewServiceUnavailable(err.Error())
}

// lookUp brings a key up to date. If a poll comes between, no one knows which is newer, so it asks again.
func (p *poller[S]) lookUp(ctx context.Context, key string) (struct{}, error) {
	for {
		from := p.store.Get(key)
		item, err := p.fetch(ctx, key)
		if err != nil {
			return struct{}{}, fmt.Errorf("looking up %s: %w", strings.TrimPrefix(key, memstore.Prefix+"/"), err)
		}
		e := memstore.Propose(from, item)
		// An absence is remembered too, or a late poll would bring the object back.
		if from != nil || source.Present(item) || p.store.Absences.Load() < maxAbsences {
			e.To.LookedUp = time.Now()
		}
		if p.store.Commit(e) {
			return struct{}{}, nil
		}
	}
}

func (p *poller[S]) fetch(ctx context.Context, key string) (storage.Item, error) {
	item := storage.Item{Stamp: storage.Stamp{Key: key}}
	if err := ctx.Err(); err != nil {
		return item, err
	}
	ctx, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	id := source.IDOfKey(memstore.Prefix, key)
	original, err := p.lookUpCalls.Do(ctx, key, func() (*S, error) {
		original, found, err := p.LookUp(ctx, id.Namespace, id.Name)
		if !found {
			return nil, err
		}
		return &original, err
	})
	if err != nil || original == nil {
		return item, err
	}
	servedKey, obj, err := p.mapper.Serve(memstore.Prefix, *original, id)
	item.Object = obj
	if obj != nil && servedKey != key {
		err = errors.New("the result has another name")
	}
	return item, err
}
