// Package freshet replaces the etcd store and the watch cache of an apiserver
// built on k8s.io/apiserver. It takes one line, after the etcd options are applied:
//
//	config.RESTOptionsGetter = freshet.Wrap(config.RESTOptionsGetter)
//
// What is stored in etcd stays as it is, so a server can switch to Freshet, run
// beside one that has not, and switch back.
//
// This package is for k8s.io/apiserver v0.37. For v0.38, import
// github.com/freshet-io/freshet/kube138 in its place.
//
// # What it does unasked
//
// For each resource it reads every key under the resource's prefix, keeps one
// etcd watch on it, and holds the objects, packed, and 75 seconds of their
// history. It reads the keys again every four to five minutes and after each
// compaction, and their values too after a reconnect, to compare them with its own.
//
// For each etcd transport it opens three connections to each endpoint, and a short
// fourth one every five seconds to ask for the version. One of the three carries
// only watches, and more are added while etcd limits a connection's streams. When
// progress requests go unanswered, it tries them on a scratch watch. It watches
// "compact_rev_key", and writes it and compacts if CompactionInterval is set.
//
// It registers its metrics with component-base's legacy registry, and tells
// upstream's global feature checker once an etcd can answer progress requests,
// because priority and fairness prices lists by that.
package freshet

import (
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/door"
)

// Option changes a default of Decorator and Wrap.
type Option func(*options)

type options struct{ door door.Options }

func option(apply door.Option) Option { return func(o *options) { apply(&o.door) } }

// WithHistoryBytes bounds the memory of each resource's history. The
// default is 128 MiB, which is about 40,000 updates of 1 KB objects.
//
// History also ends after the storage config's EventsHistoryWindow. What falls
// out of it is read from etcd: by the later pages of a list and, within
// WithCatchUpRevisions, by a watch that resumes from there.
func WithHistoryBytes(bytes int64) Option { return option(door.HistoryBytes(bytes)) }

// WithMemoryBytes bounds decoded objects, encodings and history, for all
// resources together. The packed objects and their indexes come on top. By
// default only each resource's history has a bound.
//
// At the bound, lists unpack their objects each time, watchers encode for
// themselves, and the history gets shorter. Reads get slower, never wrong. To
// share one bound between two calls of Wrap, pass both the same Option.
func WithMemoryBytes(bytes int64) Option { return option(door.MemoryBytes(bytes)) }

// WithDecodedObjects keeps these resources decoded, outside WithMemoryBytes. By
// default objects are packed, and stay decoded for a minute after a list.
//
// It spares the first list after a pause its unpacking, and takes five to ten
// times the memory.
func WithDecodedObjects(resources ...schema.GroupResource) Option {
	return option(door.DecodedObjects(resources...))
}

// WithCatchUpRevisions bounds how far back in etcd's history a watch may resume,
// once its start has left the cache's own. It counts the revisions of all keys.
// The default is 10,000, and zero switches catch-up off.
//
// Catch-up costs etcd a read of every key's history, during which it takes no
// write. So it also has bounds on bytes and on etcd's time, for all stores on a
// transport together. Past any bound the watch gets 410, as it would upstream.
func WithCatchUpRevisions(revisions int64) Option { return option(door.CatchUpRevisions(revisions)) }

// WithPrivateObjects gives each list and watch of these resources plain objects
// of its own. By default, list items share their maps and slices with the
// cache, and the object of a watch event is a wrapper that shares its encodings.
//
// A resource needs it if its registry has a Decorator hook, or if other code
// edits list items in place or switches on the type of an event's object. The
// price is a deep copy of each item, and an encoding of each event for each watcher.
//
// Services and PersistentVolumeClaims have such hooks, and are private by default.
// Any other hook is noticed at the resource's first watch, and logged as an error.
func WithPrivateObjects(resources ...schema.GroupResource) Option {
	return option(door.PrivateObjects(resources...))
}

// DebugHandler serves what each cache and view of the process holds and costs,
// as JSON, for "freshet inspect". It shows no object's content, but it does show
// keys, users and selectors, so mount it behind authentication and authorization:
//
//	server.Handler.NonGoRestfulMux.Handle("/debug/freshet", freshet.DebugHandler())
func DebugHandler() http.Handler { return &report.Handler{} }
