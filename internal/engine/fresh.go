package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/request"
)

const (
	// startPatience is how long a request waits for the capability and for the
	// fill. It is short because a waiting request holds its seats.
	startPatience = time.Second
	// readPatience is how long a read waits for the cache to reach a revision.
	readPatience = 3 * time.Second
)

// These say why the cache cannot answer a read. Each completes "the cache of pods".
// The first ends in upstream's words for the same.
var (
	errFilling    = errors.New("is being filled: storage is (re)initializing")
	errLagging    = errors.New("is behind its source")
	errNoProgress = errors.New("cannot ask its source for progress")
)

func unanswerable(err error) bool {
	return errors.Is(err, errFilling) || errors.Is(err, errLagging) || errors.Is(err, errNoProgress) || errors.Is(err, errSilent)
}

// tooManyRequests asks the client to try again in a second.
func (r *resource) tooManyRequests(why error) error {
	return apierrors.NewTooManyRequests(fmt.Sprintf("the cache of %s %v", r.name, why), 1)
}

// freshness makes readers wait for an edition that is new enough. It is safe for
// concurrent use.
//
// Invariant: it asks for progress only while a reader waits, and the source is supported.
type freshness struct {
	resource *resource
	shelf    *shelf
	features *feature.Checker
	running  *group.Group

	head  *head
	pacer pacer
	lag   lagMeter
}

func newFreshness(r *resource, shelf *shelf, features *feature.Checker, running *group.Group) *freshness {
	f := &freshness{resource: r, shelf: shelf, features: features, running: running}
	f.head = newHead(r.source, shelf, &f.lag, running)
	return f
}

// target is the revision that a reader waits for.
type target struct {
	revision int64
	// current says that the revision was read from the source for this reader.
	// So the source has it, and only a live edition will do.
	current bool
}

func (t target) metBy(ed *edition) bool {
	return ed.filled() && ed.revision >= t.revision && (ed.live() || !t.current)
}

// await returns an edition that is no older than age allows. Its errors are the
// unanswerable ones, "too large resource version", and the source's.
func (f *freshness) await(ctx context.Context, age request.Age) (*edition, error) {
	return f.awaitSince(ctx, time.Now(), age, readPatience)
}

// awaitSince is await for a request that began earlier, or has its own patience.
func (f *freshness) awaitSince(ctx context.Context, began time.Time, age request.Age, patience time.Duration) (ed *edition, err error) {
	defer func() {
		if err == nil {
			mark(ctx, eventFresh)
		}
	}()
	t := target{revision: age.Revision, current: age.Latest}
	if ed := f.shelf.load(); !age.Latest && t.metBy(ed) {
		mark(ctx, eventWaiting)
		return ed, nil
	}
	start := began.Add(startPatience)
	if age.Latest && f.capability(ctx, start).State != feature.Supported {
		return nil, errNoProgress
	}
	ed, err = f.filled(ctx, start)
	if err != nil {
		return nil, err
	}
	if !t.metBy(ed) && f.capability(ctx, start).State != feature.Supported {
		return nil, errNoProgress
	}
	if age.Latest {
		t.revision, err = f.aim(ctx, ed, began.Add(patience))
		if err != nil {
			return nil, err
		}
	}

	mark(ctx, eventWaiting)
	defer f.resource.metrics.Waited(began)
	ed, err = f.reach(ctx, t, began.Add(min(patience, readPatience)))
	if !errors.Is(err, errLagging) {
		return ed, err
	}
	// Either the cache is late, or the revision has not been written yet.
	if !t.current {
		if err := f.proveRevision(ctx, t.revision, time.Now()); err != nil {
			return nil, err
		}
	}
	return f.reach(ctx, t, began.Add(patience))
}

// aim returns the revision that a consistent read must wait for.
func (f *freshness) aim(ctx context.Context, ed *edition, deadline time.Time) (int64, error) {
	if ed.live() && f.pacer.anticipate(ed) {
		ed.feed.RequestProgress()
	}
	current, err := f.head.current(ctx, deadline)
	if err != nil {
		return 0, err
	}
	mark(ctx, eventRevision)
	f.pacer.found(ed.revision < current)
	return current, nil
}

// reach waits for an edition that meets a target. Readers on their way here are
// the only cause of progress requests.
func (f *freshness) reach(ctx context.Context, t target, deadline time.Time) (*edition, error) {
	for waited := false; ; waited = true {
		ed := f.shelf.load()
		met := t.metBy(ed)
		if met && waited {
			f.pacer.satisfied()
		}
		switch {
		case met:
			return ed, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case !f.supported():
			return nil, errNoProgress
		case f.over(deadline):
			return nil, errLagging
		}
		f.waitFor(ctx, ed.stale, f.urge(ed, t))
	}
}

// urge asks for progress if that is due, and returns when to look again.
func (f *freshness) urge(ed *edition, t target) time.Time {
	if !ed.live() {
		return time.Now().Add(lastProgressRetry)
	}
	if t.current {
		f.lag.note(ed, t.revision)
	}
	send, next := f.pacer.due(ed, t)
	if send {
		ed.feed.RequestProgress()
	}
	return next
}

// proveRevision gives the source until a deadline to reach a revision.
func (f *freshness) proveRevision(ctx context.Context, revision int64, deadline time.Time) error {
	for revision > f.shelf.load().revision {
		current, err := f.head.recent(ctx, time.Now().Add(readPatience))
		if err != nil || current >= revision {
			return err
		}
		if f.over(deadline) || ctx.Err() != nil {
			return request.TooLarge(revision, current)
		}
		f.waitFor(ctx, nil, time.Now().Add(headPoll))
	}
	return nil
}

// filled returns the current edition, waiting until a deadline for there to be one.
func (f *freshness) filled(ctx context.Context, deadline time.Time) (*edition, error) {
	for {
		ed := f.shelf.load()
		if ed.filled() {
			return ed, nil
		}
		published := f.waitFor(ctx, ed.stale, deadline)
		if !published {
			return nil, errFilling
		}
	}
}

// capability returns the source's, waiting until a deadline for it to be known.
func (f *freshness) capability(ctx context.Context, deadline time.Time) feature.Status {
	for {
		status, stale := f.features.RequestWatchProgress()
		if status.State != feature.Unknown {
			return status
		}
		changed := f.waitFor(ctx, stale, deadline)
		if !changed {
			return status
		}
	}
}

// status returns the source's capability as it is now.
func (f *freshness) status() feature.Status {
	status, _ := f.features.RequestWatchProgress()
	return status
}

func (f *freshness) supported() bool { return f.status().State == feature.Supported }

// over reports whether a deadline has come, or the engine is closed.
func (f *freshness) over(deadline time.Time) bool {
	return !time.Now().Before(deadline) || f.running.Context().Err() != nil
}

// waitFor reports whether the event came before the deadline.
func (f *freshness) waitFor(ctx context.Context, event <-chan struct{}, deadline time.Time) bool {
	timer := time.NewTimer(time.Until(deadline))
	defer timer.Stop()
	select {
	case <-event:
		return true
	case <-timer.C:
	case <-ctx.Done():
	case <-f.running.Context().Done():
	}
	return false
}

// reset forgets the revisions of an era that has ended.
func (f *freshness) reset() {
	f.pacer.reset()
	f.lag.reset()
}
