// Package freshet is Freshet's entry point for k8s.io/apiserver v0.38. It exports the same
// names as github.com/freshet-io/freshet, which is for v0.37 and has the full documentation.
// An upgrade therefore changes one import:
//
//	import freshet "github.com/freshet-io/freshet/kube138"
//
//	config.RESTOptionsGetter = freshet.Wrap(config.RESTOptionsGetter)
//
// This package imports the root module's internal packages, so take both modules from the same commit.
package freshet

import (
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/wrap"
)

// Option changes a default of Decorator and Wrap.
type Option func(*options)

type options struct{ given []wrap.Option }

func option(apply wrap.Option) Option { return func(o *options) { o.given = append(o.given, apply) } }

func unwrap(opts []Option) []wrap.Option {
	var o options
	for _, apply := range opts {
		apply(&o)
	}
	return o.given
}

// WithHistoryBytes bounds the memory of each resource's history. The default is 128 MiB.
// The storage config's WatchCacheMaxEvents also bounds the history.
func WithHistoryBytes(bytes int64) Option { return option(wrap.HistoryBytes(bytes)) }

// WithMemoryBytes bounds decoded objects, encodings and history, for all resources together.
func WithMemoryBytes(bytes int64) Option { return option(wrap.MemoryBytes(bytes)) }

// WithDecodedObjects keeps these resources decoded. By default objects are packed.
func WithDecodedObjects(resources ...schema.GroupResource) Option {
	return option(wrap.DecodedObjects(resources...))
}

// WithCatchUpRevisions bounds how far back in etcd's history a watch may resume.
// The default is 10,000, and zero switches catch-up off.
func WithCatchUpRevisions(revisions int64) Option { return option(wrap.CatchUpRevisions(revisions)) }

// WithPrivateObjects gives each list and watch of these resources its own plain objects.
// A DecodeDecorator does not need this option, because it runs before an object is cached.
func WithPrivateObjects(resources ...schema.GroupResource) Option {
	return option(wrap.PrivateObjects(resources...))
}

// DebugHandler serves the report for "freshet inspect". Mount it at /debug/freshet,
// behind authentication and authorization.
func DebugHandler() http.Handler { return &monitor.Handler{} }
