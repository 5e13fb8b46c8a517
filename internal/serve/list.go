package serve

import (
	"context"
	"errors"
	"iter"
	goruntime "runtime"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	"k8s.io/apimachinery/pkg/runtime"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/object"
	"github.com/freshet-io/freshet/storage"
)

// maxRemembered bounds the paged lists whose counts are kept.
const maxRemembered = 1024

// ListRequest is a list request that has been parsed and validated.
type ListRequest struct {
	request.List
	Predicate apistorage.SelectionPredicate
	Selector  index.Selector
}

func (s *Server) parseList(q Query) (ListRequest, error) {
	list, err := request.ParseList(s.cache.ResourcePrefix, q.Key, q.ListOptions)
	return ListRequest{list, q.Predicate, index.NewSelector(q.Predicate, q.Access)}, err
}

// List reads the objects that a query selects into list.
//
// Where a list is served is decided here alone:
//
//	the cache has the revision, or gets it in time    cache
//	the revision is compacted, or out of the history  source
//	the source cannot report progress                 source
//	the cache is filling                              source for one key or an unfiltered page, else 429
//	the cache lags                                    source at a bounded rate, else 429
//	the source does not answer                        429
func (s *Server) List(ctx context.Context, q Query, list runtime.Object) (err error) {
	req, err := s.parseList(q)
	if err != nil {
		return err
	}
	fromSource := func() error {
		// Storage has no notion of access, so a restricted list must not go there.
		if s.config.ListFromSource != nil && q.Access.Visible == nil {
			return s.config.ListFromSource(ctx, q.Key, q.ListOptions, list)
		}
		return s.listFromSource(ctx, req, list)
	}
	compacted := s.cache.Source.CompactRevision()
	needsHistory := req.Exact || req.Continued
	if !s.cache.Root.Contains(req.Key) || req.Exact && req.Revision < compacted || needsHistory && !s.cache.Gates.Snapshots {
		return fromSource()
	}
	ctx, span := s.trace(ctx, "cacher.GetList", q.Key)
	defer span.End(request.Slow)

	cached := req
	if q.ResourceVersion == "0" && !req.Continued {
		cached.Predicate.Limit = 0 // Upstream's cache ignores this limit, and clients count on getting everything.
	}
	if cached.Predicate.Limit > 0 && !req.Exact && !req.Latest {
		cached.Revision = max(req.Revision, compacted) // At an older revision, the continue token would have expired already.
	}
	fellBack := "false"
	if req.Latest {
		defer func() { s.cache.Metrics.ConsistentRead(err, fellBack) }()
	}

	if s.cache.Current().Filled() {
		span.AddEvent(request.EventFilled)
	}
	snapshot, err := s.cache.Snapshot(ctx, cache.Freshness{Latest: cached.Latest, Revision: cached.Revision})
	cheap := !req.Recursive || req.Predicate.Limit > 0 && req.Selector.Empty()
	switch {
	case errors.Is(err, cache.ErrFilling) && !cheap:
		return s.ClientError(err)
	case errors.Is(err, cache.ErrSilent), errors.Is(err, cache.ErrLagging) && (s.cache.Gates.SkipFallback || !s.fallbacks.Allow()):
		fellBack = "skipped"
		return s.ClientError(err)
	case cache.Unavailable(err):
		fellBack = "true"
		return fromSource()
	case err != nil:
		return err
	}
	at, found := pointOf(snapshot), request.EventNewest
	if req.Exact {
		at.Revision, at.State, found = req.Revision, snapshot.StateAt(req.Revision), request.EventExact
	}
	// A value that was bad in an older state may be readable by now.
	if at.State == nil || at.State != snapshot.State && s.checkFaults(at.State, req.Range, req.From, &req.Selector) != nil {
		return fromSource()
	}
	span.AddEvent(found)
	return s.fillList(ctx, at, cached, list)
}

// ListAt reads the objects that a query selects at a point into list.
func (s *Server) ListAt(ctx context.Context, at Point, q Query, list runtime.Object) error {
	req, err := s.parseList(q)
	if err != nil {
		return err
	}
	if at.State == nil {
		return req.Expired()
	}
	ctx, span := s.trace(ctx, "cacher.GetList", req.Key)
	defer span.End(request.Slow)
	if !req.Latest && req.Revision == 0 {
		req.Predicate.Limit = 0 // As in List.
	}
	return s.fillList(ctx, at, req, list)
}

func (s *Server) fillList(ctx context.Context, at Point, req ListRequest, list runtime.Object) error {
	if err := s.checkFaults(at.State, req.Range, req.From, &req.Selector); err != nil {
		return err
	}
	values := make([]*object.Value, 0, s.expectedItems(at.State, req))
	query, lastKey, err := selectPage(ctx, at.State, req, func(entry *index.Entry) { values = append(values, &entry.Value) })
	s.noteScan(ctx, query)
	s.cache.Metrics.Listed(query.Index, query.Examined, len(values))
	if err != nil {
		return err
	}
	request.Mark(ctx, request.EventSelected, attribute.Int("count", query.Examined))
	var objects []runtime.Object
	if s.config.PrivateItems {
		objects, err = object.Copies(ctx, values)
	} else if objects, err = s.sharedObjects(ctx, values); err == nil {
		defer holdInFlight(ctx, list, objects)
	}
	request.Mark(ctx, request.EventUnpacked, attribute.Int("count", len(objects)))
	if err != nil {
		return err
	}
	page := request.Page{Objects: objects, Revision: at.Revision, LastKey: lastKey}
	if lastKey != "" && req.Selector.Empty() && !at.Truncated {
		page.Remaining = s.countRemaining(at, req.List, len(page.Objects), lastKey, at.epoch())
	}
	return req.Fill(list, page, req.Predicate)
}

// sharedObjects returns the decoded copies that all readers share.
func (s *Server) sharedObjects(ctx context.Context, values []*object.Value) ([]runtime.Object, error) {
	objects := make([]runtime.Object, len(values))
	err := s.cache.Objects.Read(ctx, len(values), func(i int) *object.Value { return values[i] }, func(i int, obj runtime.Object) { objects[i] = obj })
	return objects, err
}

// selectPage calls add with the matches, up to the limit. lastKey is empty unless another page follows.
func selectPage(ctx context.Context, state *index.State, req ListRequest, add func(*index.Entry)) (query *index.Query, lastKey string, err error) {
	query = &index.Query{Range: req.Range, From: req.From, Selector: &req.Selector}
	// With a declared index it is cheap to look for a further match, which can save the client an empty page.
	// A restricted reader always looks ahead. Otherwise its continue token would reveal that hidden keys follow.
	looksAhead := len(req.Predicate.MatcherIndex(ctx)) > 0 || req.Selector.Restricted()
	more := false
	var added int64
	err = query.Run(state, func(entry *index.Entry) bool {
		if lastKey != "" {
			more = true
			return false
		}
		add(entry)
		added++
		if added != req.Predicate.Limit {
			return true
		}
		lastKey = entry.Key
		more = !looksAhead && !isEmpty(state.All(req.Range, lastKey+"\x00"))
		return looksAhead
	})
	if !more {
		lastKey = ""
	}
	return query, lastKey, err
}

func isEmpty(entries iter.Seq[*index.Entry]) bool {
	for range entries {
		return false
	}
	return true
}

// noEpoch is the epoch of a point from the source. Such a point's counts are not remembered, because a restore may change them.
const noEpoch = -1

func (at Point) epoch() int {
	if at.Snapshot == nil {
		return noEpoch
	}
	return at.Snapshot.Epoch()
}

type pageStart struct {
	epoch       int
	revision    int64
	prefix, key string
}

// countRemaining counts the keys that follow an unfiltered page. It remembers
// the result, so that only a list's first page has to walk over them.
func (s *Server) countRemaining(at Point, req request.List, items int, lastKey string, epoch int) int64 {
	remembered, _ := s.remaining.Get(pageStart{epoch, at.Revision, req.Key, req.From})
	count, known := remembered.(int64)
	switch {
	case known:
	case req.Range == s.cache.Root && !req.Continued:
		count = int64(at.State.Len())
	default:
		for range at.State.All(req.Range, req.From) {
			count++
		}
	}
	count -= int64(items)
	if epoch != noEpoch {
		s.remaining.Add(pageStart{epoch, at.Revision, req.Key, lastKey + "\x00"}, count)
	}
	return count
}

// expectedItems is the length of a list, or zero if that is not known beforehand.
func (s *Server) expectedItems(state *index.State, req ListRequest) int {
	if req.Range != s.cache.Root || !req.Selector.Empty() {
		return 0
	}
	if req.Predicate.Limit > 0 {
		return int(min(int64(state.Len()), req.Predicate.Limit))
	}
	return state.Len()
}

// checkFaults fails if the range has a bad entry. A selector cannot rule out a bad entry, which has no labels
// or fields. Only the reader's access can.
func (s *Server) checkFaults(state *index.State, r storage.Range, from string, selector *index.Selector) error {
	faults := corrupt.List{Resource: s.cache.Metrics.Resource, Gather: s.cache.Gates.CorruptDeletion}
	for bad := range state.Bad(r, from) {
		if fault := selector.FaultOf(bad); fault != nil && !faults.Add(fault) {
			break
		}
	}
	return faults.Err()
}

// holdInFlight keeps alive the objects of which a list has shallow copies, so that concurrent lists share them.
// It holds the copies that the cache keeps too, because the next list may drop those.
// It lets go when the request ends, or when the garbage collector finds the list's items dropped.
func holdInFlight(ctx context.Context, list runtime.Object, objects []runtime.Object) {
	items := request.FirstItem(list)
	if items == nil {
		return
	}
	if _, isRequest := apirequest.RequestInfoFrom(ctx); !isRequest {
		ctx = context.Background() // Another caller may use the items after its context has ended.
	}
	release := sync.OnceFunc(func() { clear(objects) })
	stop := context.AfterFunc(ctx, release)
	goruntime.AddCleanup(items, func(release func()) {
		stop()
		release()
	}, release)
}
