package inspect

// This file judges a report.

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/report"
)

// These thresholds are in seconds. The first two match monitoring/alerts.yaml.
const (
	cacheLags   = 3
	viewIsStale = 600
	watcherLags = 10
)

// remark is a message and the resources that it applies to. When etcd is down, all resources share one remark.
type remark struct {
	text      string
	resources []string
}

func (r remark) String() string {
	if len(r.resources) == 1 {
		return r.resources[0] + ": " + r.text
	}
	return fmt.Sprintf("Each of %s: %s", someOf(r.resources), r.text)
}

func someOf(names []string) string {
	const named = 3
	if more := len(names) - named; more > 1 {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:named], ", "), more)
	}
	return strings.Join(names, ", ")
}

// groupBy groups the resources by their messages. The message with the most resources comes first.
func groupBy(r report.Report, textsOf func(report.Resource) []string) (all []remark) {
	for _, one := range r.Resources {
		for _, text := range textsOf(one) {
			at := slices.IndexFunc(all, func(known remark) bool { return known.text == text })
			if at < 0 {
				at = len(all)
				all = append(all, remark{text: text})
			}
			all[at].resources = append(all[at].resources, nameOf(one))
		}
	}
	slices.SortStableFunc(all, func(a, b remark) int { return cmp.Compare(len(b.resources), len(a.resources)) })
	return all
}

func (p *page) grouped(title string, remarks []remark) {
	if len(remarks) > 0 {
		p.title(title)
	}
	for _, one := range remarks {
		p.entry("%s", one)
	}
}

const hasDiffered = "the shadow has differed from upstream"

func problemsOf(r report.Resource) (texts []string) {
	if r.Closed {
		return []string{hasDiffered}
	}
	if r.Shadow != nil && r.Shadow.Panicked {
		return []string{`the shadow has stopped after a panic; the log has it under "The shadow has stopped"`}
	}
	if text := whyNotCurrent(r); text != "" {
		texts = append(texts, text)
	}
	if r.BadObjects > 0 {
		texts = append(texts, count(r.BadObjects, "object")+" cannot be read")
	}
	if r.Capability != feature.Supported.String() && r.SourceError == "" {
		texts = append(texts, fmt.Sprintf("watch-list is %s: %s", r.Capability, r.Reason))
	}
	if r.Shadow != nil && verdictOf(r.Shadow) == report.Differs {
		texts = append(texts, hasDiffered)
	}
	if slices.ContainsFunc(r.Behind, func(w report.Watcher) bool { return w.Seconds > watcherLags }) {
		texts = append(texts, fmt.Sprintf("a watcher is over %d s behind", watcherLags))
	}
	return texts
}

// whyNotCurrent is empty for a cache that is in step with a healthy source.
func whyNotCurrent(r report.Resource) string {
	switch state := stateOf(r); {
	case state == filling && r.SourceError != "":
		return "still filling, because " + r.SourceError
	case state == filling && r.ObjectsRead == 0:
		return "still filling: it waits for its first objects, from its source or from a webhook or key service that decodes them"
	case state == filling:
		return "still filling: it has read " + count(r.ObjectsRead, "object") + " so far"
	case state == cutOff && r.SourceError != "":
		return "cut off, because " + r.SourceError
	case state == cutOff:
		return "cut off: its source has stopped answering, or the cache is being compared with it after a reconnect"
	case r.SourceError != "":
		return r.SourceError
	case r.View && r.LagSeconds > viewIsStale, !r.View && r.LagSeconds > cacheLags:
		return "behind its source for " + seconds(r.LagSeconds)
	}
	return ""
}

// The states of a cache.
const (
	ready      = "ready"
	filling    = "filling"
	cutOff     = "cut off"
	unreadable = "unreadable"
	stopped    = "stopped"
	closed     = "closed"
)

func stateOf(r report.Resource) string {
	switch {
	case r.Closed:
		return closed
	case r.Shadow != nil && r.Shadow.Panicked:
		return stopped
	case r.CutOff:
		return cutOff
	case r.Ready:
		return ready
	case r.BadObjects > 0:
		return unreadable
	}
	return filling
}

func nameOf(r report.Resource) string {
	name := r.Name
	if r.Version != "" {
		name += "/" + r.Version
	}
	if r.View {
		name += " (view)"
	}
	return name
}
