package corrupt

import (
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apistorage "k8s.io/apiserver/pkg/storage"
)

// maxCauses bounds the objects that one failed list names.
const maxCauses = 100

// List gathers the errors of one list. One request owns it.
type List struct {
	Resource schema.GroupResource
	// Gather makes the list go on and name every corrupt object. Without it, the
	// first one ends the list.
	Gather bool

	corrupt []metav1.StatusCause
	// fatal is the error that has ended the list, if one has.
	fatal error
}

// Add records an error, and reports whether the list should go on.
func (l *List) Add(err error) bool {
	read, isRead := errors.AsType[*ReadError](err)
	if !l.Gather || !isRead || !Is(err) {
		l.fatal = err
		return false
	}
	message := apistorage.NewCorruptObjError(read.Key, Explain(err)).Error()
	l.corrupt = append(l.corrupt, metav1.StatusCause{Type: metav1.CauseTypeUnexpectedServerResponse, Field: read.Key, Message: message})
	return len(l.corrupt) < maxCauses
}

// Err returns the list's error, if it has one.
func (l *List) Err() error {
	switch {
	case len(l.corrupt) == 0 && l.fatal == nil:
		return nil
	case len(l.corrupt) == 0:
		return apistorage.NewInternalError(l.fatal)
	}
	message := fmt.Sprintf("failed to read one or more %s from the storage: %s", l.Resource, l.corrupt[0].Message)
	if others := len(l.corrupt) - 1; others > 0 {
		message += fmt.Sprintf(" (and %d more)", others)
	}
	details := &metav1.StatusDetails{Name: "list", Group: l.Resource.Group, Kind: l.Resource.Resource, Causes: slices.Clip(l.corrupt)}
	switch {
	case l.fatal != nil:
		details.Causes = append(details.Causes, metav1.StatusCause{Type: metav1.CauseTypeUnexpectedServerResponse, Message: l.fatal.Error()})
	case len(l.corrupt) == maxCauses:
		details.Causes = append(details.Causes, metav1.StatusCause{Type: metav1.CauseTypeTooMany, Message: "too many errors, the list is truncated"})
	}
	return readFailure(message, details)
}
