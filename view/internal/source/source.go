// Package source is what a view and the kinds of its sources share. Each kind has
// a package beside this one, whose Open takes a Mapper and returns an Opened.
package source

import (
	"context"
	"time"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/serve"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/metadata"
)

// CallTimeout bounds each call to a source that has no setting for that.
const CallTimeout = time.Minute

// Opened is a view's source, after filter and conversion. The first three fields are required.
type Opened struct {
	storage.Source
	// Prefix starts each key.
	Prefix   string
	Features *feature.Checker

	// Counter is the zero value, unless the source's revisions are its host's.
	Counter Counter
	// ReportsProgress is set with Counter. It tells whether the source, while quiet, can prove that its feed is complete.
	ReportsProgress func() bool
	// SilentAt is set with Metadata. It returns zero, or the last revision at which the host stood still while a
	// whole watch brought neither a change nor a bookmark. Only a comparison can then tell that the feed is complete.
	SilentAt func() int64

	// LastSync is nil if the cache's own lag tells the view's age.
	LastSync *LastSync
	// Cycle is the longest that a poll and its pause take, or zero.
	Cycle time.Duration
	// Metadata is set for a source that can say which versions it has, without sending them.
	Metadata metadata.Source
	// HoldsObjects says that the source keeps each object decoded, so that packing would save nothing.
	HoldsObjects bool
	// Prepare, unless nil, is called before each list and watch. It may change the query.
	Prepare func(ctx context.Context, q *serve.Query, watch bool) error
}

// Counter names where a source's revisions seem to come from: the address of an API, or a connection to etcd.
type Counter struct {
	Host string
	Etcd *feature.Checker
}

// StampsOfSnapshot is Stamps for a source that has no cheaper way.
func StampsOfSnapshot(ctx context.Context, source storage.Source, r storage.Range, revision int64, visit func(storage.Stamp) error) error {
	_, err := source.Snapshot(ctx, r, revision, func(item storage.Item) error {
		item.Optional = item.Retry != nil
		return visit(item.Stamp)
	})
	return err
}
