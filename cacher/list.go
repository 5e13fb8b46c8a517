package cacher

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/audit"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/component-base/tracing"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/storage"
)

const (
	// When the cache lags, etcd is likely in trouble too, so few reads go there.
	fallbacksPerSecond = 1
	fallbackBurst      = 4

	// slowRequest is the duration from which a request's trace is logged.
	slowRequest = 500 * time.Millisecond
	// maxRemembered bounds the paged lists whose counts are kept.
	maxRemembered = 1024
)

// GetList reads the objects at or under key into list. Unless the cache has
// PrivateObjects, the items share their insides with it and must not be changed.
//
// Where a list is served is decided here alone:
//
//	the cache has the revision, or gets it in time    cache
//	the revision is compacted, or out of the history  backend
//	the backend cannot report progress                backend
//	the cache is filling                              backend for one key or an unfiltered page, else 429
//	the cache lags                                    backend at a bounded rate, else 429
func (c *Cacher) GetList(ctx context.Context, key string, opts apistorage.ListOptions, list runtime.Object) (err error) {
	req, err := request.ParseList(c.config.ResourcePrefix, key, opts)
	if err != nil {
		return err
	}
	fromBackend := func() error { return c.backend.GetList(ctx, key, opts, list) }
	compacted := c.backend.CompactRevision()
	if !c.root.Contains(req.Key) || req.Exact && req.Revision < compacted || (req.Exact || req.Continued) && !c.gates.Snapshots {
		return fromBackend()
	}
	ctx, span := c.trace(ctx, "cacher.GetList", key)
	defer span.End(slowRequest)

	pred, age := opts.Predicate, req.Age
	if opts.ResourceVersion == "0" && !req.Continued {
		pred.Limit = 0 // clients count on getting everything
	} else if pred.Limit > 0 && !age.Exact && !age.Latest {
		age.Revision = max(age.Revision, compacted) // or the token would be dead at birth
	}
	fallback := "false"
	if age.Latest {
		defer func() { c.metrics.ConsistentRead(err, fallback) }()
	}

	v, err := c.await(ctx, age)
	switch {
	case errors.Is(err, errFilling) && req.Recursive && (opts.Predicate.Limit <= 0 || !pred.Empty()):
		return c.tooManyRequests(err)
	case errors.Is(err, errLagging) && (c.gates.SkipFallback || !c.fallbacks.Allow()):
		fallback = "skipped"
		return c.tooManyRequests(err)
	case unanswerable(err):
		fallback = "true"
		return fromBackend()
	case err != nil:
		return err
	}
	state, revision := v.state, v.revision
	if req.Exact {
		if state, revision = v.era.log.StateAt(req.Revision), req.Revision; state == nil {
			return fromBackend()
		}
	}
	span.AddEvent("The cache is fresh enough")
	page, err := c.page(state, req, pred)
	if err != nil {
		return err
	}
	if page.Revision = revision; page.LastKey != "" && pred.Empty() {
		page.Remaining = v.era.remaining.after(state, req, page, req.Range == c.root)
	}
	return req.Fill(list, page, pred)
}

func unanswerable(err error) bool {
	return errors.Is(err, errFilling) || errors.Is(err, errLagging) || errors.Is(err, errNoProgress)
}

func (c *Cacher) page(state *index.State, req request.List, pred apistorage.SelectionPredicate) (page request.Page, err error) {
	if err := c.faults(state, req.Range, req.From); err != nil {
		return page, err
	}
	if req.Range == c.root && pred.Empty() {
		size := int64(state.Len())
		if pred.Limit > 0 {
			size = min(size, pred.Limit)
		}
		page.Objects = make([]runtime.Object, 0, size)
	}
	selector := index.NewSelector(pred)
	query := index.Query{Range: req.Range, From: req.From, Selector: &selector}
	err = query.Run(state, func(e *index.Entry) bool {
		obj := e.Object
		if c.config.PrivateObjects {
			obj = obj.DeepCopyObject()
		}
		if page.Objects = append(page.Objects, obj); int64(len(page.Objects)) != pred.Limit {
			return true
		}
		for range state.All(req.Range, e.Key+"\x00") {
			page.LastKey = e.Key
			break
		}
		return false
	})
	c.wantIndexes(query.Wanted)
	c.metrics.Listed(query.Index, query.Examined, len(page.Objects))
	return page, err
}

// faults fails if a bad entry lies in the range. No selector can rule one out.
func (c *Cacher) faults(state *index.State, r storage.Range, from string) error {
	faults := corrupt.List{Resource: c.config.GroupResource, Gather: c.gates.CorruptDeletion}
	for bad := range state.Bad(r, from) {
		if !faults.Add(bad.Fault.Err) {
			break
		}
	}
	return faults.Err()
}

func (c *Cacher) trace(ctx context.Context, name, key string) (context.Context, *tracing.Span) {
	return tracing.Start(ctx, name, attribute.String("audit-id", audit.GetAuditIDTruncated(ctx)),
		attribute.Stringer("type", c.config.GroupResource), attribute.String("key", key))
}

// remaining remembers how many keys follow each page that has been served, so
// that only a list's first page has to count them.
type remaining struct {
	mu     sync.Mutex
	counts map[pageStart]int64
}

type pageStart struct {
	revision    int64
	prefix, key string
}

// after counts the keys that follow an unfiltered page. whole says that the
// list's range is the state's.
func (r *remaining) after(state *index.State, req request.List, page request.Page, whole bool) int64 {
	r.mu.Lock()
	count, known := r.counts[pageStart{page.Revision, req.Key, req.From}]
	r.mu.Unlock()
	if whole && !req.Continued {
		count = int64(state.Len())
	} else if !known {
		for range state.All(req.Range, req.From) {
			count++
		}
	}
	count -= int64(len(page.Objects))

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.counts == nil || len(r.counts) == maxRemembered {
		r.counts = map[pageStart]int64{}
	}
	r.counts[pageStart{page.Revision, req.Key, page.LastKey + "\x00"}] = count
	return count
}
