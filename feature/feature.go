// Package feature tells what one store's backend can do right now.
//
// The one capability that decides how requests are served is
// RequestWatchProgress: whether the backend answers a progress request only
// after every event up to the revision that it reports.
package feature

import (
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/version"
	apistorage "k8s.io/apiserver/pkg/storage"
)

// State says whether a backend has a capability.
type State int

const (
	// Unknown means that no endpoint has reported its version yet.
	Unknown State = iota
	// Supported means that every endpoint that has answered is new enough, and that the backend has not been seen to
	// drop progress requests.
	Supported
	// Unsupported means that an endpoint is too old, or that the backend drops progress requests.
	Unsupported
)

// String returns "unknown", "supported" or "unsupported".
func (s State) String() string {
	switch s {
	case Supported:
		return "supported"
	case Unsupported:
		return "unsupported"
	default:
		return "unknown"
	}
}

// Status is a state and the reason for it.
type Status struct {
	State State
	// Reason names the feature, and what the backend lacks, such as the version
	// needed. It is empty when the feature is supported.
	Reason string
}

// Checker holds one backend's status. The backend sets the status, and any goroutine may read it. The zero value is
// ready for use, and reports Unknown.
//
// Invariant: only the channel of the current status is open.
type Checker struct {
	current atomic.Pointer[published]
}

// published is a status, and the channel that is closed when it is replaced.
type published struct {
	status Status
	stale  chan struct{}
}

// RequestWatchProgress returns the status, and a channel that is closed when
// it changes.
func (c *Checker) RequestWatchProgress() (Status, <-chan struct{}) {
	if c.current.Load() == nil {
		c.current.CompareAndSwap(nil, &published{ForEtcd(nil), make(chan struct{})})
	}
	p := c.current.Load()
	return p.status, p.stale
}

// SetRequestWatchProgress replaces the status, and reports whether it changed.
func (c *Checker) SetRequestWatchProgress(status Status) bool {
	if old, _ := c.RequestWatchProgress(); old == status {
		return false
	}
	replaced := c.current.Swap(&published{status, make(chan struct{})})
	close(replaced.stale)
	return true
}

// ForEtcd returns the status of a cluster, given the version that each endpoint has reported. A version that cannot be
// parsed counts as too old.
func ForEtcd(versions map[string]string) Status {
	needs := fmt.Sprintf("%s needs etcd 3.4.31+ (3.4 line) or 3.5.13+", apistorage.RequestWatchProgress)
	if len(versions) == 0 {
		return Status{Unknown, needs + ", but no endpoint has reported its version yet"}
	}
	// The reason reaches API clients, so it leaves the endpoint's address out.
	for _, found := range slices.Sorted(maps.Values(versions)) {
		if !ordersProgress(found) {
			return Status{Unsupported, fmt.Sprintf("%s, but found version %s", needs, found)}
		}
	}
	return Status{State: Supported}
}

func ordersProgress(reported string) bool {
	v, err := version.ParseSemantic(reported)
	if err != nil {
		return false
	}
	if v.Major() == 3 && v.Minor() == 4 {
		return v.AtLeast(version.MustParseSemantic("3.4.31"))
	}
	return v.AtLeast(version.MustParseSemantic("3.5.13"))
}
