package etcd3

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.opentelemetry.io/otel/attribute"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3/metrics"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/storage"
)

// sizeSample is how many values Stats reads to estimate their mean size.
const sizeSample = 50

// Get reads one object into out.
func (s *Store) Get(ctx context.Context, key string, opts apistorage.GetOptions, out runtime.Object) error {
	etcdKey, err := s.etcdKey(key)
	if err != nil {
		return err
	}
	age, err := request.ParseAge(opts.ResourceVersion)
	if err != nil {
		return apierrors.NewBadRequest("invalid resource version: " + err.Error())
	}
	ctx, span := s.trace(ctx, "Get etcd3", key)
	defer span.End(request.Slow)

	resp, err := s.get(ctx, "get", etcdKey)
	markOutcome(ctx, "Get call", err)
	switch {
	case err != nil:
		return err
	case age.Revision > resp.Revision:
		return request.TooLarge(age.Revision, resp.Revision)
	case resp.KV == nil && opts.IgnoreNotFound:
		return runtime.SetZeroValue(out)
	case resp.KV == nil:
		return apistorage.NewKeyNotFoundError(etcdKey, resp.Revision)
	}
	data, _, err := s.transformFromStorage(ctx, resp.KV)
	markOutcome(ctx, "TransformFromStorage", err)
	if err == nil {
		err = s.decodeInto(ctx, etcdKey, data, resp.KV.ModRevision, out)
	}
	if s.gates.CorruptDeletion && corrupt.Is(err) {
		return apistorage.NewCorruptObjError(key, corrupt.Explain(err))
	}
	return corrupt.OfKey(err, false)
}

func (s *Store) get(ctx context.Context, verb, etcdKey string) (kubernetes.GetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	began := time.Now()
	resp, err := s.client.Kubernetes.Get(ctx, etcdKey, kubernetes.GetOptions{})
	s.record(ctx, verb, began, err)
	return resp, err
}

// GetCurrentResourceVersion reads etcd's revision, linearizably.
func (s *Store) GetCurrentResourceVersion(ctx context.Context) (uint64, error) {
	// No object has this key, and nothing is cheaper to read than a missing one.
	resp, err := s.get(ctx, "getCurrentResourceVersion", s.prefix+s.resource.Prefix)
	switch {
	case unavailable(err):
		// The client has given up after its own retries, which take a second or two.
		return 0, fmt.Errorf("%w: %w", storage.ErrUnavailable, err)
	case err != nil:
		return 0, err
	case resp.Revision <= 0:
		return 0, fmt.Errorf("etcd reports revision %d", resp.Revision)
	}
	s.firstRevision.CompareAndSwap(0, resp.Revision)
	return uint64(resp.Revision), nil
}

// GetList reads the objects at or under key into list.
func (s *Store) GetList(ctx context.Context, key string, opts apistorage.ListOptions, list runtime.Object) error {
	req, err := request.ParseList(s.resource.Prefix, key, opts)
	if err != nil {
		return err
	}
	ctx, span := s.trace(ctx, fmt.Sprintf("List(recursive=%v) etcd3", opts.Recursive), key, listAttributes(opts)...)
	defer span.End(request.Slow)

	unreadable := corrupt.List{Resource: s.name, Gather: s.gates.CorruptDeletion}
	page, err := s.list(ctx, req, opts.Predicate, &unreadable)
	switch {
	case errors.Is(err, storage.ErrCompacted):
		return req.Expired()
	case errors.Is(err, storage.ErrFutureRevision):
		current, err := s.GetCurrentResourceVersion(ctx)
		if err != nil {
			return err
		}
		return request.TooLarge(req.Revision, int64(current))
	case err != nil:
		return err
	}
	if err := unreadable.Err(); err != nil {
		if fillErr := req.Fill(list, request.Page{Objects: page.Objects}, opts.Predicate); fillErr != nil {
			return fillErr
		}
		return err
	}
	if page.Revision < req.Revision {
		return request.TooLarge(req.Revision, page.Revision)
	}
	return req.Fill(list, page, opts.Predicate)
}

func (s *Store) list(ctx context.Context, req request.List, pred apistorage.SelectionPredicate, unreadable *corrupt.List) (page request.Page, err error) {
	q := scan{Range: req.Range, from: req.From, page: pageSize{keys: max(0, pred.Limit)}, whole: pred.Limit <= 0}
	if req.Exact {
		q.revision = req.Revision
	}
	began := time.Now()
	var fetched, examined int
	// waited is the time that etcd took. The rest is decoding.
	var waited time.Duration
	defer func() {
		request.Mark(ctx, "Listed items from etcd", attribute.Int("count", fetched), attribute.Stringer("waited-for-etcd", waited))
		metrics.RecordStorageListMetrics(s.name, "", fetched, examined, len(page.Objects))
		metrics.RecordListLatency(s.name, s.streams(q), began)
	}()

	asked := began
	for c, err := range s.chunks(ctx, q) {
		waited += time.Since(asked)
		if err != nil {
			return page, err
		}
		page.Revision = c.revision
		fetched += len(c.kvs)
		for i, kv := range c.kvs {
			if ctx.Err() != nil {
				return page, apistorage.NewTimeoutError(string(kv.Key), "request did not complete within requested timeout")
			}
			examined++
			obj, err := s.object(ctx, kv)
			if err != nil {
				if !unreadable.Add(err) {
					return page, nil
				}
				continue
			}
			matches, err := match(pred, string(kv.Key), obj)
			if err != nil {
				return page, err
			}
			if !matches {
				continue
			}
			page.Objects = append(page.Objects, obj)
			if int64(len(page.Objects)) == pred.Limit {
				page.Remaining = int64(len(c.kvs)-i-1) + c.after
				if page.Remaining > 0 {
					page.LastKey = s.key(kv)
				}
				return page, nil
			}
		}
		asked = time.Now()
	}
	return page, nil
}

// Stats counts the objects, and estimates their size from the first few.
func (s *Store) Stats(ctx context.Context) (apistorage.Stats, error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	all := storage.Range{Key: strings.TrimSuffix(s.resource.Prefix, "/") + "/", Recursive: true}
	if !s.reportSizes.Load() {
		began := time.Now()
		count, err := s.client.Kubernetes.Count(ctx, s.prefix+all.Key, kubernetes.CountOptions{})
		s.record(ctx, "listWithCount", began, err)
		return apistorage.Stats{ObjectCount: count}, err
	}
	var sample chunk
	var err error
	for sample, err = range s.chunks(ctx, scan{Range: all, page: pageSize{keys: sizeSample}, verb: "listWithCount"}) {
		break
	}
	var bytes int64
	for _, kv := range sample.kvs {
		bytes += int64(len(kv.Value))
	}
	sampled := int64(len(sample.kvs))
	return apistorage.Stats{ObjectCount: sampled + sample.after, EstimatedAverageObjectSizeBytes: bytes / max(1, sampled)}, err
}

// EnableResourceSizeEstimation makes Stats report sizes, whatever the feature gate says. The argument is ignored.
func (s *Store) EnableResourceSizeEstimation(apistorage.KeysFunc) error {
	s.reportSizes.Store(true)
	return nil
}

// match applies a selector, which calls the user's attr function.
func match(pred apistorage.SelectionPredicate, etcdKey string, obj runtime.Object) (bool, error) {
	matches, err := corrupt.Guard(etcdKey, func() (bool, error) { return pred.Matches(obj) })
	if err != nil {
		return false, &corrupt.ReadError{Step: corrupt.Match, Key: etcdKey, Err: err}
	}
	return matches, nil
}
