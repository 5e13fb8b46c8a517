package engine

// This file describes a cache to an operator. It reads a published edition, and
// takes the log's lock only for a moment at a time, so it does not hold up the writer.

import (
	"cmp"
	"context"
	"slices"
	"time"

	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/storage"
)

func (e *Engine) describe() report.Resource {
	ed := e.shelf.load()
	status := e.capability()
	r := report.Resource{
		Name: e.resource.name.String(), Version: e.config.New().GetObjectKind().GroupVersionKind().Version,
		Capability: status.State.String(), Reason: status.Reason, LagSeconds: e.fresh.lag.of(ed).Seconds(),
		Scans: e.scans.worst(), LastRebuild: e.lastRebuild.Load(),
	}
	if e.config.SourceAge != nil {
		r.View = true
		r.LagSeconds = max(r.LagSeconds, e.config.SourceAge().Seconds())
	}
	if !ed.filled() {
		return r
	}
	r.Ready = true
	r.Revision = ed.revision
	r.Objects = ed.state.Len()
	r.Bytes = e.resource.pool.Usage()
	r.Bytes.History = ed.era.log.Stats().Bytes
	ed.state.AddUsage(&r.Bytes)
	for _, x := range ed.state.Indexes() {
		r.Bytes.Indexes += x.Heap()
		r.Indexes = append(r.Indexes, report.Index{
			Name: report.Clip(x.String()), Declared: slices.Contains(e.declared, x.Attribute), Uses: x.Uses(), Bytes: x.Heap(),
		})
	}
	r.BadObjects = ed.state.BadLen()
	for bad := range ed.state.Bad(e.resource.root, "") {
		if len(r.BadKeys) == report.MaxRows {
			break
		}
		r.BadKeys = append(r.BadKeys, report.Clip(bad.Key))
	}
	r.Watchers, r.Behind = e.slowest()
	return r
}

// capability is the source's, as far as it limits what is served.
func (e *Engine) capability() feature.Status {
	if e.through != nil {
		return feature.Status{State: feature.Supported, Reason: "reads that the cache cannot prove fresh go to the source"}
	}
	return e.fresh.status()
}

// slowest counts the watchers, and describes those that are furthest behind.
func (e *Engine) slowest() (count int, _ []report.Watcher) {
	type straggler struct {
		report.Watcher
		watcher *watcher
	}
	var all []*watcher
	e.watchers.Range(func(w *watcher) { all = append(all, w) })
	var behind []straggler
	for _, w := range all {
		revisions, since := w.cursor.Backlog()
		s := straggler{report.Watcher{Revisions: revisions, Queued: len(w.out.Events)}, w}
		if revisions > 0 {
			s.Seconds = time.Since(since).Seconds()
		}
		if revisions > 0 || w.out.Room() == 0 {
			behind = append(behind, s)
		}
	}
	slices.SortFunc(behind, func(a, b straggler) int {
		return cmp.Or(cmp.Compare(b.Revisions, a.Revisions), cmp.Compare(b.Queued, a.Queued))
	})
	var described []report.Watcher
	for _, s := range behind[:min(len(behind), report.MaxRows)] {
		s.Reader = s.watcher.reader()
		described = append(described, s.Watcher)
	}
	return len(all), described
}

func (w *watcher) reader() report.Reader { return readerOf(w.ctx, w.lens.scope, &w.lens.selector) }

func readerOf(ctx context.Context, scope storage.Range, selector *index.Selector) report.Reader {
	byLabel, byField := selector.Texts()
	r := report.Reader{Scope: report.Clip(scope.Key), Labels: report.Clip(byLabel), Fields: report.Clip(byField)}
	if who, known := apirequest.UserFrom(ctx); known {
		r.User = report.Clip(who.GetName())
	}
	return r
}
