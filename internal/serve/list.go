package serve

import (
	"context"
	"errors"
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
	"github.com/freshet-io/freshet/internal/delivery"
	"github.com/freshet-io/freshet/internal/object"
	"github.com/freshet-io/freshet/storage"
)

// maxRemembered bounds the paged lists whose counts are kept.
const maxRemembered = 1024

// listRequest is a checked list.
type listRequest struct {
	request.List
	pred     apistorage.SelectionPredicate
	selector index.Selector
}

func (s *Server) parseList(q Query) (listRequest, error) {
	list, err := request.ParseList(s.cache.ResourcePrefix, q.Key, q.ListOptions)
	return listRequest{list, q.Predicate, index.NewSelector(q.Predicate, q.Access)}, err
}

// content is some keys at a revision, from the cache or from the source.
type content struct {
	state    *index.State
	revision int64
	// rest is empty, unless the range has keys after those of the state.
	rest string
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
	delivery.ClaimList(ctx)
	if q.At != nil {
		return s.listAt(ctx, *q.At, req, list)
	}
	fromSource := func() error {
		// Storage has no notion of access, so a restricted list must not go there.
		if s.config.ListFromSource != nil && q.Access.Visible == nil {
			return s.config.ListFromSource(ctx, q.Key, q.ListOptions, list)
		}
		return s.listThrough(ctx, req, list)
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
		cached.pred.Limit = 0 // Clients count on getting everything.
	}
	if cached.pred.Limit > 0 && !req.Exact && !req.Latest {
		cached.Revision = max(req.Revision, compacted) // The token of an older page would have expired already.
	}
	fellBack := "false"
	if req.Latest {
		defer func() { s.cache.Metrics.ConsistentRead(err, fellBack) }()
	}

	if s.cache.Current().Filled() {
		span.AddEvent(request.EventFilled)
	}
	snapshot, err := s.cache.Snapshot(ctx, cached.Age, cache.ReadTimeout)
	cheap := !req.Recursive || req.pred.Limit > 0 && req.selector.Empty()
	switch {
	case errors.Is(err, cache.ErrFilling) && !cheap:
		return s.tooManyRequests(err)
	case errors.Is(err, cache.ErrSilent), errors.Is(err, cache.ErrLagging) && (s.cache.Gates.SkipFallback || !s.fallbacks.Allow()):
		fellBack = "skipped"
		return s.tooManyRequests(err)
	case cache.Unavailable(err):
		fellBack = "true"
		return fromSource()
	case err != nil:
		return err
	}
	from, found := content{state: snapshot.State, revision: snapshot.Revision}, request.EventNewest
	if req.Exact {
		from, found = content{state: snapshot.StateAt(req.Revision), revision: req.Revision}, request.EventExact
	}
	// A value that was bad in an older state may be readable by now.
	if from.state == nil || from.state != snapshot.State && s.checkFaults(from.state, req.Range, req.From, &req.selector) != nil {
		return fromSource()
	}
	span.AddEvent(found)
	return s.fillList(ctx, from, cached, snapshot.Epoch(), list)
}

func (s *Server) listAt(ctx context.Context, at Point, req listRequest, list runtime.Object) error {
	if at.State == nil {
		return req.Expired()
	}
	ctx, span := s.trace(ctx, "cacher.GetList", req.Key)
	defer span.End(request.Slow)
	if !req.Latest && req.Revision == 0 {
		req.pred.Limit = 0 // Clients count on getting everything.
	}
	return s.fillList(ctx, content{state: at.State, revision: at.Revision}, req, at.Snapshot.Epoch(), list)
}

// fillList takes uncached as the epoch of content that is not the cache's.
func (s *Server) fillList(ctx context.Context, from content, req listRequest, epoch int, list runtime.Object) error {
	if err := s.checkFaults(from.state, req.Range, req.From, &req.selector); err != nil {
		return err
	}
	values := make([]*object.Value, 0, s.expectedItems(from.state, req))
	query, lastKey, err := selectPage(ctx, from.state, req, func(entry *index.Entry) { values = append(values, &entry.Value) })
	s.noteScan(ctx, query)
	s.cache.Metrics.Listed(query.Index, query.Examined, len(values))
	if err != nil {
		return err
	}
	request.Mark(ctx, request.EventSelected, attribute.Int("count", query.Examined))
	objects, err := s.readObjects(ctx, values)
	request.Mark(ctx, request.EventUnpacked, attribute.Int("count", len(objects)))
	if err != nil {
		return err
	}
	if !s.config.PrivateItems {
		defer holdInFlight(ctx, list, objects)
	}
	page := request.Page{Objects: objects, Revision: from.revision, LastKey: lastKey}
	if lastKey != "" && req.selector.Empty() && from.rest == "" {
		page.Remaining = s.countRemaining(from, req.List, len(page.Objects), lastKey, epoch)
	}
	return req.Fill(list, page, req.pred)
}

// readObjects returns the items of a list.
func (s *Server) readObjects(ctx context.Context, values []*object.Value) ([]runtime.Object, error) {
	if s.config.PrivateItems {
		return object.Copies(ctx, values)
	}
	objects := make([]runtime.Object, len(values))
	err := s.cache.Objects.Read(ctx, len(values), func(i int) *object.Value { return values[i] }, func(i int, obj runtime.Object) { objects[i] = obj })
	return objects, err
}

// selectPage calls add with the matches, up to the limit. lastKey is empty unless another page follows.
func selectPage(ctx context.Context, state *index.State, req listRequest, add func(*index.Entry)) (query *index.Query, lastKey string, err error) {
	query = &index.Query{Range: req.Range, From: req.From, Selector: &req.selector}
	// With a declared index it is cheap to look for a further match, which can save the client an empty page.
	// A restricted reader always looks, or its token would tell that hidden keys follow.
	looksAhead := len(req.pred.MatcherIndex(ctx)) > 0 || req.selector.Restricted()
	more := false
	var added int64
	err = query.Run(state, func(entry *index.Entry) bool {
		if lastKey != "" {
			more = true
			return false
		}
		add(entry)
		added++
		if added != req.pred.Limit {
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

func isEmpty(entries func(func(*index.Entry) bool)) bool {
	for range entries {
		return false
	}
	return true
}

// uncached stands for no epoch. Its counts are not remembered, as a restore may change them.
const uncached = -1

type pageStart struct {
	epoch       int
	revision    int64
	prefix, key string
}

// countRemaining counts the keys that follow an unfiltered page. It remembers
// the result, so that only a list's first page has to walk over them.
func (s *Server) countRemaining(from content, req request.List, items int, lastKey string, epoch int) int64 {
	remembered, _ := s.remaining.Get(pageStart{epoch, from.revision, req.Key, req.From})
	count, known := remembered.(int64)
	switch {
	case known:
	case req.Range == s.cache.Root && !req.Continued:
		count = int64(from.state.Len())
	default:
		for range from.state.All(req.Range, req.From) {
			count++
		}
	}
	count -= int64(items)
	if epoch != uncached {
		s.remaining.Add(pageStart{epoch, from.revision, req.Key, lastKey + "\x00"}, count)
	}
	return count
}

// expectedItems is the length of a list, or zero if that is not known beforehand.
func (s *Server) expectedItems(state *index.State, req listRequest) int {
	if req.Range != s.cache.Root || !req.selector.Empty() {
		return 0
	}
	if req.pred.Limit > 0 {
		return int(min(int64(state.Len()), req.pred.Limit))
	}
	return state.Len()
}

// checkFaults fails if a bad entry lies in the range. No label or field can rule one out, but the reader's access can.
func (s *Server) checkFaults(state *index.State, r storage.Range, from string, selector *index.Selector) error {
	faults := corrupt.List{Resource: s.cache.Metrics.Resource, Gather: s.cache.Gates.CorruptDeletion}
	for bad := range state.Bad(r, from) {
		if fault := selector.FaultOf(bad); fault != nil && !faults.Add(fault) {
			break
		}
	}
	return faults.Err()
}

// holdInFlight holds the objects of which a list has shallow copies, so that other lists share their insides.
// That goes for kept copies too, which the next list may drop.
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
