package etcdconn

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/group"
)

const (
	// scratchKey is read and watched, and need not exist.
	scratchKey = "/freshet/probe"
	// suspectAfter is how long a watch's progress requests go unanswered before a trial.
	suspectAfter = 500 * time.Millisecond
	// trialEvery is the least pause between trials.
	trialEvery   = 5 * time.Second
	trialTimeout = 20 * time.Second
	// A deaf backend has ignored at least trialRequests, each for trialPause.
	// Together they span many of the 100 ms ticks at which etcd syncs a watch.
	trialRequests = 10
	trialPause    = 150 * time.Millisecond
)

// ErrDeaf says that a backend takes progress requests in and never answers them.
var ErrDeaf = fmt.Errorf("%s needs answers to progress requests, but the backend drops them, as etcd's gRPC proxy does", apistorage.RequestWatchProgress)

// hearing finds out whether a backend keeps the promise of its version. A feed's
// silence proves nothing, since etcd also ignores a watch that is catching up.
// So silence only starts a trial, on a watch that has nothing to catch up on.
//
// Invariant: one trial runs at a time, and only after a suspicion or while the backend is deaf.
type hearing struct {
	client *clientv3.Client
	lanes  *lanes
	probe  *Probe
	// suspicions has no buffer, so that none outlasts the reader who caused it.
	suspicions chan struct{}
}

func (h *hearing) suspect() {
	select {
	case h.suspicions <- struct{}{}:
	default:
	}
}

func (h *hearing) run(ctx context.Context) {
	deaf := false
	for {
		if !deaf {
			select {
			case <-ctx.Done():
				return
			case <-h.suspicions:
			}
		}
		err := h.trial(ctx)
		if err == nil || errors.Is(err, ErrDeaf) {
			deaf = err != nil
			h.probe.setDeaf(deaf)
		} else {
			klog.V(2).InfoS("A trial of etcd's progress requests proved nothing", "err", err)
		}
		if !group.Sleep(ctx, trialEvery) {
			return
		}
	}
}

// trial tries a watch for each endpoint, on the connections that the feeds use.
// They are opened in a row, because the client takes the endpoints in turn.
func (h *hearing) trial(ctx context.Context) error {
	var trying sync.WaitGroup
	defer trying.Wait()
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	results := make([]error, h.lanes.endpoints)
	for i := range results {
		s, err := openScratch(ctx, h.client, h.lanes)
		if err != nil {
			return err
		}
		trying.Go(func() {
			defer s.Close()
			results[i] = h.probe.awaitVouching(ctx, s.watch.Member)
			if results[i] == nil {
				_, results[i] = s.RoundTrip()
			}
		})
	}
	trying.Wait()
	return errors.Join(results...)
}

// Scratch is a watch without events, for trying progress requests. One
// goroutine owns it.
//
// Invariant: its receiver ends only after the watch's stream has.
type Scratch struct {
	watch *Watch
	// opening is how long etcd took to accept the watch.
	opening time.Duration

	answers, receipts chan struct{}
	// ended is closed once err is set.
	ended chan struct{}
	err   error
}

// OpenScratch opens one that lasts no longer than ctx. The caller must Close it.
func OpenScratch(ctx context.Context, client *clientv3.Client) (*Scratch, error) {
	return openScratch(ctx, client, newLanes(client, nil))
}

func openScratch(ctx context.Context, client *clientv3.Client, ls *lanes) (*Scratch, error) {
	began := time.Now()
	now, err := readKey(ctx, client, scratchKey)
	if err != nil {
		return nil, err
	}
	// A watch from the next revision would get no answer until someone writes.
	// kine answers only for a watch that also wants periodic notifications, as a feed does.
	create := &pb.WatchCreateRequest{Key: []byte(scratchKey), StartRevision: now.GetHeader().GetRevision(), ProgressNotify: true}
	w, err := openWatch(ctx, ls, create, Patience)
	if err != nil {
		return nil, err
	}
	s := &Scratch{
		watch: w, opening: time.Since(began),
		answers: make(chan struct{}, 1), receipts: make(chan struct{}, 1), ended: make(chan struct{}),
	}
	go s.receive()
	return s, nil
}

// Close ends the watch and waits for its receiver.
func (s *Scratch) Close() {
	s.watch.Close()
	<-s.ended
}

func (s *Scratch) receive() {
	defer close(s.ended)
	for {
		resp, err := s.watch.stream.Recv()
		if err != nil {
			s.err = err
			return
		}
		signal := s.answers
		switch {
		case resp.Created:
			signal = s.receipts
		case resp.Canceled || len(resp.Events) > 0:
			// A cancelled watch is silent with good reason, and events are no answer.
			s.watch.Close()
			continue
		case resp.WatchId != clientv3.InvalidWatchID:
			continue // This is a periodic notification, which a proxy does pass on.
		}
		select {
		case signal <- struct{}{}:
		default:
		}
	}
}

// RoundTrip asks for progress until it gets an answer, and returns how long the
// last request took. The error is ErrDeaf only if the backend has shown that it
// read each request, and has had time to sync the watch.
func (s *Scratch) RoundTrip() (time.Duration, error) {
	// After a long pass over its history, etcd rests as long before it syncs again.
	excusedUntil := time.Now().Add(2 * s.opening)
	for sent := 0; sent < trialRequests || time.Now().Before(excusedUntil); sent++ {
		asked := time.Now()
		_ = s.watch.RequestProgress() // A failure also ends the receiver, which reports it.
		select {
		case <-s.answers:
			return time.Since(asked), nil
		case <-s.ended:
			return 0, s.err
		case <-time.After(trialPause):
		}
		err := s.awaitReceipt()
		if err != nil {
			return 0, err
		}
		delay := time.Since(asked) - trialPause
		if excuse := time.Now().Add(2 * delay); delay > trialPause && excuse.After(excusedUntil) {
			excusedUntil = excuse
		}
	}
	return 0, ErrDeaf
}

// awaitReceipt returns once the backend has dealt with every request so far. It
// asks for a watch of an empty range, which is turned down at no cost, and in order.
// kine would accept that, but not a negative revision.
func (s *Scratch) awaitReceipt() error {
	s.watch.create(&pb.WatchCreateRequest{Key: []byte(scratchKey), RangeEnd: []byte(scratchKey), StartRevision: -1})
	select {
	case <-s.receipts:
		return nil
	case <-s.ended:
		return s.err
	}
}

// silence times a run of progress requests without an answer. Any goroutine may use it.
//
// Invariant: no answer has come since first, unless that is zero.
type silence struct {
	mu          sync.Mutex
	first, last time.Time
}

// asked records a request, and reports whether the run has grown suspicious.
func (s *silence) asked() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	// etcd may drop a request, so one that nobody repeated does not count.
	if s.first.IsZero() || now.Sub(s.last) > suspectAfter {
		s.first = now
	}
	s.last = now
	return now.Sub(s.first) >= suspectAfter
}

func (s *silence) answered() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.first = time.Time{}
}
