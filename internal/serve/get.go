package serve

import (
	"context"
	"errors"
	"reflect"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/storage"
)

const (
	// Up to directGets consistent gets at once go to the source. A direct get is one round
	// trip, while finding out whether the cache is fresh can take two.
	directGets = 3
	// getTimeout is how long the other consistent gets wait for the cache.
	getTimeout = 100 * time.Millisecond
)

// Get reads a copy of one object into out. It calls fromSource if the cache cannot
// answer, or if the source is quicker.
func (s *Server) Get(ctx context.Context, key string, opts apistorage.GetOptions, out runtime.Object, fromSource func() error) error {
	if _, err := request.ParseRange(s.cache.ResourcePrefix, key, false); err != nil {
		return err
	}
	age, err := request.ParseAge(opts.ResourceVersion)
	if err != nil {
		return err
	}
	if !s.cache.Root.Contains(key) || !s.cache.Current().Filled() {
		return fromSource()
	}
	timeout := cache.ReadTimeout
	if age.Latest {
		underWay := s.gets.Add(1)
		defer s.gets.Add(-1)
		if underWay <= directGets || !s.servesConsistentGets(out) {
			return s.cache.Origin.RoundTrip.Measure(fromSource)
		}
		timeout = getTimeout
	}
	ctx, span := s.trace(ctx, "cacher.Get", key, attribute.String("resource-version", opts.ResourceVersion))
	defer span.End(request.Slow)

	snapshot, err := s.cache.Snapshot(ctx, cache.Freshness{Latest: age.Latest, Revision: age.Revision, Timeout: timeout})
	switch {
	case age.Latest && cache.Unavailable(err):
		return fromSource()
	case errors.Is(err, cache.ErrSilent), errors.Is(err, cache.ErrLagging) && !s.fallbacks.Allow():
		return s.ClientError(err)
	case cache.Unavailable(err):
		return fromSource()
	case err != nil:
		return err
	}
	entry := snapshot.State.Get(key)
	span.AddEvent(request.EventKey)
	switch {
	case entry == nil && opts.IgnoreNotFound:
		return runtime.SetZeroValue(out)
	case entry == nil:
		return apistorage.NewKeyNotFoundError(key, snapshot.Revision)
	case entry.Fault != nil:
		return fromSource() // The value may be readable by now.
	}
	return request.Assign(out, entry.Copy())
}

// servesConsistentGets reports whether the cache may answer a consistent get, and is likely to do so quickly.
func (s *Server) servesConsistentGets(out runtime.Object) bool {
	snapshot := s.cache.Current()
	allowed := s.config.ConsistentGets && reflect.TypeOf(out) == s.objectType
	return allowed && s.cache.Origin.RoundTrip.IsShort() && snapshot.Live() && s.cache.Capability().State == feature.Supported && s.cache.Lag() < getTimeout/2
}

// Seed returns a copy of the cached object for a write to start from, if the object has the same type as like.
// A snapshot that is not live gives no seed: after a restore, its revision could stand for other content.
func (s *Server) Seed(key string, like runtime.Object) storage.Seed {
	snapshot := s.cache.Current()
	if !snapshot.Live() {
		return storage.Seed{}
	}
	entry := snapshot.State.Get(key)
	if entry == nil || entry.Fault != nil {
		return storage.Seed{}
	}
	switch obj := entry.Copy(); {
	case reflect.TypeOf(obj) != reflect.TypeOf(like):
		return storage.Seed{}
	case entry.IsPacked():
		return storage.Seed{Object: obj, Digest: entry.Digest}
	default:
		return storage.Seed{Object: obj} // A lister may have edited the object, so the digest may not fit.
	}
}
