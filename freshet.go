// Package freshet replaces the etcd store and the watch cache of an apiserver
// built on k8s.io/apiserver. It takes one line, after the etcd options are applied:
//
//	config.RESTOptionsGetter = freshet.Wrap(config.RESTOptionsGetter)
//
// What is stored in etcd stays as it is, so a server can switch to Freshet, run
// beside one that has not, and switch back.
//
// With Options in its place, flags choose Freshet, upstream, or upstream with Freshet as a shadow.
//
// This package is for k8s.io/apiserver v0.37. For v0.38, import
// github.com/freshet-io/freshet/kube138 in its place.
//
// # What it does unasked
//
// For each resource it reads every key under the resource's prefix, keeps one
// etcd watch on it, and holds the objects, packed, and 75 seconds of their
// history. To compare them with its own, it reads the keys again soon after the
// first read, every four to five minutes, and after each compaction and reconnect.
// After an outage of all endpoints, or a member's loss of its leader, it reads the values too.
// It compares a large resource less often, so that comparisons take at most 1% of an etcd core.
//
// For each etcd transport it opens three connections to each endpoint, and a short
// fourth one every five seconds to ask for the version. One of the three carries
// only watches, and more are added while etcd limits a connection's streams. When
// progress requests go unanswered, it tries them on a scratch watch. If
// CompactionInterval is set, it compacts, and watches and writes "compact_rev_key".
// Otherwise it watches that key only if it has no client certificate or user name.
//
// It registers its metrics with component-base's legacy registry, and tells
// upstream's global feature checker once an etcd can answer progress requests,
// because priority and fairness prices lists by that.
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
// default is 128 MiB, which is about 40,000 updates of 1 KB objects.
//
// History also ends after the storage config's EventsHistoryWindow. What falls
// out of it is read from etcd: by the later pages of a list and, within
// WithCatchUpRevisions, by a watch that resumes from there.
func WithHistoryBytes(bytes int64) Option { return option(wrap.HistoryBytes(bytes)) }

// WithMemoryBytes bounds decoded objects, encodings and history, for all
// resources together. The packed objects, their indexes and the encodings of live
// events come on top. By default only each resource's history has a bound.
//
// At the bound, only lists that run together share their decoded objects, each
// watch-list encodes anew, and the history gets shorter. Reads get slower, never
// wrong. To share one bound between two calls of Wrap, pass both the same Option.
func WithMemoryBytes(bytes int64) Option { return option(wrap.MemoryBytes(bytes)) }

// WithDecodedObjects keeps these resources decoded, outside WithMemoryBytes. By
// default objects are packed, and stay decoded only while lists repeat within ten seconds.
//
// It spares rarer lists their unpacking, and takes about as much
// memory as upstream's cache.
func WithDecodedObjects(resources ...schema.GroupResource) Option {
	return option(wrap.DecodedObjects(resources...))
}

// WithCatchUpRevisions bounds how far back in etcd's history a watch may resume,
// once its start has left the cache's own. It counts the revisions of all keys.
// The default is 10,000, and zero switches catch-up off.
//
// Catch-up costs etcd a read of every key's history, during which it takes no
// write. So it also has bounds on bytes and on etcd's time, for all stores on a
// transport together. Past any bound the watch gets 410, as it would upstream.
func WithCatchUpRevisions(revisions int64) Option { return option(wrap.CatchUpRevisions(revisions)) }

// WithPrivateObjects gives each list and watch of these resources plain objects
// of its own. By default, as upstream, a list item shares its maps and slices with
// the cached copy of that object, and an event's object may be a wrapper that
// shares its encodings.
//
// Use it for code that edits list items in place while others read them, or that
// switches on the type of every event's object. A registry's Decorator hook does
// not need it to see what it sees upstream. The price is a deep copy of each item,
// and an encoding of each event for each watcher.
func WithPrivateObjects(resources ...schema.GroupResource) Option {
	return option(wrap.PrivateObjects(resources...))
}

// DebugHandler serves what each cache and view of the process holds and costs,
// as JSON, for "freshet inspect". It shows no object's content, but it does show
// keys, users, addresses and selectors, so mount it behind authentication and authorization:
//
//	server.Handler.NonGoRestfulMux.Handle("/debug/freshet", freshet.DebugHandler())
func DebugHandler() http.Handler { return &monitor.Handler{} }
