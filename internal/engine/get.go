package engine

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/request"
)

// ErrAskSource says that the cache cannot answer a Get, and that its source should.
var ErrAskSource = errors.New("the cache cannot answer")

// Get reads a copy of one object into out. It leaves a consistent read to the
// source, which is as quick as finding out whether the cache is fresh.
func (e *Engine) Get(ctx context.Context, key string, opts apistorage.GetOptions, out runtime.Object) error {
	if _, err := request.ParseRange(e.config.ResourcePrefix, key, false); err != nil {
		return err
	}
	age, err := request.ParseAge(opts.ResourceVersion)
	if err != nil {
		return err
	}
	if age.Latest || !e.Covers(key) || !e.shelf.load().filled() {
		return ErrAskSource
	}
	ctx, span := e.trace(ctx, "cacher.Get", key)
	defer span.End(slowRequest)

	ed, err := e.fresh.await(ctx, age)
	switch {
	case errors.Is(err, errSilent), errors.Is(err, errLagging) && !e.fallbacks.Allow():
		return e.resource.tooManyRequests(err)
	case unanswerable(err):
		return ErrAskSource
	case err != nil:
		return err
	}
	entry := ed.state.Get(key)
	switch {
	case entry == nil && opts.IgnoreNotFound:
		return runtime.SetZeroValue(out)
	case entry == nil:
		return apistorage.NewKeyNotFoundError(key, ed.revision)
	case entry.Fault != nil:
		return ErrAskSource // The fault may have passed.
	}
	return request.Assign(out, entry.Object.DeepCopyObject())
}

// Guess returns a copy of the cached object, or nil. It may be stale. An edition
// that is not live gives none: after a restore, its revision could stand for
// another content.
func (e *Engine) Guess(key string) runtime.Object {
	ed := e.shelf.load()
	if !ed.live() {
		return nil
	}
	entry := ed.state.Get(key)
	if entry == nil || entry.Fault != nil {
		return nil
	}
	return entry.Object.DeepCopyObject()
}
