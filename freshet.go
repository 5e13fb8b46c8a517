// Package freshet replaces the etcd store and the watch cache of an apiserver
// built on k8s.io/apiserver. It takes one line, after the etcd options are applied:
//
//	config.RESTOptionsGetter = freshet.Wrap(config.RESTOptionsGetter)
//
// The data in etcd keeps upstream's format. So a server can switch to Freshet, run
// beside a server that has not, and switch back. To switch by flags, use [Options] in place of [Wrap].
//
// This package is for k8s.io/apiserver v0.37. For v0.38, import
// github.com/freshet-io/freshet/kube138 instead.
//
// # What Freshet does in the background
//
// For each resource, Freshet reads every key under the resource's prefix and keeps one
// etcd watch on that prefix. It holds the objects, packed, and 75 seconds of their history.
//
// It compares its keys with etcd's soon after the first read, every four to five minutes, and after
// each compaction and reconnect. After an outage of all endpoints, or a member's loss of its leader, it
// compares the values too. Large resources are compared less often, so that comparisons take at most 1% of an etcd core.
//
// For each etcd transport, Freshet opens three connections to each endpoint. Every five seconds it opens
// a short fourth one, to ask for the version. One of the three carries only watches, and more are
// added if etcd limits the streams of a connection. When progress requests go unanswered, Freshet tries them on a scratch watch.
//
// If CompactionInterval is set, Freshet compacts etcd, and watches and writes the key "compact_rev_key".
// Otherwise it only watches that key, and with a client certificate it leaves the key alone.
//
// Freshet registers its metrics with component-base's legacy registry. Once an etcd can answer progress
// requests, Freshet tells upstream's global feature checker, because priority and fairness prices lists by that checker.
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

// WithHistoryBytes bounds the memory of each resource's history. The
// default is 128 MiB.
//
// The history also ends after the storage config's EventsHistoryWindow. The later pages of an older
// list are then read from etcd. So are the events for an older watch, within [WithCatchUpRevisions].
func WithHistoryBytes(bytes int64) Option { return option(wrap.HistoryBytes(bytes)) }

// WithMemoryBytes bounds the decoded objects, encodings and histories of all resources together.
// By default only each resource's history has a bound. To share one bound between two calls of Wrap, pass both the same Option.
//
// A quarter of the bound is reserved for the histories, in equal shares, so that a busy resource cannot take everything
// from a quiet one. Up to a half goes to decoded objects and encodings. The rest goes to whichever history needs it.
//
// At the bound, reads get slower but stay right: only concurrent lists share their decoded objects,
// each watch-list encodes its objects again, and the histories get shorter.
//
// The bound does not cover the packed objects with their indexes and dictionaries, objects that stay decoded,
// the encodings of live events, catch-up, views, or what a request holds while it runs.
func WithMemoryBytes(bytes int64) Option { return option(wrap.MemoryBytes(bytes)) }

// WithDecodedObjects keeps the objects of these resources decoded, outside [WithMemoryBytes]. By
// default objects are packed, and stay decoded only while lists repeat within ten seconds.
//
// Lists that come less often then need no unpacking. The price is about as much memory as upstream's cache takes.
func WithDecodedObjects(resources ...schema.GroupResource) Option {
	return option(wrap.DecodedObjects(resources...))
}

// WithCatchUpRevisions bounds how far back in etcd's history a watch may resume,
// once its start has left the cache's own. It counts the revisions of all keys.
// The default is 10,000, and zero switches catch-up off.
//
// For a catch-up, etcd reads the history of every key, and takes no write meanwhile.
// So catch-up also has bounds on bytes and on etcd's time, for all stores on a
// transport together. Past any bound the watch gets 410, as it would upstream.
func WithCatchUpRevisions(revisions int64) Option { return option(wrap.CatchUpRevisions(revisions)) }

// WithPrivateObjects gives each list and watch of these resources plain objects
// of its own. By default, as upstream, a list item shares its maps and slices with
// the cached copy of that object, and an event's object may be a wrapper that
// shares its encodings.
//
// Use it for code that edits list items in place while others read them, or that
// switches on the type of every event's object. The price is a deep copy of each item,
// and an encoding of each event for each watcher.
//
// A registry's Decorator hook does not need this option. As on upstream, a hook sees list items and
// initial or replayed events as plain objects, and live events as wrappers with the methods of metav1.Object.
func WithPrivateObjects(resources ...schema.GroupResource) Option {
	return option(wrap.PrivateObjects(resources...))
}

// DebugHandler serves what each cache and view of the process holds and costs,
// as JSON, for "freshet inspect". It shows no object's content, but it does show
// keys, users, addresses and selectors, so mount it behind authentication and authorization:
//
//	server.Handler.NonGoRestfulMux.Handle("/debug/freshet", freshet.DebugHandler())
//
// On that mux, it is behind the server's own, as the non-resource URL /debug/freshet.
//
// The report covers no uncached resource. It has up to 256 bytes of each text and ten rows in each list.
// Past the 500 largest caches, a list has one row. Its bytes are estimates.
// Making a report looks at every object, without holding up the cache, so requests share one report a second and may wait for it.
func DebugHandler() http.Handler { return &monitor.Handler{} }
