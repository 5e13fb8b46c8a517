// Package report is what the caches of a process tell an operator, as JSON. It has no object's content.
package report

import (
	"strings"
	"time"
)

// Path is where a server should mount the report.
const Path = "/debug/freshet"

// These bound a report.
const (
	// MaxResources are listed, the largest first.
	MaxResources = 500
	// MaxRows bounds each of a resource's lists.
	MaxRows = 10
	// maxText bounds the bytes of each text that comes from a client.
	maxText = 256
)

// Report covers one process.
type Report struct {
	Resources []Resource `json:"resources"`
	// Omitted counts the resources past MaxResources.
	Omitted int `json:"omitted,omitempty"`
}

// Resource is one cache. A custom resource has one for each served version.
type Resource struct {
	Name    string `json:"name"`
	Version string `json:"version,omitempty"`
	View    bool   `json:"view,omitempty"`
	Ready   bool   `json:"ready"`

	Capability string  `json:"capability"`
	Reason     string  `json:"reason,omitempty"`
	Revision   int64   `json:"revision"`
	LagSeconds float64 `json:"lagSeconds"`
	Objects    int     `json:"objects"`
	Bytes      Bytes   `json:"bytes"`

	Indexes     []Index  `json:"indexes,omitempty"`
	Scans       []Scan   `json:"scans,omitempty"`
	BadObjects  int      `json:"badObjects"`
	BadKeys     []string `json:"badKeys,omitempty"`
	LastRebuild *Rebuild `json:"lastRebuild,omitempty"`
	Watchers    int      `json:"watchers"`
	// Behind has the watchers that have most to read.
	Behind []Watcher `json:"behind,omitempty"`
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

// Index is one that a cache holds.
type Index struct {
	Name     string `json:"name"`
	Declared bool   `json:"declared"`
	// Uses counts the reads that have chosen it.
	Uses  int64 `json:"uses"`
	Bytes int64 `json:"bytes"`
}

// Reader is who asks, and for what.
type Reader struct {
	User   string `json:"user,omitempty"`
	Scope  string `json:"scope"`
	Labels string `json:"labelSelector,omitempty"`
	Fields string `json:"fieldSelector,omitempty"`
}

// Scan is a selector that has passed over many objects. Its user and scope are those of its last read.
type Scan struct {
	Reader
	Reads int64 `json:"reads"`
	// Passed counts the objects that those reads looked at and did not want.
	Passed int64     `json:"passed"`
	Last   time.Time `json:"last"`
}

// Rebuild is a time at which a cache was dropped.
type Rebuild struct {
	Time   time.Time `json:"time"`
	Cause  string    `json:"cause"`
	Detail string    `json:"detail"`
}

// Watcher is one that has not been sent all that it is due.
type Watcher struct {
	Reader
	// Revisions counts those in the history that it has yet to look at.
	Revisions int `json:"revisions"`
	// Seconds is the age of the oldest of those.
	Seconds float64 `json:"seconds"`
	// Queued counts the events that wait for its client.
	Queued int `json:"queued"`
}

// Clip bounds a text.
func Clip(text string) string {
	if len(text) <= maxText {
		return text
	}
	return strings.ToValidUTF8(text[:maxText], "") + "..."
}
