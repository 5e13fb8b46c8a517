package robustness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

const (
	keys        = 12
	callTimeout = 2 * time.Second
)

// round records what the clients see between two checks.
type round struct {
	*world
	namespace string
	// first is the revision at which the round starts. The truth covers what comes after it.
	first int64
	began time.Time
	// seen is the newest revision that any call has returned.
	seen atomic.Int64
	// misled says that a cache may not have noticed a restore yet. Until it has, a
	// read at a revision may be of either history, so the clients make none.
	misled atomic.Bool
	// counted is what the metrics said before the round.
	counted counts

	mu sync.Mutex
	History
}

func (r *round) record(add func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	add()
}

func (r *round) saw(revision int64) {
	r.record(func() { r.seen.Store(max(r.seen.Load(), revision)) })
}

func (r *round) now() int64 { return int64(time.Since(r.began)) }

// client is one goroutine's choices.
type client struct {
	*round
	*rand.Rand
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// call is one request to one instance.
type call struct {
	store apistorage.Interface
	round *round
	Failure
}

func (c client) call() call { return c.callTo(c.IntN(len(c.instances))) }

func (r *round) callTo(i int) call {
	began := r.now()
	return call{r.instances[i].Load().Interface, r, Failure{Instance: i, Call: began}}
}

// end records an error if it is a 410 or a 500. A timeout, a 429 and etcd's own
// errors say only that the client should try again.
func (c *call) end(err error, position int64) {
	var status apierrors.APIStatus
	switch {
	case errors.As(err, &status):
		c.Code = status.Status().Code
	case apistorage.IsInternalError(err), apistorage.IsCorruptObject(err):
		c.Code = http.StatusInternalServerError
	}
	if c.Code != http.StatusGone && c.Code != http.StatusInternalServerError {
		return
	}
	c.Message = err.Error()
	c.Position = position
	c.Compacted = c.round.compacted.Load()
	c.Return = c.round.now()
	c.round.record(func() { c.round.Failures = append(c.round.Failures, c.Failure) })
}

// excuse records a fault from which an instance has just recovered.
func (r *round) excuse(kind FaultKind, i int, began int64) {
	fault := Fault{Kind: kind, Instance: i, Began: began, Ended: r.now()}
	fault.Revision = r.mark()
	r.record(func() { r.Faults = append(r.Faults, fault) })
}

func (c client) selector() Selector { return pick[Selector](c.Rand, "", "red", "blue") }

// earlier returns a revision of this round, most often a recent one.
func (c client) earlier() int64 {
	seen := c.seen.Load()
	return max(c.first, seen-c.Int64N(pick[int64](c.Rand, 5, 50, 500)))
}

func (s Selector) String() string {
	if s == "" {
		return ""
	}
	return "color=" + string(s)
}

func objectOf(obj runtime.Object) Object {
	if shared, ok := obj.(runtime.CacheableObject); ok {
		obj = shared.GetObject()
	}
	pod := obj.(*example.Pod)
	revision, _ := apistorage.APIObjectVersioner{}.ObjectResourceVersion(pod)
	if pod.Name == "" {
		return Object{Revision: int64(revision)}
	}
	return Object{pod.Namespace + "/" + pod.Name, pod.Labels["value"], pod.Labels["color"], int64(revision)}
}

func (c client) operate() {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	op := Operation{Verb: pick(c.Rand, Get, Put, Put, Put, Delete), Key: fmt.Sprint(c.namespace, "/p", c.IntN(keys)), Call: c.now()}
	out := &example.Pod{}
	var err error
	key := "/pods/" + op.Key
	to := c.call()
	switch op.Verb {
	case Get:
		err = to.store.Get(ctx, key, apistorage.GetOptions{}, out)
		op.Saw = objectOf(out).Value
	case Delete:
		err = to.store.Delete(ctx, key, out, nil, apistorage.ValidateAllObjectFunc, nil, apistorage.DeleteOptions{})
		op.Saw = objectOf(out).Value
	case Put:
		op.Wrote = fmt.Sprintf("%x", c.Uint64())
		podLabels := "value=" + op.Wrote + ",color=" + pick(c.Rand, "red", "blue")
		err = to.store.GuaranteedUpdate(ctx, key, out, true, nil, apistorage.SimpleUpdate(func(old runtime.Object) (runtime.Object, error) {
			op.Saw = objectOf(old).Value
			return fixture.Pod(op.Key, podLabels), nil
		}), nil)
	}
	op.Return = c.now()
	to.end(err, 0)
	op.Failed = err != nil && !apistorage.IsNotFound(err)
	c.saw(objectOf(out).Revision)
	if !op.Failed || op.Verb != Get {
		c.record(func() { c.Operations = append(c.Operations, op) })
	}
}

// list reads consistently, from a lower bound, or at an exact revision. Each page may go to another instance.
func (c client) list() {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	l := List{Selector: c.selector(), AtLeast: c.seen.Load()}
	opts := fixture.At("", l.Selector.String())
	match := pick(c.Rand, "", "", metav1.ResourceVersionMatchNotOlderThan, metav1.ResourceVersionMatchExact)
	limit := pick[int64](c.Rand, 0, 0, 4)
	if c.misled.Load() {
		match = ""
		limit = 0
	}
	var position int64
	if match != "" {
		l.AtLeast = c.earlier()
		position = l.AtLeast
		opts.ResourceVersion = fmt.Sprint(l.AtLeast)
		opts.ResourceVersionMatch = match
	}
	opts.Predicate.Limit = limit
	for l.Revision == 0 || opts.Predicate.Continue != "" {
		page := &example.PodList{}
		to := c.call()
		if err := to.store.GetList(ctx, "/pods", opts, page); err != nil {
			to.end(err, cmp.Or(l.Revision, position))
			return
		}
		if l.Revision == 0 {
			l.Revision = fixture.Revision(c.t, page.ResourceVersion)
		}
		for i := range page.Items {
			l.Items = append(l.Items, objectOf(&page.Items[i]))
		}
		opts.ResourceVersion = ""
		opts.ResourceVersionMatch = ""
		opts.Predicate.Continue = page.Continue
	}
	if match == metav1.ResourceVersionMatchExact && l.Revision != l.AtLeast {
		c.t.Errorf("a list at exactly %d is at %d", l.AtLeast, l.Revision)
	}
	c.saw(l.Revision)
	c.record(func() { c.Lists = append(c.Lists, l) })
}

// watch reads one watch for a while: from a revision or, with zero, a watch-list.
func (c client) watch(selector Selector, from int64) (w Watch, expired bool) {
	// The deadline brings a bookmark, halfway.
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(200+c.IntN(1500))*time.Millisecond)
	defer cancel()
	atLeast := c.seen.Load()
	opts := fixture.WatchList(selector.String())
	if from != 0 {
		opts.ResourceVersion = fmt.Sprint(from)
		opts.ResourceVersionMatch = ""
		opts.SendInitialEvents = nil
	}
	w = Watch{Selector: selector, From: from}
	to := c.call()
	stream, err := to.store.Watch(ctx, "/pods", opts)
	if err != nil {
		to.end(err, from)
		return w, false
	}
	time.Sleep(pick(c.Rand, 0, 0, 0, 500*time.Millisecond)) // Some clients are slow.
	return c.read(ctx, to, stream, w, atLeast, math.MaxInt64)
}

// read records a watch until it ends or reaches the revision last. Initial events
// must be no older than atLeast.
func (c client) read(ctx context.Context, to call, stream watch.Interface, w Watch, atLeast, last int64) (_ Watch, expired bool) {
	defer stream.Stop()
	to.Watch = true
	initial := List{Selector: w.Selector, AtLeast: atLeast}
	for event := range stream.ResultChan() {
		if status, failed := event.Object.(*metav1.Status); failed {
			to.end(apierrors.FromObject(status), w.Position())
			continue
		}
		e := Event{event.Type, objectOf(event.Object)}
		switch {
		case w.From != 0:
			w.Events = append(w.Events, e)
		case e.Type == watch.Added:
			initial.Items = append(initial.Items, e.Object)
		default:
			initial.Revision = e.Revision
			w.From = e.Revision
			c.record(func() { c.Lists = append(c.Lists, initial) })
		}
		if w.Position() >= last {
			break
		}
	}
	w.Error = to.Message
	// A store that is closed or rebuilt inside a revision says so, and that ends the client's claim to resume.
	w.Closed = ctx.Err() == nil && !to.interrupted() && !to.rebuilt() && w.Position() < last
	if w.From != 0 {
		c.record(func() { c.Watches = append(c.Watches, w) })
	}
	return w, to.Code == http.StatusGone && !to.interrupted()
}

// follow watches and resumes until it has seen the revision in end, which is zero until the round ends.
func (c client) follow(end *atomic.Int64) {
	selector := c.selector()
	from := int64(0)
	for deadline := time.Now().Add(roundLength + 2*fixture.Timeout); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		w, expired := c.watch(selector, from)
		from = w.Position()
		switch {
		case end.Load() != 0 && from >= end.Load():
			return
		case expired, c.misled.Load():
			from = 0
		case end.Load() == 0:
			from = pick(c.Rand, from, from, 0, c.earlier())
		}
	}
	c.t.Errorf("a watcher is stuck at revision %d of %d", from, end.Load())
}
