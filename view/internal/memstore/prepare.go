package memstore

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/serve"
)

// prepare refuses the revisions of other runs and a state that is too old, and looks a pinned name up.
func (s *Store) prepare(ctx context.Context, q *serve.Query, watch bool) error {
	wanted, startsCurrent, err := Parse(q, watch)
	switch {
	case err != nil:
		return err
	case wanted.Revision > 0 && !s.issued(wanted.Revision):
		return apierrors.NewResourceExpired("too old resource version: it is not from this run of the server")
	case q.Recursive || s.LookUp == nil || wanted.Exact:
		return s.checkAge(wanted)
	case wanted.Latest || !s.Get(q.Key).Exists():
		select {
		case <-s.filled:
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
