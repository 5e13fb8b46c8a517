package engine

import (
	"context"
	"sync"
	"time"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/storage"
)

// snapshotTimeout bounds a snapshot that is read for watches.
const snapshotTimeout = time.Minute

// snapshots reads initial states from the source, where the cache cannot prove
// that it is fresh. Watches of one range share their reads. It is safe for concurrent use.
//
// Invariant: routes has a range exactly while a watch waits for it, and no other range is being read.
type snapshots struct {
	resource *resource
	running  *group.Group

	mu     sync.Mutex
	routes map[scopeAt]*route
}

// scopeAt is a range at a revision or, with zero, as it is now.
type scopeAt struct {
	storage.Range
	revision int64
}

type route struct {
	shuttle[snapshot]
	riders int
	// abandon ends its reads.
	abandon context.CancelFunc
}

type snapshot struct {
	state    *index.State
	revision int64
}

// read returns a range as it was at some time after the call began.
func (s *snapshots) read(ctx context.Context, scope scopeAt) (snapshot, error) {
	r := s.join(scope)
	defer s.leave(scope, r)
	return r.ride(ctx, time.Now().Add(2*snapshotTimeout))
}

func (s *snapshots) join(scope scopeAt) *route {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.routes[scope]
	if r == nil {
		r = &route{shuttle: shuttle[snapshot]{running: s.running, overtakeAfter: snapshotTimeout, timeout: snapshotTimeout}}
		wanted, abandon := context.WithCancel(context.Background())
		r.abandon = abandon
		r.call = func(ctx context.Context) (snapshot, error) {
			if err := wanted.Err(); err != nil {
				return snapshot{}, err
			}
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(wanted, cancel)()
			tree, revision, err := s.resource.snapshot(ctx, scope, s.resource.passingEntry)
			return snapshot{tree.Freeze(), revision}, err
		}
		s.routes[scope] = r
	}
	r.riders++
	return r
}

func (s *snapshots) leave(scope scopeAt, r *route) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r.riders--
	if r.riders == 0 {
		r.abandon()
		delete(s.routes, scope)
	}
}
