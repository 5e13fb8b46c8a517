package write

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// movedError is a Conflict or NotFound of the source. It mostly means that the object has changed since it was read.
type movedError struct{ error }

// writeError puts an error of the source in the view's terms. current is nil for a create.
func (t target) writeError(ctx context.Context, err error, current *existing) error {
	refusal, isRefusal := errors.AsType[*apierrors.StatusError](err)
	switch {
	case current != nil && (apierrors.IsConflict(err) || apierrors.IsNotFound(err)):
		return movedError{err}
	case apierrors.IsAlreadyExists(err):
		return apierrors.NewAlreadyExists(t.Served.Resource, t.id.Name)
	case apierrors.IsNotFound(err) && refusal.ErrStatus.Details != nil && refusal.ErrStatus.Details.Kind == "namespaces":
		return apierrors.NewNotFound(schema.GroupResource{Resource: "namespaces"}, t.id.Namespace)
	// A 401 or a 404 is about the view's own access, and a client would take it for its own.
	case !isRefusal || apierrors.IsUnauthorized(err) || apierrors.IsNotFound(err):
		_ = t.Served.Report(ctx, err)
		// The write may have been made, so this must not be an error that clients retry unasked.
		return apierrors.NewInternalError(fmt.Errorf("the source of %s has not confirmed the write; the server's log has the cause", t.Served.Resource))
	case refusal.ErrStatus.Code >= http.StatusInternalServerError:
		_ = t.Served.Report(ctx, err)
	}
	return t.passOn(refusal.ErrStatus)
}

// passOn keeps a refusal's code, reason, text, causes and Retry-After, and has it name the served object.
func (t target) passOn(status metav1.Status) error {
	details := metav1.StatusDetails{Name: t.id.Name, Group: t.Served.Resource.Group, Kind: t.Served.Resource.Resource}
	if status.Details != nil {
		details.Causes, details.RetryAfterSeconds = status.Details.Causes, status.Details.RetryAfterSeconds
	}
	if status.Reason == metav1.StatusReasonInvalid {
		details.Kind = t.kind().Kind
	}
	status.Details = &details
	return &apierrors.StatusError{ErrStatus: status}
}
