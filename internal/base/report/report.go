// Package report defines the JSON that /debug/freshet serves about the caches of a process. A report never has an
// object's content.
package report

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Path is where a server should mount the report.
const Path = "/debug/freshet"

// These bound a report.
const (
	// MaxDetailed is how many resources, the largest, have their whole lists. The others have only the first row of
	// each list.
	MaxDetailed = 500
	// MaxRows bounds each of a resource's lists.
	MaxRows = 10
	// maxText bounds the bytes of each text that comes from a client.
	maxText = 256
	// maxKey is above the length of any key with valid names.
	maxKey = 1024
)

// Report covers one process.
type Report struct {
	// Time is when the server began to make the report.
	Time      time.Time  `json:"time"`
	Process   Process    `json:"process"`
	Resources []Resource `json:"resources"`
}

// Process is the server that has made a report.
type Process struct {
	Program string    `json:"program"`
	Host    string    `json:"host"`
	PID     int       `json:"pid"`
	Started time.Time `json:"started"`
	// Version is Freshet's.
	Version string `json:"version"`
	Modes   string `json:"modes,omitempty"`
	// HeapBytes is the live heap after the last collection.
	HeapBytes int64 `json:"heapBytes"`
}

// Resource is one cache. A custom resource has one for each served version.
type Resource struct {
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	View    bool   `json:"view,omitempty"`
	Ready   bool   `json:"ready"`
	// CutOff says that a filled cache has lost touch with its source.
	CutOff bool `json:"cutOff,omitempty"`
	// SourceError says why etcd or a view's source cannot be read.
	SourceError string `json:"sourceError,omitempty"`
	// ObjectsRead is how far a fill has got.
	ObjectsRead int64 `json:"objectsRead,omitempty"`
	// Shadow is nil if the cache answers requests.
	Shadow *Shadow `json:"shadow,omitempty"`
	// Closed says that the cache is gone. It is listed because its shadow has differed.
	Closed bool `json:"closed,omitempty"`

	Capability string  `json:"capability"`
	Reason     string  `json:"reason,omitempty"`
	Revision   int64   `json:"revision"`
	LagSeconds float64 `json:"lagSeconds"`
	Objects    int     `json:"objects"`
	Bytes      Bytes   `json:"bytes"`

	Indexes     []Index     `json:"indexes,omitempty"`
	Scans       []Scan      `json:"scans,omitempty"`
	BadObjects  int         `json:"badObjects"`
	Bad         []BadObject `json:"bad,omitempty"`
	LastRebuild *Rebuild    `json:"lastRebuild,omitempty"`
	Watchers    int         `json:"watchers"`
	// Behind has the watchers that have most to read.
	Behind []Watcher `json:"behind,omitempty"`

	Gauges Gauges `json:"-"`
}

// BadObject is an object that cannot be read.
type BadObject struct {
	// Key is the key in etcd or, for an object that a view cannot convert, in the view.
	Key   string `json:"key"`
	Cause string `json:"cause"`
}

// Gauges is what only the metrics show of a cache.
type Gauges struct {
	Resource schema.GroupResource
	// Lag is the cache's own, without the age of a view's source.
	Lag                            time.Duration
	HistoryLimit                   int64
	FreeIndexPlaces, SlowestBehind int
}

// Bytes is a cache's memory, by kind.
type Bytes struct {
	// Packed includes keys, labels, fields and dictionaries.
	Packed    int64 `json:"packed"`
	Decoded   int64 `json:"decoded"`
	Encodings int64 `json:"encodings"`
	History   int64 `json:"history"`
	Indexes   int64 `json:"indexes"`
}

// Total is the sum of all kinds.
func (b Bytes) Total() int64 { return b.Packed + b.Decoded + b.Encodings + b.History + b.Indexes }

// Index describes an index of a cache.
type Index struct {
	Name     string `json:"name"`
	Declared bool   `json:"declared"`
	// Uses counts the reads that have chosen it.
	Uses  int64 `json:"uses"`
	Bytes int64 `json:"bytes"`
}

// Reader identifies a client and its query.
type Reader struct {
	User         string `json:"user,omitempty"`
	UserAgent    string `json:"userAgent,omitempty"`
	Address      string `json:"address,omitempty"`
	ForwardedFor string `json:"forwardedFor,omitempty"`
	Scope        string `json:"scope"`
	Labels       string `json:"labelSelector,omitempty"`
	Fields       string `json:"fieldSelector,omitempty"`
}

// Scan is a selector whose reads have skipped many objects. The user and scope are those of its last read.
type Scan struct {
	Reader
	Reads int64 `json:"reads"`
	// Passed counts the objects that those reads examined and that did not match.
	Passed int64     `json:"passed"`
	Last   time.Time `json:"last"`
}

// Rebuild says when and why a cache was dropped and filled again.
type Rebuild struct {
	Time   time.Time `json:"time"`
	Cause  string    `json:"cause"`
	Detail string    `json:"detail"`
}

// Watcher describes a watcher that is behind the cache.
type Watcher struct {
	Reader
	// Revisions counts the revisions in the history that the watcher has not read yet.
	Revisions int `json:"revisions"`
	// Seconds is the age of the oldest unread revision.
	Seconds float64 `json:"seconds"`
	// Queued counts the events that wait for its client.
	Queued int `json:"queued"`
}

// Clip bounds a text.
func Clip(text string) string { return clip(text, maxText) }

// ClipKey bounds a key that an operator may have to type.
func ClipKey(key string) string { return clip(key, maxKey) }

func clip(text string, bytes int) string {
	if len(text) <= bytes {
		return text
	}
	return strings.ToValidUTF8(text[:bytes], "") + "..."
}
