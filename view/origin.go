package view

import (
	"context"
	"time"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/engine"
	"github.com/freshet-io/freshet/storage"
)

// origin is a view's source, after filter and conversion. It never changes.
type origin struct {
	source   engine.Source
	prefix   string
	features *feature.Checker

	// currency is nil if the cache's own lag tells the view's age.
	currency *currency
	// api is nil unless the source is one.
	api *apiSource
	// ledger is nil unless the view makes its own revisions.
	ledger *ledger
	// lookUp brings one key up to date. It is nil if the source cannot.
	lookUp func(ctx context.Context, key string) error
}

func (o *origin) age() time.Duration {
	if o.currency == nil {
		return 0
	}
	return o.currency.age()
}

// stampsOfSnapshot is Stamps for a source that has no cheaper way.
func stampsOfSnapshot(ctx context.Context, source storage.Source, r storage.Range, revision int64, visit func(storage.Stamp) error) error {
	_, err := source.Snapshot(ctx, r, revision, func(item storage.Item) error {
		item.Doubtful = item.Retry != nil
		return visit(item.Stamp)
	})
	return err
}
