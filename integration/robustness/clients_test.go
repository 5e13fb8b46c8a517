package robustness

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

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

func (c client) store() apistorage.Interface {
	return c.instances[c.IntN(len(c.instances))].Load().Interface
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
	switch op.Verb {
	case Get:
		err = c.store().Get(ctx, key, apistorage.GetOptions{}, out)
		op.Saw = objectOf(out).Value
	case Delete:
		err = c.store().Delete(ctx, key, out, nil, apistorage.ValidateAllObjectFunc, nil, apistorage.DeleteOptions{})
		op.Saw = objectOf(out).Value
	case Put:
		op.Wrote = fmt.Sprintf("%x", c.Uint64())
		podLabels := "value=" + op.Wrote + ",color=" + pick(c.Rand, "red", "blue")
		err = c.store().GuaranteedUpdate(ctx, key, out, true, nil, apistorage.SimpleUpdate(func(old runtime.Object) (runtime.Object, error) {
			op.Saw = objectOf(old).Value
			return fixture.Pod(op.Key, podLabels), nil
		}), nil)
	}
	op.Return = c.now()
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
	if match != "" {
		l.AtLeast = c.earlier()
		opts.ResourceVersion = fmt.Sprint(l.AtLeast)
		opts.ResourceVersionMatch = match
	}
	opts.Predicate.Limit = pick[int64](c.Rand, 0, 0, 4)
	for l.Revision == 0 || opts.Predicate.Continue != "" {
		page := &example.PodList{}
		if c.store().GetList(ctx, "/pods", opts, page) != nil {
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
func (c client) watch(selector Selector, from int64) Watch {
	// The deadline brings a bookmark, halfway.
	ctx, cancel := context.WithTimeout(context.Background(), time.Duration(200+c.IntN(1500))*time.Millisecond)
	defer cancel()
	initial := List{Selector: selector, AtLeast: c.seen.Load()}
	w := Watch{Selector: selector, From: from}
	opts := fixture.WatchList(selector.String())
	if from != 0 {
		opts.ResourceVersion = fmt.Sprint(from)
		opts.ResourceVersionMatch = ""
		opts.SendInitialEvents = nil
	}
	stream, err := c.store().Watch(ctx, "/pods", opts)
	if err != nil {
		return w
	}
	time.Sleep(pick(c.Rand, 0, 0, 0, 500*time.Millisecond)) // Some clients are slow.
	warned := false
	for event := range stream.ResultChan() {
		if status, failed := event.Object.(*metav1.Status); failed {
			// A store that is closed inside a revision says so, and that ends the client's claim to resume.
			warned = strings.Contains(status.Message, "closed") || strings.Contains(status.Message, "context canceled")
			w.Expired = status.Code == http.StatusGone && !warned
			w.Compacted = c.compacted.Load()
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
	}
	w.Closed = ctx.Err() == nil && !warned
	if w.From != 0 {
		c.record(func() { c.Watches = append(c.Watches, w) })
	}
	return w
}

// follow watches and resumes until it has seen the revision in end, which is zero until the round ends.
func (c client) follow(end *atomic.Int64) {
	selector := c.selector()
	from := int64(0)
	for deadline := time.Now().Add(roundLength + 2*fixture.Patience); time.Now().Before(deadline); time.Sleep(5 * time.Millisecond) {
		w := c.watch(selector, from)
		from = w.Position()
		switch {
		case end.Load() != 0 && from >= end.Load():
			return
		case w.Expired:
			from = 0
		case end.Load() == 0:
			from = pick(c.Rand, from, from, 0, c.earlier())
		}
	}
	c.t.Errorf("a watcher is stuck at revision %d of %d", from, end.Load())
}
