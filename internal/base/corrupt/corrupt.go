// Package corrupt describes stored values that cannot be read, in the forms
// that the apiserver's unsafe deletion looks for.
package corrupt

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/value"
)

// maxCauses bounds the objects that one failed list names.
const maxCauses = 100

type marked struct{ error }

func (m marked) Unwrap() error { return m.error }

// Mark says that err is a fault of the stored bytes.
func Mark(err error) error { return marked{err} }

// Is reports whether err is or wraps a marked error.
func Is(err error) bool { return errors.As(err, new(marked)) }

// Transformer marks the errors of reading through the one that it wraps.
type Transformer struct{ value.Transformer }

// TransformFromStorage implements value.Transformer.
func (t Transformer) TransformFromStorage(ctx context.Context, data []byte, key value.Context) ([]byte, bool, error) {
	plain, stale, err := t.Transformer.TransformFromStorage(ctx, data, key)
	if err != nil && ctx.Err() == nil {
		err = Mark(err)
	}
	return plain, stale, err
}

// ReadError is a failure to read the value at a key.
type ReadError struct {
	// Step completes "unable to ... key".
	Step string
	Key  string
	Err  error
}

func (e *ReadError) Error() string {
	return fmt.Sprintf("unable to %s key %q: %v", e.Step, e.Key, e.Err)
}

func (e *ReadError) Unwrap() error { return e.Err }

// Deleted is the error that ends a watch at the deletion of an unreadable value.
func Deleted(err error) error {
	return readFailure("saw a DELETED event, but object data is corrupt: "+err.Error(), nil)
}

func readFailure(message string, details *metav1.StatusDetails) error {
	failure := apierrors.NewInternalError(errors.New(message))
	failure.ErrStatus.Reason = metav1.StatusReasonStoreReadError
	failure.ErrStatus.Code = http.StatusInternalServerError
	failure.ErrStatus.Message, failure.ErrStatus.Details = message, details
	return failure
}

// List gathers the errors of one list. One request owns it.
type List struct {
	Resource schema.GroupResource
	// Gather makes the list go on and name every corrupt object. Without it, the
	// first one ends the list.
	Gather bool

	first  error
	causes []metav1.StatusCause
}

// Add records an error, and reports whether the list should go on.
func (l *List) Add(err error) bool {
	if l.first == nil {
		l.first = err
	}
	gather := l.Gather && Is(err)
	if !gather && len(l.causes) == 0 {
		return false
	}
	cause := metav1.StatusCause{Type: metav1.CauseTypeUnexpectedServerResponse, Message: err.Error()}
	if read, ok := errors.AsType[*ReadError](err); ok {
		cause.Field = read.Key
	}
	l.causes = append(l.causes, cause)
	if gather && len(l.causes) == maxCauses {
		l.causes = append(l.causes, metav1.StatusCause{
			Type: metav1.CauseTypeTooMany, Message: "too many errors, the list is truncated",
		})
		return false
	}
	return gather
}

// Err returns the list's error, if it has one.
func (l *List) Err() error {
	switch {
	case l.first == nil:
		return nil
	case len(l.causes) == 0:
		return apistorage.NewInternalError(l.first)
	}
	return readFailure(
		fmt.Sprintf("failed to read one or more %s from the storage: %v", l.Resource, l.first),
		&metav1.StatusDetails{Name: "list", Group: l.Resource.Group, Kind: l.Resource.Resource, Causes: l.causes})
}
