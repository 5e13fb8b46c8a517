package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/storage"
)

const (
	// confirmers is how many look-ups a poll makes at once.
	confirmers = 8
	// maxAbsences bounds the unknown names that are remembered between two polls.
	maxAbsences = 10_000
)

// Poll describes a source that can only be asked for all its objects.
type Poll[S any] struct {
	// List returns them all. It is required, and never called twice at once. After
	// an error, or an object that cannot be converted, the view stays as it was.
	List func(context.Context) ([]S, error)
	// Every is the pause between two calls of List. The default is 30 s. Each call
	// costs a conversion and a comparison of every object.
	Every time.Duration
	// Timeout bounds each call, and all the look-ups after one poll. The default is one minute.
	Timeout time.Duration

	// LookUp returns one object by its served name, and is trusted over List. It is
	// optional, and may be called concurrently for different names. It is called:
	//   - for a get, list or watch that is pinned to one name, if that is consistent
	//     or the view lacks the object;
	//   - after a poll, for each object that the poll lacks, and each on which it
	//     contradicts a look-up.
	LookUp func(ctx context.Context, namespace, name string) (obj S, found bool, err error)
}

// FromPoll derives a view from a function that is called at start and then at
// intervals, however many clients there are.
//
// A consistent read has the last poll that succeeded, and every look-up since.
// Revisions hold for one run of one server; any other gets 410.
func FromPoll[S any](poll Poll[S]) Source[S] {
	poll.Every = cmp.Or(poll.Every, 30*time.Second)
	poll.Timeout = cmp.Or(poll.Timeout, time.Minute)
	return Source[S]{func(m *mapper[S], running *group.Group) (*origin, error) {
		if poll.List == nil || poll.Every < 0 || poll.Timeout < 0 {
			return nil, errors.New("a poll needs List, and no negative duration")
		}
		b := newLedgerOrigin()
		p := &poller[S]{Poll: poll, mapper: m, ledger: b.ledger, turns: map[string]*turn{}}
		if poll.LookUp != nil {
			b.lookUp = p.lookUpForRequest
		}
		running.Go(p.run)
		return b, nil
	}}
}

// poller writes polls and look-ups to a ledger. One goroutine polls, and any may look up.
//
// Invariant: turns has exactly the keys that have a look-up running or waiting.
type poller[S any] struct {
	Poll[S]
	mapper *mapper[S]
	ledger *ledger
	// absences counts the unknown names that were looked up in vain since the last poll.
	absences atomic.Int64

	mu    sync.Mutex
	turns map[string]*turn
}

// turn orders the look-ups of one key, so that an older answer cannot follow a newer.
type turn struct {
	// held is a lock. It is a channel, so that a cancelled request can stop waiting for it.
	held chan struct{}
	// users counts the look-ups that run or wait. The poller's lock guards it.
	users int
	// answered is when the last successful look-up began. held guards it.
	answered time.Time
}

func (p *poller[S]) run(ctx context.Context) {
	var pause time.Duration
	for group.Sleep(ctx, pause) {
		err := p.poll(ctx)
		_ = p.mapper.report(ctx, err) // the next poll is the retry
		pause = p.Every
		// Nothing is served until a poll succeeds, so the first is retried sooner.
		if !p.ledger.isFilled() {
			pause = min(pause, time.Second)
		}
	}
}

func (p *poller[S]) poll(ctx context.Context) error {
	call, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	sources, err := p.List(call)
	if err != nil {
		return err
	}
	items := make(map[string]storage.Item, len(sources))
	for i, source := range sources {
		key, obj, err := p.mapper.serve(ledgerPrefix, source)
		switch {
		case err != nil:
			return fmt.Errorf("converting object %d of the poll: %w", i, err)
		case present(items[key]):
			return fmt.Errorf("the poll has %s twice", strings.TrimPrefix(key, ledgerPrefix+"/"))
		case obj != nil:
			items[key] = storage.Item{Stamp: storage.Stamp{Key: key}, Object: obj}
		}
	}

	var certain []edit
	var doubted []string
	for _, e := range p.ledger.differences(items) {
		// A poll may be late, so it can neither overrule a look-up nor delete by itself.
		doubtful := e.changes && e.from != nil && (e.from.lookedUp || !e.to.exists())
		if doubtful && p.LookUp != nil {
			doubted = append(doubted, e.to.Key)
		} else {
			certain = append(certain, e)
		}
	}
	p.ledger.commit(certain...) // an edit that no longer applies has lost to a look-up
	p.ledger.markFilled()

	p.absences.Store(0)

	// What is not confirmed in time stays as it is until the next poll.
	ctx, cancel = context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	var confirming errgroup.Group
	confirming.SetLimit(confirmers)
	for _, key := range doubted {
		confirming.Go(func() error { return p.lookUp(ctx, key) })
	}
	return confirming.Wait()
}

func (p *poller[S]) lookUpForRequest(ctx context.Context, key string) error {
	select {
	case <-p.ledger.filled:
	case <-time.After(time.Second):
		return errNotFilled()
	}
	err := p.lookUp(ctx, key)
	err = p.mapper.report(ctx, err)
	if err != nil {
		// Whatever the error says, it must not pass for NotFound.
		return apierrors.NewServiceUnavailable(err.Error())
	}
	return nil
}

// lookUp brings a key up to date, as of its call or later.
func (p *poller[S]) lookUp(ctx context.Context, key string) error {
	arrived := time.Now()
	t, leave := p.join(key)
	defer leave()
	select {
	case t.held <- struct{}{}:
		defer func() { <-t.held }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for !t.answered.After(arrived) {
		began := time.Now()
		from := p.ledger.get(key)
		item, err := p.fetch(ctx, key)
		if err != nil {
			return fmt.Errorf("looking up %s: %w", strings.TrimPrefix(key, ledgerPrefix+"/"), err)
		}
		e := propose(from, item)
		// An absence is remembered too, or a late poll would bring the object back.
		e.to.lookedUp = true
		if from == nil && !present(item) {
			absences := p.absences.Add(1)
			e.to.lookedUp = absences <= maxAbsences
		}
		applied := p.ledger.commit(e)
		if applied {
			t.answered = began
			break
		}
		// A poll came between, and no one knows which of the two is newer.
	}
	return nil
}

func (p *poller[S]) fetch(ctx context.Context, key string) (storage.Item, error) {
	item := storage.Item{Stamp: storage.Stamp{Key: key}}
	if err := ctx.Err(); err != nil {
		return item, err
	}
	ctx, cancel := context.WithTimeout(ctx, p.Timeout)
	defer cancel()
	namespace, name := path.Split(strings.TrimPrefix(key, ledgerPrefix+"/"))
	source, found, err := p.LookUp(ctx, strings.TrimSuffix(namespace, "/"), name)
	if err != nil || !found {
		return item, err
	}
	servedKey, obj, err := p.mapper.serve(ledgerPrefix, source)
	item.Object = obj
	if obj != nil && servedKey != key {
		err = errors.New("the result has another name")
	}
	return item, err
}

func (p *poller[S]) join(key string) (t *turn, leave func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	t = p.turns[key]
	if t == nil {
		t = &turn{held: make(chan struct{}, 1)}
		p.turns[key] = t
	}
	t.users++
	return t, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		t.users--
		if t.users == 0 {
			delete(p.turns, key)
		}
	}
}
