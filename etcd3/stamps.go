package etcd3

import (
	"context"
	"time"

	"github.com/freshet-io/freshet/storage"
)

// Stamps implements storage.Source. Only a few calls on one transport run at a
// time, and the others wait.
func (s *Store) Stamps(ctx context.Context, r storage.Range, opts storage.StampOptions, visit func(storage.Stamp) error) error {
	err := s.conn.Comparisons.Acquire(ctx, 1)
	if err != nil {
		return err
	}
	defer s.conn.Comparisons.Release(1)
	began, work := time.Now(), storage.Work{}
	defer func() {
		work.Took = time.Since(began)
		s.ChargeComparison(work)
	}()
	q := scan{Range: r, revision: opts.Revision, page: pageFor(opts.MeanSize), whole: true, keysOnly: !opts.Checksums}
	for c, err := range s.chunks(ctx, q) {
		if err != nil {
			return err
		}
		keys := int64(len(c.kvs))
		work.Keys += keys
		work.Bytes += max(valueBytes(c.kvs), keys*opts.MeanSize)
		for _, kv := range c.kvs {
			if err := visit(s.stamp(kv)); err != nil {
				return err
			}
		}
	}
	return nil
}

var _ storage.BudgetedSource = (*Store)(nil)

// MayCompare implements storage.BudgetedSource. The stores on one transport share the budget.
func (s *Store) MayCompare() bool { return s.conn.Pace.Allows() }

// ChargeComparison implements storage.BudgetedSource. The charge is capped by the keys and bytes that were read, so
// that time spent in the network or in an outage of etcd does not count.
func (s *Store) ChargeComparison(w storage.Work) {
	const perCall, perKey, perByte = time.Millisecond, 50 * time.Microsecond, 20 * time.Nanosecond
	most := perCall + perKey*time.Duration(w.Keys) + perByte*time.Duration(w.Bytes)
	s.conn.Pace.Charge(min(w.Took, most))
}
