// Package request turns the options of a read into what it asks for, so that
// the cache and the etcd store agree on their meaning and on their errors.
package request

import (
	"fmt"
	"math"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/storage"
)

// Versioner reads and writes the revisions of objects and lists.
var Versioner apistorage.Versioner = apistorage.APIObjectVersioner{}

// Age says how old the answer to a read may be.
type Age struct {
	// Latest asks for everything written before the read began.
	Latest bool
	// Revision is the oldest revision allowed. Zero allows any.
	Revision int64
	// Exact allows no other revision.
	Exact bool
}

// ParseAge reads a resource version as a lower bound.
func ParseAge(resourceVersion string) (Age, error) {
	revision, err := Versioner.ParseResourceVersion(resourceVersion)
	// etcd would take a revision that overflows for "the current one".
	return Age{Latest: resourceVersion == "", Revision: int64(min(revision, math.MaxInt64-1))}, err
}

// TooLarge is the error for a read ahead of the current revision.
func TooLarge(wanted, current int64) error {
	return apistorage.NewTooLargeResourceVersionError(uint64(wanted), uint64(current), 1)
}

// ParseRange checks a key.
func ParseRange(resourcePrefix, key string, recursive bool) (storage.Range, error) {
	key, err := apistorage.PrepareKey(resourcePrefix, key, recursive)
	return storage.Range{Key: key, Recursive: recursive}, err
}

// List is a checked list request.
type List struct {
	storage.Range
	Age
	// From is the first key wanted.
	From string
	// Continued says that From came from a continue token.
	Continued bool
}

// ParseList checks a list request.
func ParseList(resourcePrefix, key string, opts apistorage.ListOptions) (List, error) {
	r, err := ParseRange(resourcePrefix, key, opts.Recursive)
	if err != nil {
		return List{}, err
	}
	exact, from, err := apistorage.ValidateListOptions(r.Key, Versioner, opts)
	if err != nil {
		return List{}, err
	}
	if from != "" {
		// The token that replaces an expired one has no revision.
		age := Age{Latest: exact == 0, Revision: exact, Exact: exact != 0}
		return List{Range: r, From: from, Continued: true, Age: age}, nil
	}
	age, err := ParseAge(opts.ResourceVersion)
	age.Exact = exact != 0
	return List{Range: r, From: r.Key, Age: age}, err
}

// Expired is the error for a list at a compacted revision. Its text is upstream's,
// which clients and the conformance suite match on. A paged list gets a token to go on at the current revision.
func (l List) Expired() error {
	if !l.Continued {
		return apierrors.NewResourceExpired("The resourceVersion for the provided list is too old.")
	}
	expired := apierrors.NewResourceExpired("The provided continue parameter is too old to display a consistent list result. " +
		"You can start a new list without the continue parameter, or use the continue token in this response to retrieve the remainder of the results. " +
		"Continuing with the provided token results in an inconsistent list - objects that were created, modified, or deleted " +
		"between the time the first chunk was returned and now may show up in the list.")
	token, err := apistorage.EncodeContinue(l.From, l.Key, -1)
	if err != nil {
		return fmt.Errorf("renewing an expired continue token: %w", err)
	}
	expired.ErrStatus.Continue = token
	return expired
}

// Watch is a checked watch request.
type Watch struct {
	storage.Range
	// Age bounds the initial state or, without one, is where the watch starts.
	Age
	// Initial asks for the existing objects as ADDED events.
	Initial bool
	// List asks for a bookmark that marks their end: this is a watch-list.
	List bool
}

// ParseWatch checks a watch request.
func ParseWatch(resourcePrefix, key string, opts apistorage.ListOptions) (Watch, error) {
	r, err := ParseRange(resourcePrefix, key, opts.Recursive)
	if err != nil {
		return Watch{}, err
	}
	age, err := ParseAge(opts.ResourceVersion)
	w := Watch{Range: r, Age: age, Initial: age.Revision == 0}
	if opts.SendInitialEvents != nil {
		w.Initial = *opts.SendInitialEvents
		w.List = w.Initial && opts.Predicate.AllowWatchBookmarks
	}
	return w, err
}
