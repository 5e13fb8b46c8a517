package simulation

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/apis/example"

	"github.com/freshet-io/freshet/internal/serve"
)

// listClient asks for one page.
type listClient struct {
	request
	slot  int
	exact bool
	// after is the last id of the page before, if there was one.
	after string

	answer  example.PodList
	checked bool
}

func (l *listClient) String() string {
	return fmt.Sprintf("list %d of %v at %q, exact %t, limit %d, after %q", l.slot, l.selection, l.opts.ResourceVersion, l.exact, l.opts.Predicate.Limit, l.after)
}

func (s *simulation) list() {
	l := &listClient{slot: s.random.IntN(len(s.lists)), request: request{sim: s, selection: randomSelection(s.random)}}
	l.opts = l.options()
	if l.scope.Recursive {
		l.opts.Predicate.Limit = pick[int64](s.random, 0, 1, 2, 3)
	}
	switch match := pick(s.random, "", "", "0", metav1.ResourceVersionMatchNotOlderThan, metav1.ResourceVersionMatchExact); match {
	case "", "0":
		l.opts.ResourceVersion = string(match)
	default:
		l.revision, l.exact = s.nearbyRevision(), match == metav1.ResourceVersionMatchExact
		l.opts.ResourceVersion, l.opts.ResourceVersionMatch = strconv.FormatInt(l.revision, 10), match
	}
	l.start()
}

func (s *simulation) nextPage() {
	first := s.random.IntN(len(s.lists))
	for _, before := range slices.Concat(s.lists[first:], s.lists[:first]) {
		if before == nil || !before.checked || before.answer.Continue == "" {
			continue
		}
		l := &listClient{slot: before.slot, exact: true, request: request{sim: s, selection: before.selection, revision: before.answeredAt()}}
		l.after = objectOf(&before.answer.Items[len(before.answer.Items)-1]).id
		l.opts = l.options()
		l.opts.Predicate.Limit, l.opts.Predicate.Continue = before.opts.Predicate.Limit, before.answer.Continue
		l.start()
		return
	}
}

// start hangs up on the list that had the slot.
func (l *listClient) start() {
	s := l.sim
	if old := s.lists[l.slot]; old != nil {
		old.cancel()
	}
	s.lists[l.slot] = l
	s.logf("%v", l)
	l.send(func(ctx context.Context) error {
		return s.server.List(ctx, serve.Query{Key: l.scope.Key, ListOptions: l.opts}, &l.answer)
	})
}

func (l *listClient) answeredAt() int64 {
	revision, _ := strconv.ParseInt(l.answer.ResourceVersion, 10, 64) // The model has no revision zero.
	return revision
}

// receive checks the answer, if that has just come.
func (l *listClient) receive() {
	s := l.sim
	if l.checked || !l.answered() {
		return
	}
	l.checked = true
	if l.err != nil {
		s.seen[fmt.Sprint("list failed with ", codeOf(l.err))]++
		expired := apierrors.IsResourceExpired(l.err) && l.exact && l.revision < s.mostCompacted
		if !expired && !l.explains(l.err) {
			s.failf("%v failed without a reason: %v", l, l.err)
		}
		return
	}
	s.seen["list"]++
	if l.after != "" {
		s.seen["later page"]++
	}
	var got []object
	for i := range l.answer.Items {
		got = append(got, objectOf(&l.answer.Items[i]))
	}
	for i := l.oldestTimeline; i < len(s.timelines); i++ {
		if l.freshEnoughIn(i) && l.isPageOf(s.timelines[i], got) {
			return
		}
	}
	s.failf("%v gave %v at revision %d, with token %q. The model has %v there",
		l, got, l.answeredAt(), l.answer.Continue, l.objects(s.timeline()[l.answeredAt()]))
}

func (l *listClient) freshEnoughIn(timeline int) bool {
	switch at := l.answeredAt(); {
	case l.consistent():
		return timeline > l.timeline || timeline == l.timeline && at >= l.head
	case l.exact:
		return at == l.revision
	default:
		return at >= l.revision
	}
}

func (l *listClient) isPageOf(t timeline, got []object) bool {
	at, exists := t[l.answeredAt()]
	rest := slices.DeleteFunc(l.objects(at), func(o object) bool { return o.id <= l.after })
	limit := int(l.opts.Predicate.Limit)
	if !exists || l.answer.Continue == "" {
		withinLimit := limit == 0 || len(got) <= limit || l.opts.ResourceVersion == "0"
		return exists && withinLimit && slices.Equal(got, rest)
	}
	if remaining := l.answer.RemainingItemCount; remaining != nil && int(*remaining) != len(rest)-limit {
		return false
	}
	return len(rest) >= limit && slices.Equal(got, rest[:limit])
}
