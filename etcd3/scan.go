package etcd3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
	"github.com/freshet-io/freshet/storage"
)

// streamRecheck is how long the store reads in pages after etcd did not implement RangeStream, or sent too large a
// chunk.
const streamRecheck = 10 * time.Minute

var errIdle = fmt.Errorf("waiting for more of a range stream: %w", context.DeadlineExceeded)

// scan is a read of a range at one revision.
type scan struct {
	storage.Range
	// from is the first key to read. If it is empty, the scan starts with the range.
	from string
	// revision is zero for a read of the current one.
	revision int64
	page     pageSize
	// whole says that the caller reads to the end, so a stream wastes nothing.
	whole    bool
	keysOnly bool
	// verb names its calls in metrics, unless it is empty.
	verb string
}

// chunk is a run of a scan's keys.
type chunk struct {
	kvs []*mvccpb.KeyValue
	// revision is the revision of the scan. In a stream, it may be zero in all but the last chunk.
	revision int64
	// after counts the keys that follow. A stream leaves it zero.
	after int64
}

// chunks runs a scan. An error is its last element.
func (s *Store) chunks(ctx context.Context, q scan) iter.Seq2[chunk, error] {
	if q.from == "" {
		q.from = q.Key
	}
	return func(yield func(chunk, error) bool) {
		if s.streams(q) {
			refusal := etcdconn.RetryPastLearners(ctx, s.client.Client, func() error { return s.stream(ctx, q, yield) })
			if refusal == nil {
				return
			}
			// The stream has yielded nothing, so the scan can start again in pages.
		}
		for {
			c, err := s.fetch(ctx, q)
			if q.Recursive && tooLarge(err) && q.page.shrink() {
				continue
			}
			// The caller may clear the chunk.
			next := q
			if err == nil && c.after > 0 {
				next.from, next.revision = s.key(c.kvs[len(c.kvs)-1])+"\x00", c.revision
				next.page.follow(c.kvs, q.whole)
			}
			wanted := yield(c, historyError(err))
			if !wanted || err != nil || c.after == 0 {
				return
			}
			q = next
		}
	}
}

func (s *Store) fetch(ctx context.Context, q scan) (c chunk, err error) {
	// One call for a whole range may take as long as its caller allows.
	_, bounded := ctx.Deadline()
	if !bounded || q.page.keys > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.timeout)
		defer cancel()
	}
	began := time.Now()
	verb := cmp.Or(q.verb, "list")
	var count int64
	switch {
	case !q.Recursive:
		var resp kubernetes.GetResponse
		resp, err = s.client.Kubernetes.Get(ctx, s.prefix+q.Key, kubernetes.GetOptions{Revision: q.revision})
		verb = "get"
		c.revision = resp.Revision
		if resp.KV != nil {
			c.kvs = []*mvccpb.KeyValue{resp.KV}
		}
	case q.keysOnly:
		var resp *clientv3.GetResponse
		opts := append(s.rangeOptions(q), clientv3.WithLimit(q.page.keys))
		resp, err = s.client.KV.Get(ctx, s.prefix+q.from, opts...)
		if err == nil {
			c.kvs, c.revision, count = resp.Kvs, resp.Header.Revision, resp.Count
		}
	default:
		opts := kubernetes.ListOptions{Revision: q.revision, Limit: q.page.keys}
		if q.from != q.Key {
			opts.Continue = s.prefix + q.from
		}
		var resp kubernetes.ListResponse
		resp, err = s.client.Kubernetes.List(ctx, s.prefix+q.Key, opts)
		c.kvs, c.revision, count = resp.Kvs, resp.Revision, resp.Count
	}
	s.record(ctx, verb, began, err)
	if q.revision != 0 {
		c.revision = q.revision // the header has the current one
	}
	c.after = max(0, count-int64(len(c.kvs)))
	if c.after > 0 && len(c.kvs) == 0 {
		err = errors.New("etcd returned no keys, yet says that some remain")
	}
	return c, err
}

func (s *Store) rangeOptions(q scan) []clientv3.OpOption {
	opts := []clientv3.OpOption{clientv3.WithRange(clientv3.GetPrefixRangeEnd(s.prefix + q.Key)), clientv3.WithRev(q.revision)}
	if q.keysOnly {
		opts = append(opts, clientv3.WithKeysOnly())
	}
	return opts
}

func (s *Store) streams(q scan) bool {
	return s.gates.RangeStream && q.Recursive && q.whole && !q.keysOnly && time.Now().Unix() >= s.noStreamUntil.Load()
}

// stream runs a scan through RangeStream on one member. It returns an error only if the member refused to start, and
// has then yielded nothing. Later errors are yielded.
func (s *Store) stream(ctx context.Context, q scan, yield func(chunk, error) bool) (refusal error) {
	began := time.Now()
	ctx, cancel := context.WithCancelCause(ctx)
	// idle runs only while etcd is waited for.
	idle := time.AfterFunc(s.timeout, func() { cancel(errIdle) })
	defer idle.Stop()
	responses, err := s.client.GetStream(ctx, s.prefix+q.from, s.rangeOptions(q)...)
	defer func() {
		cancel(nil)
		if responses != nil {
			for range responses { // the client's goroutine ends only once it is drained
			}
		}
	}()
	var started bool
	var revision int64
	// busy is the time spent in yield, which must not count as etcd's latency.
	var busy time.Duration
	for err == nil {
		resp, ok := <-responses
		if !ok {
			break
		}
		err = resp.Err()
		if err != nil {
			break
		}
		started = true
		revision = cmp.Or(q.revision, resp.GetHeader().GetRevision())
		handed := time.Now()
		idle.Stop()
		if !yield(chunk{kvs: resp.GetKvs(), revision: revision}, nil) {
			return nil
		}
		idle.Reset(s.timeout)
		busy += time.Since(handed)
	}
	if err != nil && errors.Is(context.Cause(ctx), errIdle) {
		err = errIdle
	}
	if err == nil && revision == 0 {
		err = errors.New("etcd ended a range stream without a revision")
	}
	code := errorCode(err)
	// A stream reports its revision only at its end, so a stream that has started cannot continue in pages. Only the
	// next scan can use pages.
	if code == codes.Unimplemented || tooLarge(err) {
		s.noStreamUntil.Store(time.Now().Add(streamRecheck).Unix())
	}
	if !started && (code == codes.Unimplemented || tooLarge(err) || unavailable(err)) {
		return err
	}
	s.record(ctx, "listStream", began.Add(busy), err)
	if err != nil {
		yield(chunk{}, historyError(err))
	}
	return nil
}

func errorCode(err error) codes.Code {
	if known, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		return known.Code()
	}
	return status.Code(err)
}

// unavailable reports whether a member could not take a call, which another might.
func unavailable(err error) bool {
	return errorCode(err) == codes.Unavailable || etcdconn.FromLearner(err)
}

// historyError translates etcd's errors about revisions to those of package storage.
func historyError(err error) error {
	switch {
	case errors.Is(err, rpctypes.ErrCompacted):
		return storage.ErrCompacted
	case errors.Is(err, rpctypes.ErrFutureRev):
		return storage.ErrFutureRevision
	}
	return err
}
