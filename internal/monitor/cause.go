package monitor

// This file describes errors for the report and the log. An error may quote an object, so only known kinds of error keep their text.

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/base/report"
)

// These are the errors of gRPC and of the etcd client.
type (
	grpcError interface {
		error
		GRPCStatus() *status.Status
	}
	etcdError interface {
		error
		Code() codes.Code
	}
)

// requestStatuses are about a request, and not about an object's content.
var requestStatuses = []int32{
	http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusGone,
	http.StatusTooManyRequests, http.StatusServiceUnavailable, http.StatusGatewayTimeout,
}

// CauseOf describes the failure of a call to a source.
func CauseOf(err error) string {
	if text := failedCall(err); text != "" {
		return report.Clip(text)
	}
	return "it returned an error, which the server's log has"
}

// failedCall returns an error's text, or "" if the text might quote an object.
func failedCall(err error) string {
	if refused, ok := errors.AsType[*apierrors.StatusError](err); ok && slices.Contains(requestStatuses, refused.ErrStatus.Code) {
		return refused.Error()
	}
	for _, text := range []string{textOf[*fs.PathError](err), textOf[net.Error](err), textOf[grpcError](err), textOf[etcdError](err)} {
		if text != "" {
			return text
		}
	}
	return ""
}

func textOf[E error](err error) string {
	if found, ok := errors.AsType[E](err); ok {
		return found.Error()
	}
	return ""
}

// BadObject describes why the object at a key cannot be read. For a stored value it gives the key in etcd.
func BadObject(key string, err error) report.BadObject {
	read, isStored := errors.AsType[*corrupt.ReadError](err)
	if !isStored {
		return report.BadObject{Key: report.ClipKey(key), Cause: "the view cannot convert it; the server's log has the error"}
	}
	return report.BadObject{Key: report.ClipKey(read.Key), Cause: report.Clip(whyUnreadable(read))}
}

// ForLog replaces the error of an unreadable value by a description, because a decoder's error may quote the whole value.
// It returns any other error unchanged.
func ForLog(err error) error {
	if read, isStored := errors.AsType[*corrupt.ReadError](err); isStored {
		return fmt.Errorf("%s: %s", report.ClipKey(read.Key), whyUnreadable(read))
	}
	return err
}

func whyUnreadable(read *corrupt.ReadError) string {
	call := failedCall(read.Err)
	switch {
	case errors.Is(read, corrupt.ErrCompressed):
		return corrupt.ErrCompressed.Error()
	case errors.Is(read, corrupt.ErrPanic):
		return fmt.Sprintf("the server's code panicked when asked to %s it; the server's log has the stack", read.Step)
	case read.Step == corrupt.Match:
		return "its labels and fields cannot be read"
	case read.Step == corrupt.Transform && call != "":
		return "its key service failed: " + call
	case read.Step == corrupt.Transform:
		return "it cannot be decrypted: a key or a provider is missing or down, or the value is damaged"
	// The CRD server passes on only the text of a webhook's error.
	case strings.HasPrefix(read.Err.Error(), "conversion webhook for "):
		return "its conversion webhook failed; a get of the object shows how"
	case isOfUnknownKind(read.Err):
		return "its kind or version is missing, or unknown to the server"
	case errors.As(read, new(*json.SyntaxError)):
		return "it is not valid JSON"
	}
	return "it cannot be decoded: the value is damaged, or does not fit its type"
}

func isOfUnknownKind(err error) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		if runtime.IsNotRegisteredError(err) || runtime.IsMissingKind(err) || runtime.IsMissingVersion(err) {
			return true
		}
	}
	return false
}
