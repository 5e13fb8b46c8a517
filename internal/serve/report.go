package serve

// This file describes a server to an operator, in the report and in the log.

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/storage"
)

// Describe adds what the server knows of its clients to the cache's description.
func (s *Server) Describe(detailed bool) report.Resource {
	r := s.cache.Describe(detailed)
	status := s.source.Capability()
	r.Capability, r.Reason = status.State.String(), status.Reason
	r.Version = s.version
	if detailed {
		r.Scans, r.Behind = s.scans.worst(), s.slowest()
	}
	return r
}

// slowest describes the watchers that are furthest behind.
func (s *Server) slowest() []report.Watcher {
	type straggler struct {
		report.Watcher
		watcher *watcher
	}
	var behind []straggler
	for _, w := range s.watchers.Members() {
		revisions, since := w.subscription.Backlog()
		one := straggler{report.Watcher{Revisions: revisions, Queued: len(w.out.Events)}, w}
		if revisions > 0 {
			one.Seconds = time.Since(since).Seconds()
		}
		if revisions > 0 || w.out.Room() == 0 {
			behind = append(behind, one)
		}
	}
	slices.SortFunc(behind, func(a, b straggler) int {
		return cmp.Or(cmp.Compare(b.Revisions, a.Revisions), cmp.Compare(b.Queued, a.Queued))
	})
	var described []report.Watcher
	for _, one := range behind[:min(len(behind), report.MaxRows)] {
		one.Reader = one.watcher.reader()
		described = append(described, one.Watcher)
	}
	return described
}

func (w *watcher) reader() report.Reader { return readerOf(w.ctx, w.filter.scope, &w.filter.selector) }

func readerOf(ctx context.Context, scope storage.Range, selector *index.Selector) report.Reader {
	byLabel, byField := selector.Texts()
	r := report.Reader{Scope: report.Clip(scope.Key), Labels: report.Clip(byLabel), Fields: report.Clip(byField)}
	client := request.ClientOf(ctx)
	r.UserAgent, r.Address, r.ForwardedFor = report.Clip(client.UserAgent), client.Address, report.Clip(client.ForwardedFor)
	if who, known := apirequest.UserFrom(ctx); known {
		r.User = report.Clip(who.GetName())
	}
	return r
}

// watcherLog is one kind of log line about watchers. Each kind has its own rate limit, so that a flood of one kind hides no other.
type watcherLog struct {
	message string
	limiter *rate.Limiter
	// skipped counts the lines that were left out since the last logged line.
	skipped atomic.Int64
}

func newWatcherLog(message string) *watcherLog {
	const every, burst = 10 * time.Second, 5
	return &watcherLog{message: message, limiter: rate.NewLimiter(rate.Every(every), burst)}
}

func (l *watcherLog) log(w *watcher, why error) {
	if !l.limiter.Allow() {
		l.skipped.Add(1)
		return
	}
	who := w.reader()
	klog.InfoS(l.message, "resource", w.server.cache.Metrics.Resource, "user", who.User, "userAgent", who.UserAgent, "address", who.Address,
		"scope", who.Scope, "labelSelector", who.Labels, "fieldSelector", who.Fields, "reason", why.Error(), "skipped", l.skipped.Swap(0))
}
