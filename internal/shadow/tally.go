package shadow

import (
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/monitor"
)

// tally has the budget and the counts of one kind of comparison.
type tally struct {
	kind    string
	metrics *monitor.Recorder
	budget  *rate.Limiter

	compared, different, skipped, overBudget atomic.Int64
}

func (t *tally) init(kind string, metrics *monitor.Recorder) {
	t.kind, t.metrics = kind, metrics
	t.budget = rate.NewLimiter(bytesPerSecond, burstBytes)
}

// afford charges the budget, and reports false if it is used up. It allows a debt, so that large answers are compared too.
func (t *tally) afford(bytes int64) bool {
	if t.budget.Tokens() <= 0 {
		t.overBudget.Add(1)
		return false
	}
	t.budget.ReserveN(time.Now(), int(min(bytes, burstBytes)))
	return true
}

// skip counts comparisons that could not be made.
func (t *tally) skip(n int64) {
	t.skipped.Add(n)
	t.metrics.Skipped.Add(t.kind, n)
}

func (t *tally) counts() report.Comparisons {
	return report.Comparisons{Compared: t.compared.Load(), Different: t.different.Load(), Skipped: t.skipped.Load(), OverBudget: t.overBudget.Load()}
}

// record counts a comparison. found is nil if the two sides agree.
func (s *Shadow) record(t *tally, found *report.Difference) {
	t.compared.Add(1)
	t.metrics.Comparisons.Inc(t.kind)
	if found == nil {
		return
	}
	found.Time, found.Kind = time.Now(), t.kind
	found.Key, found.Field = report.Clip(found.Key), report.Clip(found.Field)
	s.last.Store(found)
	t.different.Add(1)
	t.metrics.Differences.Inc(t.kind)
	if s.logs.Allow() {
		klog.ErrorS(nil, "The shadow differs from upstream", "resource", t.metrics.Resource, "kind", t.kind,
			"key", found.Key, "revision", found.Revision, "difference", found.What, "field", found.Field)
	}
}
