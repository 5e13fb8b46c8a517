package harm

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
)

var errCut = errors.New("the rest of a revision is lost")

// event is what a watcher must receive next.
type event struct {
	kind     watch.EventType
	name     string
	revision int64
}

// Outcomes counts the watchers by how they ended.
type Outcomes struct {
	// Served watchers got every event.
	Served int
	// Expired watchers got 410, after every event up to then.
	Expired int
	// Cut watchers lost the rest of a revision: their watch ended inside it, or went on with a later one.
	Cut int
	// Reopened counts the watches that were closed without an error, and resumed.
	Reopened int
}

func (o *Outcomes) add(other Outcomes) {
	o.Served += other.Served
	o.Expired += other.Expired
	o.Cut += other.Cut
	o.Reopened += other.Reopened
}

// watcher is a client that knows which events it must get. It reads only when told to.
type watcher struct {
	store    storage.Interface
	resource resource
	// name, if set, narrows the watch to one object.
	name string
	// after is the revision of the last event, or the one to start from.
	after int64
	// pause is how long the client takes over each event.
	pause time.Duration

	watch watch.Interface
}

func (w *watcher) open(ctx context.Context) (err error) {
	key := w.resource.root()
	opts := storage.ListOptions{
		ResourceVersion: strconv.FormatInt(w.after, 10), Recursive: true,
		Predicate: storage.SelectionPredicate{Label: labels.Everything(), Field: fields.Everything(), GetAttrs: storage.DefaultNamespaceScopedAttr},
	}
	if w.name != "" {
		key = w.resource.key(w.name)
		opts.Recursive = false
		opts.Predicate.Field = fields.OneTermEqualSelector("metadata.name", w.name)
	}
	w.watch, err = w.store.Watch(ctx, key, opts)
	return err
}

// read receives the wanted events. Like an informer, it resumes a watch that the server closes.
func (w *watcher) read(ctx context.Context, want []event) (Outcomes, error) {
	defer func() {
		if w.watch != nil {
			w.watch.Stop()
		}
	}()
	var outcome Outcomes
	for len(want) > 0 {
		// Every layer closes the channel when the context ends.
		got, open := <-w.watch.ResultChan()
		var err error
		switch {
		case open && got.Type != watch.Error:
			err = w.accept(got, want[0])
			want = want[1:]
		case open && !expired(got):
			err = apierrors.FromObject(got.Object)
		case ctx.Err() != nil:
			err = ctx.Err()
		case w.after == want[0].revision:
			err = errCut
		case open:
			outcome.Expired++
			return outcome, nil
		default:
			outcome.Reopened++
			w.watch.Stop()
			err = w.open(ctx)
		}
		if errors.Is(err, errCut) {
			outcome.Cut++
			return outcome, nil
		}
		if err != nil {
			return outcome, fmt.Errorf("the watch of %s, after revision %d: %w", w.resource, w.after, err)
		}
	}
	outcome.Served++
	return outcome, nil
}

func (w *watcher) accept(received watch.Event, want event) error {
	obj, ok := received.Object.(metav1.Object)
	if !ok {
		return fmt.Errorf("got a %T, want %+v", received.Object, want)
	}
	revision, err := strconv.ParseInt(obj.GetResourceVersion(), 10, 64)
	if err != nil {
		return err
	}
	got := event{kind: received.Type, name: obj.GetName(), revision: revision}
	if w.after == want.revision && revision > want.revision {
		return errCut
	}
	if got != want {
		return fmt.Errorf("got %+v, want %+v", got, want)
	}
	w.after = revision
	time.Sleep(w.pause)
	return nil
}

func expired(failure watch.Event) bool {
	err := apierrors.FromObject(failure.Object)
	return apierrors.IsResourceExpired(err) || apierrors.IsGone(err)
}

// follow opens the watch and reads it.
func (w *watcher) follow(ctx context.Context, want []event) (Outcomes, error) {
	if err := w.open(ctx); err != nil {
		return Outcomes{}, err
	}
	return w.read(ctx, want)
}

// together runs a number of clients at once.
func together(clients int, run func(i int) (Outcomes, error)) (Outcomes, error) {
	outcomes := make([]Outcomes, clients)
	errs := make([]error, clients)
	var running sync.WaitGroup
	for i := range clients {
		running.Go(func() { outcomes[i], errs[i] = run(i) })
	}
	running.Wait()
	var sum Outcomes
	for _, outcome := range outcomes {
		sum.add(outcome)
	}
	return sum, errors.Join(errs...)
}

// inTurn runs a number of clients, one after another.
func inTurn(clients int, run func(i int) (Outcomes, error)) (Outcomes, error) {
	var sum Outcomes
	for i := range clients {
		outcome, err := run(i)
		if err != nil {
			return sum, err
		}
		sum.add(outcome)
	}
	return sum, nil
}
