package etcd3

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"k8s.io/apimachinery/pkg/runtime"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3/metrics"
	"k8s.io/component-base/tracing"

	"github.com/freshet-io/freshet/internal/base/request"
)

// trace starts a request's span. The names of spans, their attributes and their
// events are upstream's, because dashboards and tests match on them.
func (s *Store) trace(ctx context.Context, name, key string, more ...attribute.KeyValue) (context.Context, *tracing.Span) {
	return request.StartSpan(ctx, name, key, append(more, attribute.String("group", s.name.Group), attribute.String("resource", s.name.Resource))...)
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

// markOutcome adds the event that says how a step went.
func markOutcome(ctx context.Context, step string, err error, attributes ...attribute.KeyValue) {
	if err != nil {
		request.Mark(ctx, step+" failed", append(attributes, attribute.String("err", err.Error()))...)
		return
	}
	request.Mark(ctx, step+" succeeded", attributes...)
}

// record accounts for a call to etcd, in the metrics and in the audit log.
func (s *Store) record(ctx context.Context, verb string, began time.Time, err error) {
	metrics.RecordEtcdRequest(verb, s.name, err, began)
	apirequest.TrackStorageLatency(ctx, time.Since(began))
}
