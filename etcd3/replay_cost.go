package etcd3

// This file estimates what a replay costs etcd. For each thousand revisions that it sends, etcd makes a pass over the
// history of all keys from that revision on, and accepts no write meanwhile.

import (
	"cmp"
	"context"
	"time"

	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
	"github.com/freshet-io/freshet/storage"
)

const (
	// DefaultCatchUpRevisions is the default of Resource.CatchUpRevisions.
	DefaultCatchUpRevisions = 10_000
	// maxReplayWork is how much of etcd's time a running replay may take. It is generous, because an aborted replay
	// has cost etcd that time and serves no client.
	maxReplayWork = 2 * time.Second
	// syncTick is how long a watch from the past may wait for etcd to look at it.
	syncTick = 100 * time.Millisecond
	// minPassWork is the least charge for a pass, because a short pass cannot be told from that wait.
	minPassWork = 5 * time.Millisecond
	// maxUnanswered is how long etcd may ignore a replay's progress requests.
	maxUnanswered = 10 * time.Second

	// These estimate the time of a pass, for each byte and each revision that it reads.
	workPerByte     = time.Nanosecond
	workPerRevision = 4 * time.Microsecond
	// slowEtcd is the factor by which a real pass may exceed that estimate.
	slowEtcd = 4
)

// The bounds that a replay can meet.
const (
	boundDistance = "distance"
	boundBytes    = "bytes"
	boundTime     = "time"
)

// admitReplay refuses a replay that is sure to exceed the budget, before it costs etcd anything.
func (s *Store) admitReplay(ctx context.Context, opts storage.FeedOptions) (*replayMeter, error) {
	distance := cmp.Or(s.resource.CatchUpRevisions, DefaultCatchUpRevisions)
	switch {
	case distance < 0:
		return nil, storage.OverBudgetError{Revision: opts.Until, Bound: boundDistance}
	case !s.conn.Budget.HasTime():
		return nil, storage.OverBudgetError{Revision: opts.Until, Bound: boundTime}
	}
	read, err := s.GetCurrentResourceVersion(ctx)
	if err != nil {
		return nil, err
	}
	current := int64(read)
	if oldest := current - distance; opts.After < oldest {
		return nil, storage.OverBudgetError{Revision: oldest, Bound: boundDistance}
	}
	perRevision := s.passPerRevision(current)
	if oldest := current - int64(etcdconn.TimeBurst/perRevision); opts.After < oldest {
		return nil, storage.OverBudgetError{Revision: oldest, Bound: boundTime}
	}
	revisions := current - opts.After
	return &replayMeter{
		budget:    s.conn.Budget,
		dataBytes: s.conn.Probe.DataBytes,
		revisions: revisions,
		estimate:  time.Duration(revisions) * perRevision,
	}, nil
}

// passPerRevision estimates the time that a pass takes for each revision, as if
// all of etcd's data were spread evenly over the history that it keeps.
func (s *Store) passPerRevision(current int64) time.Duration {
	kept := max(1, current-s.CompactRevision())
	return workPerRevision + time.Duration(s.conn.Probe.DataBytes()/kept)*workPerByte
}

// replayMeter charges the budget for the time that a replay waits for etcd. It has one owner.
type replayMeter struct {
	budget    *etcdconn.Budget
	dataBytes func() int64
	// revisions is how far back the replay starts.
	revisions int64
	// estimate is the least charge for a pass. Timing alone cannot tell a short pass from the wait before it.
	estimate time.Duration

	// since is when the current wait began, and spentBefore is the budget's Spent then.
	since       time.Time
	spentBefore time.Duration
	// inBatch says that the next response is a further fragment of the last, and needs no new pass.
	inBatch bool
	// silent is the sum of the waits since the last response. uncharged is the
	// part of it in which etcd may well have had nothing to do.
	silent, uncharged time.Duration
	total             time.Duration
}

func (m *replayMeter) start() {
	m.since = time.Now()
	m.spentBefore = m.budget.Spent()
}

func (m *replayMeter) waited() time.Duration { return time.Since(m.since) }

// heard charges for a response, and reports whether the replay may go on. A response with history shows that etcd was
// working during the silence before it.
func (m *replayMeter) heard(history, fragment bool) (affordable bool) {
	waited := m.waited()
	if history {
		waited += m.uncharged
	}
	m.charge(waited, history)
	m.inBatch = fragment
	m.silent, m.uncharged = 0, 0
	return m.total < maxReplayWork
}

// quiet charges for a silence, and reports whether the replay may go on. An etcd
// that is asked for progress is silent only while it works. If etcd cannot answer
// progress requests, only the first wait is charged: later ones may be idle time.
func (m *replayMeter) quiet(asked bool) (affordable bool) {
	waited := m.waited()
	if asked || m.silent == 0 {
		m.charge(waited, false)
	} else {
		m.uncharged += waited
	}
	m.silent += waited
	return !asked || m.total < maxReplayWork && m.silent < maxUnanswered
}

func (m *replayMeter) charge(waited time.Duration, history bool) {
	work := waited
	if !m.inBatch {
		work = minPassWork + max(0, waited-syncTick/2)
	}
	if !m.inBatch && (history || m.total == 0) {
		work = max(work, m.estimate)
	}
	// A pass over a small database cannot take long. The rest of the wait was spent in the network or in this process.
	if bytes := m.dataBytes(); bytes > 0 {
		wholePass := time.Duration(bytes)*workPerByte + time.Duration(m.revisions)*workPerRevision
		work = min(work, slowEtcd*wholePass)
	}
	m.budget.Charge(work, m.spentBefore)
	m.total += work
	m.start()
}
