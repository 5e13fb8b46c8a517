package simulation

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"

	"github.com/freshet-io/freshet/internal/serve"
)

// watchClient is one watch, and all that it has sent.
type watchClient struct {
	request
	slot    int
	initial bool
	events  watch.Interface

	stalled, everStalled bool
	sent                 []event
	ended                bool
	// starts has each revision that the watch may have begun at, given what it has sent. A client is not always told.
	starts []int64
	// owed is what the model has beyond sent, for the start that has least. compared says when that was worked out.
	owed     []event
	compared struct {
		sent, timelines int
		head            int64
	}
	// metRestore allows the watch to show what a restore has lost. If it does, it must end.
	metRestore, showedLost bool
	// aheadAt is zero, or its start, if the cache had not reached that at a restore. Once the source
	// is there again, nothing tells of the restore. This is a documented limit.
	aheadAt int64
}

func (w *watchClient) String() string {
	return fmt.Sprintf("watch %d of %v from %q, initial events %t, bookmarks %t",
		w.slot, w.selection, w.opts.ResourceVersion, w.initial, w.opts.Predicate.AllowWatchBookmarks)
}

// openWatch replaces the watches of a slot. Now and then it opens so many that the cache pauses between wake-ups.
func (s *simulation) openWatch() {
	w := watchClient{slot: s.random.IntN(len(s.watches)), request: request{sim: s, selection: randomSelection(s.random)}}
	w.initial, w.metRestore = s.random.IntN(5) < 2, len(s.unnoticed) > 0
	w.opts = w.options()
	w.opts.SendInitialEvents = &w.initial
	w.opts.Predicate.AllowWatchBookmarks = s.random.IntN(3) > 0
	w.opts.ResourceVersion = pick(s.random, "", "0")
	if s.random.IntN(3) > 0 && !w.initial || s.random.IntN(4) == 0 {
		w.revision = s.nearbyRevision()
		w.opts.ResourceVersion = strconv.FormatInt(w.revision, 10)
	}
	count := 1
	if s.random.IntN(300) == 0 {
		count = 100
	}
	s.closeWatches(w.slot)
	s.logf("open %d of %v", count, &w)
	for range count {
		one := w
		s.watches[w.slot] = append(s.watches[w.slot], &one)
		one.send(func(ctx context.Context) (err error) {
			one.events, err = s.server.Watch(ctx, serve.Query{Key: one.scope.Key, ListOptions: one.opts})
			return err
		})
	}
}

func (s *simulation) stallWatch() {
	slot, stalls := s.random.IntN(len(s.watches)), s.random.IntN(3) > 0
	for _, w := range s.watches[slot] {
		w.stalled, w.everStalled = stalls, w.everStalled || stalls
	}
	s.logf("the client of watch %d is stalled: %t", slot, stalls)
}

func (s *simulation) hangUp() {
	slot := s.random.IntN(len(s.watches))
	s.closeWatches(slot)
	s.logf("close watch %d", slot)
}

func (s *simulation) closeWatches(slot int) {
	for _, w := range s.watches[slot] {
		w.cancel()
	}
	s.watches[slot] = nil
}

// receive takes what the watch has for its client now, and reports whether that was anything.
func (w *watchClient) receive() (received bool) {
	if w.ended || !w.answered() {
		return false
	}
	if w.err != nil {
		w.end(w.err)
		return false
	}
	if w.starts == nil {
		w.starts = w.possibleStarts()
	}
	for !w.stalled && !w.ended {
		select {
		case e, open := <-w.events.ResultChan():
			received = true
			if !open {
				w.sim.failf("%v was closed without an error", w)
			}
			w.take(e)
		default:
			return received
		}
	}
	return received
}

func (w *watchClient) earliestStart() int64 {
	if w.consistent() {
		return w.head
	}
	return w.revision
}

func (w *watchClient) possibleStarts() (starts []int64) {
	if w.revision > 0 && !w.initial {
		return []int64{w.revision}
	}
	first, last := max(1, w.revision), int64(0)
	if w.consistent() && w.timeline == len(w.sim.timelines)-1 {
		first = w.head
	}
	for _, t := range w.sim.timelines[w.oldestTimeline:] {
		last = max(last, t.head())
	}
	for start := min(first, last); start <= last; start++ {
		starts = append(starts, start)
	}
	return starts
}

func (w *watchClient) take(e watch.Event) {
	s := w.sim
	if e.Type == watch.Error {
		w.end(apierrors.FromObject(e.Object))
		return
	}
	pod := w.podOf(e.Object)
	switch {
	case e.Type != watch.Bookmark:
		s.seen["event"]++
		w.sent = append(w.sent, event{e.Type, objectOf(pod)})
	case pod.Annotations[metav1.InitialEventsAnnotationKey] == "true":
		s.seen["end of initial events"]++
		w.sent = append(w.sent, event{endOfInitial, object{revision: objectOf(pod).revision}})
	default:
		s.seen["bookmark"]++
		w.sent = append(w.sent, event{watch.Bookmark, object{revision: objectOf(pod).revision}})
	}
}

// podOf also checks the encoding that the event shares with other watchers.
func (w *watchClient) podOf(obj runtime.Object) *example.Pod {
	shared, ok := obj.(runtime.CacheableObject)
	if !ok {
		return obj.(*example.Pod)
	}
	encode := func(obj runtime.Object, out io.Writer) error {
		_, err := io.WriteString(out, objectOf(obj.(*example.Pod)).String())
		return err
	}
	var encoded bytes.Buffer
	err := shared.CacheEncode("text", encode, &encoded)
	pod := shared.GetObject().(*example.Pod)
	if err != nil || encoded.String() != objectOf(pod).String() {
		w.sim.failf("%v encoded %v as %q, with error %v", w, objectOf(pod), &encoded, err)
	}
	return pod
}

func (w *watchClient) end(err error) {
	s := w.sim
	w.ended = true
	s.seen[fmt.Sprint("watch ended with ", codeOf(err))]++
	var justified bool
	switch {
	case apierrors.IsResourceExpired(err):
		compacted := slices.Min(w.starts) < s.mostCompacted
		justified = compacted || s.source.rebuildCauses > 0 || s.source.replayFailed || s.everBad || w.everStalled
	case strings.Contains(err.Error(), "a watch stream was requested"):
		justified = w.isWatchList() && s.everRefusedAll
	default:
		justified = w.explains(err) || w.everStalled && s.everBad && strings.Contains(err.Error(), undecodable)
	}
	if !justified {
		s.failf("%v ended without a reason: %v", w, err)
	}
}

func (w *watchClient) isWatchList() bool { return w.initial && w.opts.Predicate.AllowWatchBookmarks }

// compare drops the starts that do not fit what has been sent, and fails if none is left.
func (w *watchClient) compare() {
	s := w.sim
	now := w.compared
	now.sent, now.timelines, now.head = len(w.sent), len(s.timelines), s.head()
	if w.starts == nil || w.showedLost || now == w.compared {
		return
	}
	w.compared = now
	var fitting []int64
	var complaint string
	for _, start := range w.starts {
		owed, wrong := w.follows(start)
		if wrong != "" {
			complaint = wrong
			continue
		}
		if fitting == nil || len(owed) < len(w.owed) {
			w.owed = owed
		}
		fitting = append(fitting, start)
	}
	switch {
	case fitting != nil:
		w.starts = fitting
	case w.metRestore:
		w.showedLost = true
	default:
		s.failf("%v has sent %v. From revision %d, %s", w, w.sent, w.starts[len(w.starts)-1], complaint)
	}
}

// follows compares all that has been sent with the model's watch from a start. It returns the rest of that, or what is wrong.
func (w *watchClient) follows(start int64) (owed []event, wrong string) {
	t := w.sim.timeline()
	var initial []event
	if w.initial {
		at, exists := t[start]
		if !exists && len(w.sent) > 0 {
			return nil, "the model has no state"
		}
		for _, o := range w.objects(at) {
			initial = append(initial, event{watch.Added, o})
		}
	}
	if w.isWatchList() {
		initial = append(initial, event{endOfInitial, object{revision: start}})
	}
	owed = slices.Concat(initial, w.selection.events(t, start))
	reached := start
	for _, e := range w.sent {
		switch {
		case e.kind != watch.Bookmark && (len(owed) == 0 || e != owed[0]):
			return nil, fmt.Sprintf("%v is wrong: the model goes on with %v", e, owed)
		case e.kind != watch.Bookmark:
			owed = owed[1:]
		case len(owed) > 0 && owed[0].revision <= e.revision || e.revision > max(t.head(), start):
			return nil, fmt.Sprintf("%v is ahead of the events: the model goes on with %v", e, owed)
		case e.revision < reached:
			return nil, fmt.Sprintf("%v goes back", e)
		}
		reached = max(reached, e.revision)
	}
	return owed, ""
}

// missing returns the events up to a revision that an open watch has not sent to a client that reads.
func (w *watchClient) missing(upTo int64) []event {
	if w.starts == nil || w.ended || w.stalled || w.showedLost {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(w.owed), func(e event) bool { return e.revision > upTo })
}
