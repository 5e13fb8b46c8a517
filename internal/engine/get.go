package engine

import (
	"context"
	"errors"
	"reflect"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/request"
)

const (
	// Up to loneGets consistent gets at once go to the source. That is one round
	// trip, where finding out whether the cache is fresh can take two.
	loneGets = 3
	// getPatience is how long any others wait for the cache.
	getPatience = 100 * time.Millisecond
)

// Get reads a copy of one object into out. Where the cache cannot answer, or
// not as cheaply, it returns what fromSource does.
func (e *Engine) Get(ctx context.Context, key string, opts apistorage.GetOptions, out runtime.Object, fromSource func() error) error {
	if _, err := request.ParseRange(e.config.ResourcePrefix, key, false); err != nil {
		return err
	}
	age, err := request.ParseAge(opts.ResourceVersion)
	if err != nil {
		return err
	}
	if !e.Covers(key) || !e.shelf.load().filled() {
		return fromSource()
	}
	patience := readPatience
	if age.Latest {
		underWay := e.gets.Add(1)
		defer e.gets.Add(-1)
		if underWay <= loneGets || !e.servesConsistentGets(out) {
			return fromSource()
		}
		patience = getPatience
	}
	ctx, span := e.trace(ctx, "cacher.Get", key, attribute.String("resource-version", opts.ResourceVersion))
	defer span.End(slowRequest)

	ed, err := e.fresh.awaitSince(ctx, time.Now(), age, patience)
	switch {
	case age.Latest && unanswerable(err):
		return fromSource()
	case errors.Is(err, errSilent), errors.Is(err, errLagging) && !e.fallbacks.Allow():
		return e.resource.tooManyRequests(err)
	case unanswerable(err):
		return fromSource()
	case err != nil:
		return err
	}
	entry := ed.state.Get(key)
	span.AddEvent(eventKey)
	switch {
	case entry == nil && opts.IgnoreNotFound:
		return runtime.SetZeroValue(out)
	case entry == nil:
		return apistorage.NewKeyNotFoundError(key, ed.revision)
	case entry.Fault != nil:
		return fromSource() // The fault may have passed.
	}
	return request.Assign(out, entry.Copy())
}

// servesConsistentGets reports whether the cache may, and is likely to be quick about it.
func (e *Engine) servesConsistentGets(out runtime.Object) bool {
	ed := e.shelf.load()
	allowed := e.config.ConsistentGets && reflect.TypeOf(out) == e.served
	return allowed && ed.live() && e.fresh.supported() && e.fresh.lag.of(ed) < getPatience/2
}

// Guess returns a copy of the cached object, or nil, and its item's digest. It
// may be stale. An edition that is not live gives none: after a restore, its
// revision could stand for another content.
func (e *Engine) Guess(key string) (runtime.Object, uint32) {
	ed := e.shelf.load()
	if !ed.live() {
		return nil, 0
	}
	entry := ed.state.Get(key)
	if entry == nil || entry.Fault != nil {
		return nil, 0
	}
	return entry.Copy(), entry.Digest
}
