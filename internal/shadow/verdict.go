package shadow

// This file turns the shadow's findings into a verdict for the report.

import (
	"context"
	"errors"
	"time"

	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/cache"
)

// fresh returns a snapshot that has each write from before the call, or nil. Without progress reports, it returns the current snapshot.
func (s *Shadow) fresh(ctx context.Context) *cache.Snapshot {
	snapshot, err := s.cache.Snapshot(ctx, cache.Freshness{Latest: true})
	if errors.Is(err, cache.ErrNoProgress) {
		snapshot, err = s.cache.Current(), nil
	}
	if err != nil || !snapshot.Live() {
		return nil
	}
	return snapshot
}

// sight records how many changes the cache has now. Once they have been compared, a later report can give this time as its AsOf.
func (s *Shadow) sight(ctx context.Context) {
	now := time.Now()
	if snapshot := s.fresh(ctx); snapshot != nil {
		s.proof.sighted.Store(&sighting{now, snapshot.Changes})
	}
}

func (s *Shadow) describe(detailed bool) report.Resource {
	r := s.server.Describe(detailed)
	r.Watchers = 0 // The only subscription is the shadow's own.
	r.Shadow = &report.Shadow{
		Following: s.following.Load(), Panicked: s.panicked.Load(), Objects: s.objects.Load(), Pending: s.proof.pending.Load(),
		Contents: s.contents.counts(), Gets: s.gets.counts(), Lists: s.lists.counts(), Events: s.events.counts(),
	}
	// A difference is stored before it is counted, and before its pass ends. So it is read last, and no verdict can miss it.
	obstacle, asOf := s.obstacle(&r), s.proof.currentAsOf(s.cache.Current())
	r.Shadow.Last = s.last.Load()
	switch {
	case r.Shadow.Last != nil:
		r.Shadow.Verdict = report.Differs
	case obstacle != "":
		r.Shadow.Verdict, r.Shadow.Reason = report.NotYetCompared, obstacle
	default:
		r.Shadow.Verdict, r.Shadow.AsOf = report.Alike, asOf
	}
	if detailed {
		s.proof.sightings.Do(func() { s.running.Go(s.sight) })
		r.Shadow.UpstreamBytes, r.Shadow.FreshetBytes = s.estimate(r.Bytes)
	}
	return r
}

// obstacle says why the resource cannot be called alike yet. If it is empty, the resource is alike unless a difference was found.
func (s *Shadow) obstacle(r *report.Resource) string {
	switch {
	case r.BadObjects > 0:
		return "the shadow cannot read some objects"
	case !r.Ready:
		return "the shadow is filling"
	case r.CutOff || r.Gauges.Lag > cache.ReadTimeout:
		return "the shadow is behind etcd"
	case s.proof.covers(s.cache.Current()):
		return ""
	case s.ReadinessCheck() != nil:
		return "upstream's cache is not ready"
	}
	return "its objects are being compared"
}
