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
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/value"
)

type marked struct{ error }

func (m marked) Unwrap() error { return m.error }

// Mark says that err is a fault of the stored bytes.
func Mark(err error) error { return marked{err} }

// Is reports whether err is or wraps a marked error.
func Is(err error) bool { return errors.As(err, new(marked)) }

// verdict is an error that says whether the stored bytes are at fault. From v0.38 on, the errors of upstream's
// transformers have the same method.
type verdict interface {
	error
	DataCorruption() bool
}

type excused struct{ error }

func (e excused) Unwrap() error      { return e.error }
func (excused) DataCorruption() bool { return false }

// Excuse says that err is no fault of the stored bytes, so that it never allows an unsafe deletion.
func Excuse(err error) error { return excused{err} }

// ErrCompressed is for a value that a later release has written.
var ErrCompressed = Excuse(errors.New("the value is compressed, which needs k8s.io/apiserver v0.38 or later to read; it is not corrupt"))

// Excused reports whether err declares that the stored bytes are not at fault.
func Excused(err error) bool {
	v, ok := errors.AsType[verdict](err)
	return ok && !v.DataCorruption()
}

// Transformer wraps a transformer, and marks its read errors as faults of the stored bytes.
type Transformer struct{ value.Transformer }

// TransformFromStorage implements value.Transformer.
func (t Transformer) TransformFromStorage(ctx context.Context, data []byte, key value.Context) ([]byte, bool, error) {
	plain, stale, err := t.Transformer.TransformFromStorage(ctx, data, key)
	if err != nil && ctx.Err() == nil && !Excused(err) {
		err = Mark(err)
	}
	return plain, stale, err
}

// The steps at which a read can fail. Each completes "unable to ... key".
const (
	Transform = "transform"
	Decode    = "decode"
	Match     = "match"
)

// ReadError is a failure to read the value at a key.
type ReadError struct {
	Step string
	Key  string
	// Revision is the value's, if it failed to decode.
	Revision int64
	Err      error
}

func (e *ReadError) Error() string {
	return fmt.Sprintf("unable to %s key %q: %v", e.Step, e.Key, e.Err)
}

func (e *ReadError) Unwrap() error { return e.Err }

// Explain words the error for a corrupt value as upstream does where unsafe
// deletion is allowed. Operators' tools match on these phrases.
func Explain(err error) error {
	read, ok := errors.AsType[*ReadError](err)
	if !ok {
		return err
	}
	phrase := "object not decodable"
	if read.Step == Transform {
		phrase = "data from the storage is not transformable"
	}
	return fmt.Errorf("%s revision=%d: %w", phrase, read.Revision, read.Err)
}

// OfKey returns the error for a request for a single key, in upstream's form, which does not repeat the key. explain
// says whether unsafe deletion is allowed.
func OfKey(err error, explain bool) error {
	read, ok := errors.AsType[*ReadError](err)
	if !ok {
		return err
	}
	if Excused(err) {
		return apistorage.NewInternalError(err)
	}
	cause := read.Err
	if explain && Is(err) {
		cause = Explain(err)
	}
	if read.Step == Transform {
		return apistorage.NewInternalError(cause)
	}
	return cause
}

// Deleted is the error that ends a watch at the deletion of an unreadable value.
func Deleted(err error) error {
	return readFailure("saw a DELETED event, but object data is corrupt - "+Explain(err).Error(), nil)
}

func readFailure(message string, details *metav1.StatusDetails) error {
	failure := apierrors.NewInternalError(errors.New(message))
	failure.ErrStatus.Reason = metav1.StatusReasonStoreReadError
	failure.ErrStatus.Code = http.StatusInternalServerError
	failure.ErrStatus.Message, failure.ErrStatus.Details = message, details
	return failure
}
