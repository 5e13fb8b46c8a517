package simulation

// This file checks that nothing waits, and nothing fails, without a reason.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/cache"
)

const (
	// longestBackoff is the cache's longest pause before it calls a failing source again.
	longestBackoff = 2500 * time.Millisecond
	// grace covers the cache's short timers: the gathering of a catch-up, the pause after waking many
	// watchers, the repeat of a progress request, and the 250 ms before a slow revision read is overtaken.
	grace     = 400 * time.Millisecond
	graceStep = 30 * time.Millisecond
)

// check runs when a step is over.
func (s *simulation) check() {
	s.collect()
	for waited := time.Duration(0); s.overdue() != ""; waited += graceStep {
		if waited > grace {
			s.failf("%s", s.overdue())
		}
		s.pass(graceStep)
		s.collect()
	}
	if s.excuse(time.Now()) == "" {
		s.seen["check without an excuse"]++
	}
	if now := s.server.Cache().Current(); now.Filled() && now.Epoch() > s.source.rebuildCauses {
		s.failf("the cache was rebuilt %d times, for %d causes", now.Epoch(), s.source.rebuildCauses)
	}
}

// collect reads all answers until all goroutines are blocked, and compares each with the model.
func (s *simulation) collect() {
	for more := true; more; {
		synctest.Wait()
		more = false
		for _, w := range slices.Concat(s.watches[:]...) {
			more = w.receive() || more
		}
	}
	for _, w := range slices.Concat(s.watches[:]...) {
		w.compare()
	}
	for _, list := range s.lists {
		if list != nil {
			list.receive()
		}
	}
	s.unnoticed = slices.DeleteFunc(s.unnoticed, func(r restore) bool { return r.epoch == nil || r.epoch.Err() != nil })
}

// overdue says what has no reason to be waiting.
func (s *simulation) overdue() string {
	now := s.server.Cache().Current()
	excused := s.excuse(time.Now()) != ""
	if wanted := s.timeline().lastChange(); !excused && (!now.Live() || now.Revision < wanted) {
		return fmt.Sprintf("the cache is at revision %d and lacks %d; it is live: %t", now.Revision, wanted, now.Live())
	}
	for _, list := range s.lists {
		if list != nil && !excused && list.waitsInVain() {
			return fmt.Sprintf("%v is not answered", list)
		}
	}
	// A watch may need a replay. Apart from that, it must have what the cache has, whatever the source does.
	mayReplay := !s.source.faults.holdsFeeds && s.source.waiting == 0 && len(s.unnoticed) == 0
	for _, w := range slices.Concat(s.watches[:]...) {
		if !excused && w.waitsInVain() {
			return fmt.Sprintf("%v is not answered", w)
		}
		if missing := w.missing(now.Revision); now.Filled() && mayReplay && len(missing) > 0 {
			return fmt.Sprintf("%v has fallen silent. It has sent %v, and lacks %v", w, w.sent, missing)
		}
	}
	return ""
}

// excuse says why the cache may have been behind its source at some time from since on. It is empty if there is no reason.
func (s *simulation) excuse(since time.Time) string {
	switch f := s.source.faults; {
	case f.down || f.holdsFeeds || f.dropsProgress:
		return "the source is faulty"
	case s.source.waiting > 0:
		return "a call to the source is under way"
	case since.Sub(s.source.lastTrouble) <= longestBackoff:
		return "the source has just had trouble"
	}
	return ""
}

// request is what lists and watches share.
type request struct {
	sim *simulation
	selection
	opts   apistorage.ListOptions
	cancel context.CancelFunc
	// revision is the one that it names, or zero.
	revision int64

	// These are from when it was made.
	began time.Time
	head  int64
	// timeline is the index of the source's, and oldestTimeline that of the oldest that the cache might show.
	timeline, oldestTimeline int

	// done is closed once err is set.
	done chan struct{}
	err  error
}

// send makes a call on a goroutine of its own.
func (r *request) send(call func(context.Context) error) {
	s := r.sim
	r.began, r.head, r.done = time.Now(), s.head(), make(chan struct{})
	r.timeline, r.oldestTimeline = len(s.timelines)-1, len(s.timelines)-1
	if len(s.unnoticed) > 0 {
		r.oldestTimeline = s.unnoticed[0].lost
	}
	var ctx context.Context
	ctx, r.cancel = context.WithCancel(s.t.Context())
	go func() {
		defer close(r.done)
		r.err = call(ctx)
	}()
	synctest.Wait()
}

func (r *request) answered() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

func (r *request) waitsInVain() bool {
	s := r.sim
	// A read may be waiting for a revision that a restore has lost. It finds that out at its next timeout.
	if restored := r.timeline < len(s.timelines)-1; restored && s.excuse(time.Now().Add(-2*cache.ReadTimeout)) != "" {
		return false
	}
	return !r.answered() && r.revision <= s.head()
}

func (r *request) consistent() bool { return r.opts.ResourceVersion == "" && r.revision == 0 }

// nearbyRevision is mostly one that the source has, and sometimes the next.
func (s *simulation) nearbyRevision() int64 {
	return max(1, s.head()+1-s.random.Int64N(pick[int64](s.random, 4, 12, s.head()+1)))
}

// explains reports whether what has happened justifies an error. It leaves 410 to lists and watches.
func (r *request) explains(err error) bool {
	s := r.sim
	restored := r.oldestTimeline < len(s.timelines)-1
	switch text := err.Error(); {
	case strings.Contains(text, undecodable):
		return slices.ContainsFunc(ids[:], func(id string) bool {
			return strings.Contains(text, prefix+id+" ") && r.scope.Contains(prefix+id) && s.source.servedBad[slices.Index(ids[:], id)]
		})
	case apistorage.IsTooLargeResourceVersion(err):
		return r.revision > r.head || restored
	case apierrors.IsTooManyRequests(err), strings.Contains(text, errDown.Error()):
		return s.excuse(r.began) != ""
	}
	return false
}

// codeOf is the HTTP status that a client would get.
func codeOf(err error) int32 {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return status.ErrStatus.Code
	}
	return 500
}
