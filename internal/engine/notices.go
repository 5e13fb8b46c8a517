package engine

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/group"
)

const (
	// A cache logs noticeBurst lines of a kind at once, and then one each noticeEvery.
	noticeEvery = 10 * time.Second
	noticeBurst = 5
	// fillReportEvery is how often a fill that goes on says so.
	fillReportEvery = 10 * time.Second
)

// notice is a kind of log line about a watcher. Any goroutine may use it.
type notice struct {
	message  string
	resource schema.GroupResource
	limiter  *rate.Limiter
	// skipped counts the lines that were left out since the last.
	skipped atomic.Int64
}

// notices has each kind. They are limited apart, so that a flood of one hides none of the other.
type notices struct{ slow, refused *notice }

func newNotices(resource schema.GroupResource) notices {
	one := func(message string) *notice {
		return &notice{message: message, resource: resource, limiter: rate.NewLimiter(rate.Every(noticeEvery), noticeBurst)}
	}
	return notices{slow: one("A watcher was too slow, and got 410"), refused: one("A watch was refused its replay, and got 410")}
}

func (n *notice) log(w *watcher, why error) {
	if !n.limiter.Allow() {
		n.skipped.Add(1)
		return
	}
	who := w.reader()
	klog.InfoS(n.message, "resource", n.resource, "user", who.User, "scope", who.Scope,
		"labelSelector", who.Labels, "fieldSelector", who.Fields, "reason", why.Error(), "skipped", n.skipped.Swap(0))
}

// reportFill logs a fill's progress until stop is called.
func reportFill(resource schema.GroupResource, objects *atomic.Int64) (stop func()) {
	began := time.Now()
	reporter := group.New()
	reporter.Go(func(ctx context.Context) {
		for group.Sleep(ctx, fillReportEvery) {
			klog.InfoS("The cache is still filling", "resource", resource, "objects", objects.Load(), "elapsed", time.Since(began).Round(time.Second))
		}
	})
	return reporter.Close
}
