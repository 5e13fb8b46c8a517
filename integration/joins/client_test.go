package joins

// This file has the clients of the seeded test, which hold each answer against the model.

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
)

// client sends each request to the next replica. One goroutine owns it.
type client struct {
	trial *trial
	reader
	dice
	api dynamic.ResourceInterface
}

func (tr *trial) newClient(r reader, seed uint64, number int) *client {
	return &client{tr, r, dice{rand.New(rand.NewPCG(seed, uint64(number+1)))}, tr.via(inTurn, r)}
}

func (c *client) revisionOf(obj interface{ GetResourceVersion() string }) int64 {
	revision, err := strconv.ParseInt(obj.GetResourceVersion(), 10, 64)
	assert.NoError(c.trial.t, err)
	return revision
}

// excuse fails the test, unless an error has a cause. restarts is the trial's count from before the request.
// from is zero, or the revision that the request went on from.
func (c *client) excuse(ctx context.Context, err error, restarts, from int64) {
	tr := c.trial
	restarted := restarts%2 == 1 || tr.restarts.Load() != restarts
	switch {
	case ctx.Err() != nil:
	case apierrors.IsResourceExpired(err):
		tooOld := from > 0 && from < tr.startedAt.Load()
		assert.True(tr.t, tooOld || tr.past().accessChanged(c.user, from), "%v got 410 from revision %d: %v", c.reader, from, err)
	default:
		assert.True(tr.t, restarted, "%v: %v", c.reader, err)
	}
}

// checkObject holds an object against the model at the object's own version.
func (c *client) checkObject(served *object) {
	version := c.revisionOf(served)
	want := c.trial.past().shows(reader{admin, c.resource}, version)[served.GetName()]
	assert.Equal(c.trial.t, want, describe(served), "%v: %s at its version %d", c.reader, served.GetName(), version)
}

func (c *client) ask(ctx context.Context) {
	if c.IntN(2) == 0 {
		c.get(ctx)
	} else {
		c.list(ctx)
	}
}

// get must show the object as it was at some time during the call.
func (c *client) get(ctx context.Context) {
	name, began, restarts := c.numbered(""), c.trial.latest.Load(), c.trial.restarts.Load()
	served, err := c.api.Get(ctx, name, metav1.GetOptions{})
	var got string
	switch {
	case err == nil:
		c.checkObject(served)
		got = describe(served)
	case !apierrors.IsNotFound(err):
		c.excuse(ctx, err, restarts, 0)
		return
	}
	var possible []string
	past := c.trial.past()
	for _, w := range past {
		if w.revision >= began {
			possible = append(possible, past.shows(c.reader, w.revision)[name])
		}
	}
	assert.Contains(c.trial.t, possible, got, "%v: a get of %s from revision %d on", c.reader, name, began)
}

// list reads all pages of a list of any kind. It returns nil after an error.
func (c *client) list(ctx context.Context) (got picture, revision int64) {
	least, restarts := c.trial.latest.Load(), c.trial.restarts.Load()
	var options metav1.ListOptions
	switch c.IntN(6) {
	case 0:
		options.ResourceVersion, least = "0", 0
	case 1:
		options.ResourceVersion, options.ResourceVersionMatch = fmt.Sprint(least), metav1.ResourceVersionMatchNotOlderThan
	case 2:
		options.ResourceVersion, options.ResourceVersionMatch, revision = fmt.Sprint(least), metav1.ResourceVersionMatchExact, least
	case 3, 4:
		options.Limit = 1
	}
	for got = (picture{}); ; {
		page, err := c.api.List(ctx, options)
		if err != nil {
			c.excuse(ctx, err, restarts, revision)
			return nil, 0
		}
		if revision != 0 {
			assert.Equal(c.trial.t, revision, c.revisionOf(page), "%v: %+v", c.reader, options)
		}
		revision = c.revisionOf(page)
		for _, item := range page.Items {
			c.checkObject(&item)
			assert.LessOrEqual(c.trial.t, c.revisionOf(&item), revision)
			got[item.GetName()] = describe(&item)
		}
		if options.Continue = page.GetContinue(); options.Continue == "" {
			break
		}
	}
	assert.GreaterOrEqual(c.trial.t, revision, least, "%v: %+v", c.reader, options)
	assert.Equal(c.trial.t, c.trial.past().shows(c.reader, revision), got, "%v: a list at %d with %+v", c.reader, revision, options)
	return got, revision
}

// follower keeps a copy of a view, as an informer does. It often drops its watch, also in the middle of a revision.
type follower struct {
	*client
	// revision is the last one that it has seen, or zero if it must list again.
	revision int64

	mu   sync.Mutex
	copy picture
}

func (f *follower) picture() picture {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.copy)
}

func (f *follower) change(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
}

func (f *follower) run(ctx context.Context) {
	for ctx.Err() == nil && !f.trial.t.Failed() {
		if f.revision == 0 && f.IntN(2) == 0 {
			listed, revision := f.list(ctx)
			f.change(func() { f.copy, f.revision = listed, revision })
		}
		restarts, began := f.trial.restarts.Load(), f.trial.latest.Load()
		err := f.watch(ctx, began)
		if err != nil {
			f.excuse(ctx, err, restarts, f.revision)
		}
		if apierrors.IsResourceExpired(err) {
			f.revision = 0
		}
		f.pause(100 * time.Millisecond)
	}
}

// watch is a watch-list if the follower has no revision.
func (f *follower) watch(ctx context.Context, least int64) error {
	options := metav1.ListOptions{ResourceVersion: fmt.Sprint(f.revision), AllowWatchBookmarks: true, TimeoutSeconds: new(int64(3))}
	if f.revision == 0 {
		options.ResourceVersion, options.ResourceVersionMatch, options.SendInitialEvents = "", metav1.ResourceVersionMatchNotOlderThan, new(true)
		options.TimeoutSeconds = new(int64(10))
		f.change(func() { f.copy = picture{} })
	}
	events, err := f.api.Watch(ctx, options)
	if err != nil {
		return err
	}
	defer events.Stop()
	for event := range events.ResultChan() {
		if event.Type == watch.Error {
			return apierrors.FromObject(event.Object)
		}
		obj := event.Object.(*object)
		switch {
		case f.revision > 0:
			f.apply(event.Type, obj)
		case event.Type == watch.Added:
			f.checkObject(obj)
			f.change(func() { f.copy[obj.GetName()] = describe(obj) })
		default:
			f.revision = f.revisionOf(obj)
			assert.GreaterOrEqual(f.trial.t, f.revision, least)
			f.checkCopy(f.revision)
		}
		if f.revision > 0 && event.Type != watch.Bookmark && f.IntN(3) == 0 {
			break
		}
	}
	return nil
}

func (f *follower) checkCopy(revision int64) {
	assert.Equal(f.trial.t, f.trial.past().shows(f.reader, revision), f.picture(), "%v: the copy at %d", f.reader, revision)
}

// apply also checks that no event has been left out.
func (f *follower) apply(kind watch.EventType, obj *object) {
	t, name, revision := f.trial.t, obj.GetName(), f.revisionOf(obj)
	assert.GreaterOrEqual(t, revision, f.revision, "%v: %s %s", f.reader, kind, name)
	switch {
	case kind == watch.Bookmark:
		f.checkCopy(revision)
	case revision > f.revision:
		f.checkCopy(revision - 1)
	}
	f.revision = revision
	want, exists := f.trial.past().shows(f.reader, revision)[name]
	switch kind {
	case watch.Deleted:
		assert.False(t, exists, "%v: %s was deleted at %d", f.reader, name, revision)
		assert.Equal(t, f.trial.past().shows(f.reader, revision-1)[name], describe(obj), "%v: %s as it was before %d", f.reader, name, revision)
		f.change(func() { delete(f.copy, name) })
	case watch.Added, watch.Modified:
		assert.Equal(t, want, describe(obj), "%v: %s %s at %d", f.reader, kind, name, revision)
		f.change(func() { f.copy[name] = describe(obj) })
	}
}
