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
	poll.Every, poll.Timeout = cmp.Or(poll.Every, 30*time.Second), cmp.Or(poll.Timeout, time.Minute)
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

type poller[S any] struct {
	Poll[S]
	mapper   *mapper[S]
	ledger   *ledger
	absences atomic.Int64

	mu    sync.Mutex
	turns map[string]*turn // of the keys being looked up
}

// turn orders the look-ups of one key, so that an older answer cannot follow a newer.
type turn struct {
	held     chan struct{}
	users    int       // the poller's lock guards it
	answered time.Time // when the last one that succeeded began; held guards it
}

func (p *poller[S]) run(ctx context.Context) {
	for pause := time.Duration(0); group.Sleep(ctx, pause); {
		_ = p.mapper.report(ctx, p.poll(ctx)) // the next poll is the retry
		// Until the first poll succeeds, nothing is served.
		if pause = p.Every; !p.ledger.isFilled() {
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
		switch key, obj, err := p.mapper.serve(ledgerPrefix, source); {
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
		if p.LookUp != nil && e.changes && e.from != nil && (e.from.lookedUp || !e.to.exists()) {
			doubted = append(doubted, e.to.Key)
		} else {
			certain = append(certain, e)
		}
	}
	p.ledger.commit(certain...) // an edit that no longer applies has lost to a look-up
	p.ledger.markFilled()

	// What is not confirmed in time stays as it is until the next poll.
	p.absences.Store(0)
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
	if err := p.mapper.report(ctx, p.lookUp(ctx, key)); err != nil {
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
		began, from := time.Now(), p.ledger.get(key)
		item, err := p.fetch(ctx, key)
		if err != nil {
			return fmt.Errorf("looking up %s: %w", strings.TrimPrefix(key, ledgerPrefix+"/"), err)
		}
		e := propose(from, item)
		// An absence is remembered too, or a late poll would bring the object back.
		e.to.lookedUp = from != nil || present(item) || p.absences.Add(1) <= maxAbsences
		if p.ledger.commit(e) {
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
	if item.Object = obj; obj != nil && servedKey != key {
		err = errors.New("the result has another name")
	}
	return item, err
}

func (p *poller[S]) join(key string) (t *turn, leave func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if t = p.turns[key]; t == nil {
		t = &turn{held: make(chan struct{}, 1)}
		p.turns[key] = t
	}
	t.users++
	return t, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if t.users--; t.users == 0 {
			delete(p.turns, key)
		}
	}
}
