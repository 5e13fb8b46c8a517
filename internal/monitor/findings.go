package monitor

// This file keeps what closed shadows have found. An edit of a CRD replaces its shadows, and a
// difference must last until the process ends.

import (
	"slices"
	"time"

	"github.com/freshet-io/freshet/internal/base/report"
)

// finding is all that the closed shadows of one version of a resource have found.
type finding struct {
	counters *Counters
	// row has only the names and the shadow.
	row report.Resource
}

func sameShadow(a, b *report.Resource) bool {
	return a.Shadow != nil && b.Shadow != nil && a.Name == b.Name && a.Version == b.Version
}

// keepFinding keeps a closing shadow's last description, if that shows a difference. The caller holds the registry's lock.
func keepFinding(r *Recorder, last report.Resource) {
	if last.Shadow == nil || last.Shadow.Verdict != report.Differs {
		return
	}
	row := report.Resource{Name: r.Resource.String(), Version: last.Version, Closed: true, Shadow: withFinding(report.Shadow{}, last.Shadow)}
	row.Gauges.Resource = r.Resource
	for i := range registry.findings {
		if earlier := &registry.findings[i].row; sameShadow(earlier, &row) {
			earlier.Shadow = withFinding(*row.Shadow, earlier.Shadow)
			return
		}
	}
	registry.findings = append(registry.findings, finding{r.Counters, row})
}

// addFindings adds each finding to the row of the shadow that replaced the closed one. Without such a shadow, the finding gets its own row.
func addFindings(all []report.Resource, findings []finding) []report.Resource {
	for _, f := range findings {
		if at := slices.IndexFunc(all, func(open report.Resource) bool { return sameShadow(&open, &f.row) }); at >= 0 {
			all[at].Shadow = withFinding(*all[at].Shadow, f.row.Shadow)
		} else {
			all = append(all, f.row)
		}
	}
	return all
}

// withFinding adds the counts and the difference of an earlier shadow.
func withFinding(s report.Shadow, earlier *report.Shadow) *report.Shadow {
	s.Verdict, s.Reason, s.AsOf = report.Differs, "", time.Time{}
	s.Contents.Add(earlier.Contents)
	s.Gets.Add(earlier.Gets)
	s.Lists.Add(earlier.Lists)
	s.Events.Add(earlier.Events)
	s.Objects += earlier.Objects
	if s.Last == nil {
		s.Last = earlier.Last
	}
	return &s
}
