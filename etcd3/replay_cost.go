package etcd3

// This file prices a replay. For each thousand revisions that it sends, etcd
// makes a pass over the history of all keys from there on, and takes no write meanwhile.

import (
	"cmp"
	"context"
	"time"

	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
	"github.com/freshet-io/freshet/storage"
)

const (
	// DefaultCatchUpRevisions holds unless a Resource has another bound.
	DefaultCatchUpRevisions = 10_000
	// maxReplayWork is how much of etcd's time a replay may take, once it has begun. That is
	// generous, because a read that is given up has been paid for and serves no one.
	maxReplayWork = 2 * time.Second
	// syncTick is how long a watch from the past may wait for etcd to look at it.
	syncTick = 100 * time.Millisecond
	// minPassWork stands for the work that can hide within that wait.
	minPassWork = 5 * time.Millisecond
	// maxUnanswered is how long a replay that asks for progress may hear nothing.
	maxUnanswered = 10 * time.Second

	// A pass takes about so long for each byte and each revision that it reads.
	workPerByte     = time.Nanosecond
	workPerRevision = 4 * time.Microsecond
	// slowEtcd is how many times that a pass may really take.
	slowEtcd = 4
)

// The bounds that a replay can meet.
const (
	boundDistance = "distance"
	boundBytes    = "bytes"
	boundTime     = "time"
)

// admitReplay refuses what is sure to go over the budget, before etcd has worked for it.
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
	// estimate is the least that a pass is charged. A wait cannot tell a short pass from the time before it.
	estimate time.Duration

	// since is when the current wait began, and spentBefore is the budget's Spent then.
	since       time.Time
	spentBefore time.Duration
	// inBatch says that the next response goes on with the last one, and needs no new pass.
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

// heard charges for a response, and reports whether the replay may go on. One
// with history shows that etcd was at work during the silence before it.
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
	// A small etcd cannot have worked for long. The rest is the network's time, or our own.
	if bytes := m.dataBytes(); bytes > 0 {
		wholePass := time.Duration(bytes)*workPerByte + time.Duration(m.revisions)*workPerRevision
		work = min(work, slowEtcd*wholePass)
	}
	m.budget.Charge(work, m.spentBefore)
	m.total += work
	m.start()
}
