package request

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/component-base/tracing"
)

// Slow is the duration from which a request's trace is logged.
const Slow = 500 * time.Millisecond

// The events of a read from a cache. Like the names of spans and their attributes,
// they are upstream's, because dashboards and tests match on them.
const (
	EventFilled   = "Ready"
	EventRevision = "getCurrentRV success"
	// EventWaiting starts the wait for the cache. No lock is taken.
	EventWaiting  = "watchCache locked acquired"
	EventFresh    = "watchCache fresh enough"
	EventKey      = "GetByKey success"
	EventNewest   = "GetLatestSnapshotOrBuildLocked success"
	EventExact    = "GetExactSnapshotLocked success"
	EventSelected = "Listed items from cache"
	EventUnpacked = "Filtered items"
)

// StartSpan starts a request's span.
func StartSpan(ctx context.Context, name, key string, more ...attribute.KeyValue) (context.Context, *tracing.Span) {
	return tracing.Start(ctx, name, append(more, attribute.String("audit-id", audit.GetAuditIDTruncated(ctx)), attribute.String("key", key))...)
}

// Mark adds an event to the request's span.
func Mark(ctx context.Context, event string, attributes ...attribute.KeyValue) {
	tracing.SpanFromContext(ctx).AddEvent(event, attributes...)
}
