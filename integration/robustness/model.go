// Package robustness records what concurrent clients see of Freshet under
// faults, and checks that against etcd's own history.
//
// This file is the model. The checks are in check.go and excuses.go, and know
// nothing of how a history was recorded.
package robustness

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/watch"
)

// Object is one version of one pod. The zero value stands for none.
type Object struct {
	Key string
	// Value is different for each write.
	Value string
	// Color is what selectors choose by.
	Color    string
	Revision int64
}

// Selector is a color, or empty for all.
type Selector string

func (s Selector) matches(o Object) bool { return o != Object{} && (s == "" || o.Color == string(s)) }

// Change is what etcd says happened to a key.
type Change struct {
	Revision int64
	Old, New Object
}

// Truth is etcd's history since a state.
type Truth struct {
	Base    map[string]Object
	Changes []Change
}

// At returns the selected objects at a revision, in key order.
func (t Truth) At(revision int64, s Selector) []Object {
	state := map[string]Object{}
	maps.Copy(state, t.Base)
	for _, c := range t.Changes {
		if c.Revision > revision {
			break
		}
		delete(state, c.Old.Key)
		state[c.New.Key] = c.New
	}
	selected := slices.DeleteFunc(slices.Collect(maps.Values(state)), func(o Object) bool { return !s.matches(o) })
	slices.SortFunc(selected, func(a, b Object) int { return strings.Compare(a.Key, b.Key) })
	return selected
}

// Event is a watch event. A bookmark has only a revision.
type Event struct {
	Type watch.EventType
	Object
}

// After returns the events that a watch from a revision is owed.
func (t Truth) After(revision int64, s Selector) (events []Event) {
	for _, c := range t.Changes {
		was := s.matches(c.Old)
		is := s.matches(c.New)
		switch {
		case c.Revision <= revision:
		case was && is:
			events = append(events, Event{watch.Modified, c.New})
		case is:
			events = append(events, Event{watch.Added, c.New})
		case was:
			c.Old.Revision = c.Revision
			events = append(events, Event{watch.Deleted, c.Old})
		}
	}
	return events
}

// List is a list with all its pages, or the initial events of a watch-list.
type List struct {
	Selector Selector
	// AtLeast is the oldest revision that the request allowed. For a consistent
	// one, that is the newest that any client had seen before it.
	AtLeast  int64
	Revision int64
	Items    []Object
}

// Watch is what one watch delivered after any initial events.
type Watch struct {
	Selector Selector
	From     int64
	Events   []Event
	// Closed says that the server ended it in a way that lets the client resume.
	Closed bool
	// Error is the text of the 410 or 500 that ended it, if any.
	Error string
}

// Verb is a kind of operation on one key.
type Verb int

// The verbs.
const (
	Get Verb = iota
	Put
	Delete
)

// Operation is a call on one key.
type Operation struct {
	Verb Verb
	Key  string
	// Wrote is a Put's value. Saw is the value that the call found, or empty for none.
	Wrote, Saw string
	// Failed leaves open whether a write took effect, and what it found.
	Failed       bool
	Call, Return int64
}

// Failure is a 410 or a 500 that a call or a watch ended with.
type Failure struct {
	Instance int
	Watch    bool
	Code     int32
	Message  string
	// Position is the revision that the request had reached or asked for, or zero.
	Position int64
	// Compacted is the most that etcd had been compacted to by then.
	Compacted    int64
	Call, Return int64
}

// FaultKind is a kind of fault that may show as a Failure. No other kind may.
type FaultKind string

// The kinds.
const (
	// Restarted is an instance that is closed, and then starts anew.
	Restarted FaultKind = "restarted"
	// Outage is etcd, a member or a connection that does not answer.
	Outage FaultKind = "outage"
	// Outdated is a cache whose history etcd no longer has, after a compaction or a restore.
	Outdated FaultKind = "outdated"
	// Unreadable is a transformer that fails with UnreadableMessage.
	Unreadable FaultKind = "unreadable"
)

// UnreadableMessage tells the transformer's error from any other.
const UnreadableMessage = "the key service is down"

// Fault is what was done to one instance.
type Fault struct {
	Kind     FaultKind
	Instance int
	// Ended is when the instance had recovered, and Revision is etcd's at that time.
	Began, Ended int64
	Revision     int64
}

// History is all that the clients saw of one history of etcd. A restore starts another.
type History struct {
	Truth      Truth
	Operations []Operation
	Lists      []List
	Watches    []Watch
	Failures   []Failure
	Faults     []Fault
	// Rebuilds, for each instance, and RefusedCatchUps are what the metrics gained.
	Rebuilds        [2]int
	RefusedCatchUps int
}
