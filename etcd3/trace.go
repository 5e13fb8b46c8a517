package etcd3

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/audit"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3/metrics"
	"k8s.io/component-base/tracing"
)

// slowRequest is the duration from which a request's trace is logged.
const slowRequest = 500 * time.Millisecond

// trace starts a request's span. The names of spans, their attributes and their
// events are upstream's, because dashboards and tests match on them.
func (s *Store) trace(ctx context.Context, name, key string, more ...attribute.KeyValue) (context.Context, *tracing.Span) {
	return tracing.Start(ctx, name, append(more,
		attribute.String("audit-id", audit.GetAuditIDTruncated(ctx)),
		attribute.String("key", key),
		attribute.String("group", s.name.Group),
		attribute.String("resource", s.name.Resource))...)
}

func typeOf(obj runtime.Object) attribute.KeyValue {
	return attribute.String("type", fmt.Sprint(reflect.TypeOf(obj)))
}

func listAttributes(opts apistorage.ListOptions) []attribute.KeyValue {
	return []attribute.KeyValue{
		attribute.String("resourceVersion", opts.ResourceVersion),
		attribute.String("resourceVersionMatch", string(opts.ResourceVersionMatch)),
		attribute.Int64("limit", opts.Predicate.Limit),
		attribute.String("continue", opts.Predicate.Continue),
	}
}

// mark adds an event to the request's span.
func mark(ctx context.Context, event string, attributes ...attribute.KeyValue) {
	tracing.SpanFromContext(ctx).AddEvent(event, attributes...)
}

// markOutcome adds the event that says how a step went.
func markOutcome(ctx context.Context, step string, err error, attributes ...attribute.KeyValue) {
	if err != nil {
		mark(ctx, step+" failed", append(attributes, attribute.String("err", err.Error()))...)
		return
	}
	mark(ctx, step+" succeeded", attributes...)
}

// record accounts for a call to etcd, in the metrics and in the audit log.
func (s *Store) record(ctx context.Context, verb string, began time.Time, err error) {
	metrics.RecordEtcdRequest(verb, s.name, err, began)
	apirequest.TrackStorageLatency(ctx, time.Since(began))
}
