package memstore

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/serve"
)

// prepare deals with the revisions of other runs, refuses a state that is too old, and looks a pinned name up.
func (s *Store) prepare(ctx context.Context, q *serve.Query, watch bool) error {
	wanted, startsCurrent, err := Parse(q, watch)
	if err != nil {
		return err
	}
	if wanted.Revision > 0 && !s.issued(wanted.Revision) {
		if !startsCurrent {
			return apierrors.NewResourceExpired("too old resource version: it is not from this run of the server")
		}
		// Another replica's revision cannot be compared with ours, so the read gets the newest state that there is.
		q.ResourceVersion, q.ResourceVersionMatch, wanted = "", "", request.Age{Latest: true}
	}
	// The next page could go to another replica. A server may ignore a limit.
	if !watch {
		q.Predicate.Limit = 0
		if wanted.Exact && q.Predicate.Continue == "" {
			q.ResourceVersionMatch = metav1.ResourceVersionMatchExact // The limit may have implied that.
		}
	}
	switch {
	case q.Recursive || s.LookUp == nil || wanted.Exact:
		return s.checkAge(wanted)
	case wanted.Latest || !s.Get(q.Key).Exists():
		select {
		case <-s.whenFilled():
			err = s.LookUp(ctx, q.Key)
		case <-time.After(time.Second):
			err = errNotFilled()
		}
	}
	if startsCurrent {
		// The cache may not have applied what a look-up has found.
		q.ResourceVersion, q.ResourceVersionMatch = "", ""
	}
	return err
}

func (s *Store) checkAge(wanted request.Age) error {
	age := s.LastSync.Age()
	if !wanted.Latest || age <= s.maxAge || !s.IsFilled() {
		return nil
	}
	return apierrors.NewServiceUnavailable(fmt.Sprintf("the source of %s has been away for %s; resourceVersion=0 reads its last state", s.served.Resource, age.Round(time.Second)))
}

// Parse returns the age that a read allows, and whether its answer starts with the current state.
func Parse(q *serve.Query, watch bool) (age request.Age, startsCurrent bool, err error) {
	if watch {
		w, err := request.ParseWatch(Prefix, q.Key, q.ListOptions)
		return w.Age, w.Initial, err
	}
	list, err := request.ParseList(Prefix, q.Key, q.ListOptions)
	return list.Age, !list.Exact, err
}
