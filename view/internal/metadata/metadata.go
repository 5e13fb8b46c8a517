// Package metadata gives fresh reads to the cache of a source that reports no progress, as a Kubernetes API does not.
//
// It lists the source's metadata, once for all readers that wait, and takes the objects from the cache.
// Only if the cache lacks one of those versions does the source send the objects.
package metadata

import (
	"context"

	"github.com/freshet-io/freshet/storage"
)

// Source can say which versions it has, without sending the objects.
type Source interface {
	// Read may return more than was asked for. Without objects, its items are
	// stamps, and an Optional stamp may be outside the resource.
	Read(ctx context.Context, query Query, withObjects bool) (Page, error)
}

// Query is what readers want of a source. Readers with equal queries share a read.
type Query struct {
	storage.Range
	// Revision is zero for the current state.
	Revision int64
	// Get says that the reader wants one key, and needs no revision.
	Get bool
	// From is the first key wanted, unless Continue has the token of an earlier page.
	From, Continue string
	// Limit is zero for none.
	Limit int64
	// Labels is a selector. Name, unless empty, is the name of every object wanted.
	Labels, Name string
}

// Page is the answer to a query.
type Page struct {
	Items    []storage.Item
	Revision int64
	// Continue is empty, or the token of the next page. All keys of that page come after these.
	Continue string
}
