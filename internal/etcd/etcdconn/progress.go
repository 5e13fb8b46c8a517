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
	// suspectAfter is how long a watch's progress requests go unanswered before a trial.
	suspectAfter = 500 * time.Millisecond
	// trialEvery is the least pause between trials.
	trialEvery   = 5 * time.Second
	trialTimeout = 20 * time.Second
	// A backend that drops progress requests has ignored at least trialRequests, each for trialPause.
	// Together they span many of the 100 ms ticks at which etcd syncs a watch.
	trialRequests = 10
	trialPause    = 150 * time.Millisecond
)

// ErrDropsProgress says that a backend takes progress requests in and never answers them.
var ErrDropsProgress = fmt.Errorf("%s needs answers to progress requests, but the backend drops them, as etcd's gRPC proxy does", apistorage.RequestWatchProgress)

// progressCheck detects a backend that reports a good version but drops progress requests. A silent feed is no proof,
// because etcd also ignores the requests of a watch that is catching up. So silence only starts a trial, on a scratch
// watch that has nothing to catch up on. A trial writes nothing. If it has no result within trialTimeout, it changes
// nothing. While the backend drops requests, trials repeat until one is answered.
//
// Invariant: one trial runs at a time, and only after a suspicion or while the backend drops progress requests.
type progressCheck struct {
	client  *clientv3.Client
	streams streamOpener
	probe   *Probe
	// suspicions carries the key of a silent watch, which etcd's user is sure to have access to. It has no buffer, so
	// that no trial starts after the reader who caused it is gone.
	suspicions chan string
}

func (c *progressCheck) suspect(key string) {
	select {
	case c.suspicions <- key:
	default:
	}
}

func (c *progressCheck) run(ctx context.Context) {
	dropsProgress := false
	var key string
	for {
		if !dropsProgress {
			select {
			case <-ctx.Done():
				return
			case key = <-c.suspicions:
			}
		}
		err := c.trial(ctx, key)
		if err == nil || errors.Is(err, ErrDropsProgress) {
			dropsProgress = err != nil
			c.probe.setDropsProgress(dropsProgress)
		} else {
			klog.V(2).InfoS("A trial of etcd's progress requests proved nothing", "err", err)
		}
		if !group.Sleep(ctx, trialEvery) {
			return
		}
	}
}

// trial requests progress on a scratch watch for each endpoint, on the connections that the feeds use. The watches are
// opened one after another, because the client rotates through the endpoints.
func (c *progressCheck) trial(ctx context.Context, key string) error {
	var trying sync.WaitGroup
	defer trying.Wait()
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	results := make([]error, len(c.client.Endpoints()))
	for i := range results {
		s, err := openScratch(ctx, c.client, c.streams, key)
		if err != nil {
			return err
		}
		trying.Go(func() {
			defer s.Close()
			results[i] = c.probe.awaitVerified(ctx, s.watch.Member)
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
	key   []byte
	// opening is how long etcd took to accept the watch.
	opening time.Duration

	answers, receipts chan struct{}
	// ended is closed once err is set.
	ended chan struct{}
	err   error
}

// OpenScratch opens a scratch watch that lasts no longer than ctx. The key is read and watched, and need not exist.
// The caller must Close the watch.
func OpenScratch(ctx context.Context, client *clientv3.Client, key string) (*Scratch, error) {
	return openScratch(ctx, client, func(ctx context.Context) (pb.Watch_WatchClient, error) { return openStream(ctx, client) }, key)
}

func openScratch(ctx context.Context, client *clientv3.Client, open streamOpener, key string) (*Scratch, error) {
	began := time.Now()
	now, err := readKey(ctx, client, key)
	if err != nil {
		return nil, err
	}
	// A watch from the next revision would get no answer until someone writes.
	// kine answers only for a watch that also wants periodic notifications, as a feed does.
	create := &pb.WatchCreateRequest{Key: []byte(key), StartRevision: now.GetHeader().GetRevision(), ProgressNotify: true}
	w, err := openWatch(ctx, client, open, create, Timeout)
	if err != nil {
		return nil, err
	}
	s := &Scratch{
		watch: w, key: create.Key, opening: time.Since(began),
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
		group.Notify(signal)
	}
}

// RoundTrip asks for progress until it gets an answer, and returns how long the
// last request took. The error is ErrDropsProgress only if the backend has shown that it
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
	return 0, ErrDropsProgress
}

// awaitReceipt returns once the backend has read every request so far, which tells a backend that drops requests from
// one that is paused. It asks for a watch of an empty range, which etcd refuses cheaply and in order. kine would
// accept an empty range, so the revision is negative too.
func (s *Scratch) awaitReceipt() error {
	s.watch.create(&pb.WatchCreateRequest{Key: s.key, RangeEnd: s.key, StartRevision: -1})
	select {
	case <-s.receipts:
		return nil
	case <-s.ended:
		return s.err
	}
}

// silence times a run of progress requests without an answer. Any goroutine may use it.
//
// Invariant: unless first is zero, no answer has come since first.
type silence struct {
	mu          sync.Mutex
	first, last time.Time
}

// asked records a request, and reports whether the run has grown suspicious.
func (s *silence) asked() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	// etcd may drop a single request, so a request that was not repeated soon does not count.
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
