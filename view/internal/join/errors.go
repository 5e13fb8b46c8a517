package join

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/freshet-io/freshet/internal/cache"
)

func errStarting() error {
	return apierrors.NewTooManyRequests("the view is converting its objects", 1)
}

// joinAwayError is the failure of a joined source.
type joinAwayError struct{ *apierrors.StatusError }

// IsJoinAway reports whether a request failed because of a joined source, and not because of the first source.
func IsJoinAway(err error) bool {
	_, is := errors.AsType[joinAwayError](err)
	return is
}

func (e *Engine) errBehind(in *input) error { return e.blame(in, cache.ErrLagging) }

// blame turns an error of a source into an error for the client. It returns nil for nil.
func (e *Engine) blame(in *input, err error) error {
	status, isStatus := errors.AsType[*apierrors.StatusError](err)
	switch {
	case cache.Unavailable(err) || errors.Is(err, context.DeadlineExceeded):
		status = apierrors.NewTooManyRequests(fmt.Sprintf("the view is behind %s", in.source.Name), 1)
	case !isStatus:
		return err
	}
	if in == e.first {
		return status
	}
	return joinAwayError{status}
}
