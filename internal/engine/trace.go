package engine

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/component-base/tracing"
)

// slowRequest is the duration from which a request's trace is logged.
const slowRequest = 500 * time.Millisecond

// The events of a read have upstream's names, because dashboards and tests match
// on them. Each ends the step that it is named for here.
const (
	eventFilled   = "Ready"
	eventRevision = "getCurrentRV success"
	// eventWaiting starts the wait for the cache. No lock is taken.
	eventWaiting  = "watchCache locked acquired"
	eventFresh    = "watchCache fresh enough"
	eventKey      = "GetByKey success"
	eventNewest   = "GetLatestSnapshotOrBuildLocked success"
	eventExact    = "GetExactSnapshotLocked success"
	eventSelected = "Listed items from cache"
	eventUnpacked = "Filtered items"
)

func (e *Engine) trace(ctx context.Context, name, key string, more ...attribute.KeyValue) (context.Context, *tracing.Span) {
	return tracing.Start(ctx, name, append(more,
		attribute.String("audit-id", audit.GetAuditIDTruncated(ctx)),
		attribute.Stringer("type", e.resource.name),
		attribute.String("key", key))...)
}

// mark adds an event to the request's span.
func mark(ctx context.Context, event string, attributes ...attribute.KeyValue) {
	tracing.SpanFromContext(ctx).AddEvent(event, attributes...)
}
