package inspect

// This file says what a server's shadows have proved.

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/freshet-io/freshet/internal/base/report"
)

var (
	// ErrDiffers is the only error of Verdicts.Err that waiting cannot resolve.
	ErrDiffers  = errors.New("the shadow differs from upstream")
	errNoShadow = errors.New("no resource has a shadow: each is on or off")
)

// Verdicts has the names of the resources that have a shadow, in order.
type Verdicts struct {
	Alike, Differ, NotYetCompared []string
	// Pending counts the objects that are waiting for their comparison.
	Pending int64
}

// RequireProofSince edits the report, so that a shadow is alike only if it has compared what etcd held at the time
// since.
func RequireProofSince(r report.Report, since time.Time) {
	for _, one := range r.Resources {
		if s := one.Shadow; s != nil && s.Verdict == report.Alike && s.AsOf.Before(since) {
			s.Verdict, s.Reason = report.NotYetCompared, "its last changes are being compared"
		}
	}
}

// VerdictsOf gives each resource the worst verdict of its versions.
func VerdictsOf(r report.Report) (v Verdicts) {
	worst := map[string]report.Verdict{}
	for _, one := range r.Resources {
		if one.Shadow == nil {
			continue
		}
		verdict := verdictOf(one.Shadow)
		if known := worst[one.Name]; known == "" || known == report.Alike || verdict == report.Differs {
			worst[one.Name] = verdict
		}
		if verdict == report.NotYetCompared {
			v.Pending += one.Shadow.Pending
		}
	}
	lists := map[report.Verdict]*[]string{report.Alike: &v.Alike, report.Differs: &v.Differ, report.NotYetCompared: &v.NotYetCompared}
	for _, name := range slices.Sorted(maps.Keys(worst)) {
		list := lists[worst[name]]
		*list = append(*list, name)
	}
	return v
}

// verdictOf treats a missing or unknown verdict as not yet compared.
func verdictOf(s *report.Shadow) report.Verdict {
	switch {
	case s.Last != nil:
		return report.Differs
	case s.Verdict == report.Alike:
		return report.Alike
	}
	return report.NotYetCompared
}

func (v Verdicts) String() string {
	return fmt.Sprintf("%d alike, %d differing, %d not yet compared", len(v.Alike), len(v.Differ), len(v.NotYetCompared))
}

// Err is nil if there are shadows, and all are alike.
func (v Verdicts) Err() error {
	switch {
	case len(v.Differ) > 0:
		return fmt.Errorf("%w in %s", ErrDiffers, someOf(v.Differ))
	case len(v.NotYetCompared) > 0:
		return fmt.Errorf("not yet compared: %s", someOf(v.NotYetCompared))
	case len(v.Alike) == 0:
		return errNoShadow
	}
	return nil
}

func (p *page) shadowSummary(r report.Report, v Verdicts) {
	var total report.Comparisons
	var objects, upstream, freshet int64
	for _, one := range r.Resources {
		if s := one.Shadow; s != nil {
			total.Add(s.Total())
			objects += s.Objects
			upstream += s.UpstreamBytes
			freshet += s.FreshetBytes
		}
	}
	if errors.Is(v.Err(), errNoShadow) {
		return
	}
	p.linef("Shadows: %s. %s compared field by field.", v, count(objects, "object"))
	if crds, cached := customResources(r); cached < crds {
		p.linef("No cache, and so no verdict: %d of %s. Each is off, or has had no request yet.", crds-cached, count(crds, "CRD"))
	}
	p.linef("Comparisons: %d, with %s. Skipped: %d. Over the budget: %d.", total.Compared, count(total.Different, "difference"), total.Skipped, total.OverBudget)
	p.linef("Heap: %s in all, of which the shadows take about %s.", size(r.Process.HeapBytes), size(freshet))
	p.linef("Switching would save about %s against the mode off, not counting watchers and stacks.", size(upstream-freshet))
}

// customResources counts the server's CRDs, and those that have a cache.
func customResources(r report.Report) (crds, cached int) {
	names := map[string]bool{}
	for _, one := range r.Resources {
		if one.Name == "customresourcedefinitions.apiextensions.k8s.io" {
			crds = one.Objects
		} else if one.Version != "" && !one.View && !one.Closed {
			names[one.Name] = true
		}
	}
	return crds, len(names)
}

func (p *page) notYetCompared(r report.Report) {
	byReason := groupBy(r, func(one report.Resource) []string {
		if one.Shadow == nil || verdictOf(one.Shadow) != report.NotYetCompared {
			return nil
		}
		return []string{cmp.Or(one.Shadow.Reason, "the server's Freshet is too old to give a verdict")}
	})
	p.grouped("Not yet compared", byReason)
}

// exception matches an entry of --freshet-resource-modes. The flag is meant to be pasted into a shell, so it must
// contain nothing else.
var exception = regexp.MustCompile(`^([a-z0-9][-.a-z0-9]*)=(on|shadow|off)$`)

// switchFlag writes the flag on one line, however long, so that it can be copied. It keeps the server's other exceptions.
func (p *page) switchFlag(process report.Process, v Verdicts) {
	if len(v.Alike) == 0 {
		return
	}
	pairs := strings.Split(process.Modes, ", ")
	for _, name := range v.Alike {
		pairs = append(pairs, name+"=on")
	}
	byName := map[string]string{}
	for _, pair := range pairs {
		if parts := exception.FindStringSubmatch(pair); parts != nil {
			byName[parts[1]] = pair
		}
	}
	p.title("To switch on what is alike, restart with this in place of any earlier --freshet-resource-modes:")
	p.WriteString("--freshet-resource-modes=" + strings.Join(slices.Sorted(maps.Values(byName)), ",") + "\n")
}
