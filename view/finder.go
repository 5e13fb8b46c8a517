package view

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/freshet-io/freshet/storage"
)

const (
	// maxAbsences bounds the unknown names that are remembered.
	maxAbsences = 10_000
	// maxStuckLookUps bounds those that have ignored their deadline.
	maxStuckLookUps = 1000
)

// finder writes look-ups to a ledger. It is safe for concurrent use.
//
// Invariant: turns has exactly the keys that have a look-up running or waiting.
type finder[S any] struct {
	poll   Poll[S]
	mapper *mapper[S]
	ledger *ledger
	// calls gives nil for an object that is not found.
	calls calls[*S]

	mu    sync.Mutex
	turns map[string]*turn
}

// turn orders the look-ups of one key, so that an older answer cannot follow a newer.
type turn struct {
	// held is a lock. It is a channel, so that a cancelled request can stop waiting for it.
	held chan struct{}
	// users counts the look-ups that run or wait. The finder's lock guards it.
	users int
	// answered is when the last successful look-up began. held guards it.
	answered time.Time
}

func newFinder[S any](poll Poll[S], m *mapper[S], l *ledger) *finder[S] {
	return &finder[S]{poll: poll, mapper: m, ledger: l, calls: calls[*S]{maxAbandoned: maxStuckLookUps}, turns: map[string]*turn{}}
}

// forPoll leaves a key as it is if the look-up fails. The next poll asks again.
func (f *finder[S]) forPoll(ctx context.Context, key string) {
	_ = f.mapper.report(ctx, f.lookUp(ctx, key))
}

func (f *finder[S]) forRequest(ctx context.Context, key string) error {
	select {
	case <-f.ledger.filled:
	case <-time.After(time.Second):
		return errNotFilled()
	}
	err := f.mapper.report(ctx, f.lookUp(ctx, key))
	// Whatever the error says, it must not pass for NotFound.
	if err != nil && f.mapper.access != nil {
		// It may quote an object that is not the user's.
		return apierrors.NewServiceUnavailable("the look-up has failed; the server's log has the cause")
	}
	if err != nil {
		return apierrors.NewServiceUnavailable(err.Error())
	}
	return nil
}

// lookUp brings a key up to date, as of its call or later.
func (f *finder[S]) lookUp(ctx context.Context, key string) error {
	arrived := time.Now()
	t, leave := f.join(key)
	defer leave()
	select {
	case t.held <- struct{}{}:
		defer func() { <-t.held }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for !t.answered.After(arrived) {
		began := time.Now()
		from := f.ledger.get(key)
		item, err := f.fetch(ctx, key)
		if err != nil {
			return fmt.Errorf("looking up %s: %w", strings.TrimPrefix(key, ledgerPrefix+"/"), err)
		}
		e := propose(from, item)
		// An absence is remembered too, or a late poll would bring the object back.
		if from != nil || present(item) || f.ledger.absences.Load() < maxAbsences {
			e.to.lookedUp = time.Now()
		}
		applied := f.ledger.commit(e)
		if applied {
			t.answered = began
			break
		}
		// A poll came between, and no one knows which of the two is newer.
	}
	return nil
}

func (f *finder[S]) fetch(ctx context.Context, key string) (storage.Item, error) {
	item := storage.Item{Stamp: storage.Stamp{Key: key}}
	if err := ctx.Err(); err != nil {
		return item, err
	}
	ctx, cancel := context.WithTimeout(ctx, f.poll.Timeout)
	defer cancel()
	id := idOfKey(ledgerPrefix, key)
	source, err := f.calls.do(ctx, key, func() (*S, error) {
		source, found, err := f.poll.LookUp(ctx, id.Namespace, id.Name)
		if !found {
			return nil, err
		}
		return &source, err
	})
	if err != nil || source == nil {
		return item, err
	}
	servedKey, obj, err := f.mapper.serve(ledgerPrefix, *source, id)
	item.Object = obj
	if obj != nil && servedKey != key {
		err = errors.New("the result has another name")
	}
	return item, err
}

func (f *finder[S]) join(key string) (t *turn, leave func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	t = f.turns[key]
	if t == nil {
		t = &turn{held: make(chan struct{}, 1)}
		f.turns[key] = t
	}
	t.users++
	return t, func() {
		f.mu.Lock()
		defer f.mu.Unlock()
		t.users--
		if t.users == 0 {
			delete(f.turns, key)
		}
	}
}
