package inspect

import (
	"cmp"
	"io"
	"slices"
	"strconv"

	"github.com/freshet-io/freshet/internal/base/report"
)

// Write prints a verdict and totals, and then each section that has something to say. address is where the report came from.
func Write(out io.Writer, r report.Report, address string) error {
	r.Resources = slices.Clone(r.Resources)
	slices.SortStableFunc(r.Resources, func(a, b report.Resource) int { return cmp.Compare(b.Bytes.Total(), a.Bytes.Total()) })
	problems, verdicts := groupBy(r, problemsOf), VerdictsOf(r)
	var p page
	p.summary(r, len(problems), verdicts)
	p.process(r.Process, address)
	p.grouped("Problems", problems)
	p.notYetCompared(r)
	p.differences(r)
	p.badObjects(r)
	p.watchers(r)
	p.scans(r)
	p.rebuilds(r)
	p.shadows(r)
	p.resources(r)
	p.indexes(r)
	p.switchFlag(r.Process, verdicts)
	_, err := io.WriteString(out, p.String())
	return err
}

func (p *page) summary(r report.Report, problems int, verdicts Verdicts) {
	var objects, watchers int
	var bytes report.Bytes
	for _, one := range r.Resources {
		objects += one.Objects
		watchers += one.Watchers
		bytes.Packed += one.Bytes.Packed
		bytes.Decoded += one.Bytes.Decoded
		bytes.Encodings += one.Bytes.Encodings
		bytes.History += one.Bytes.History
		bytes.Indexes += one.Bytes.Indexes
	}
	if len(r.Resources) == 0 {
		p.linef("No resource has a cache of Freshet's.")
		return
	}
	verdict := "Healthy."
	if problems > 0 {
		verdict = count(problems, "problem") + "."
	} else if len(verdicts.NotYetCompared) > 0 {
		verdict = "Not yet compared."
	}
	p.linef("%s %s with %s and %s.", verdict, count(len(r.Resources), "cache"), count(objects, "object"), count(watchers, "watcher"))
	p.linef("Memory: %s (packed %s, decoded %s, encodings %s, history %s, indexes %s).",
		size(bytes.Total()), size(bytes.Packed), size(bytes.Decoded), size(bytes.Encodings), size(bytes.History), size(bytes.Indexes))
	p.shadowSummary(r, verdicts)
}

func (p *page) process(process report.Process, address string) {
	if process.Version == "" {
		p.linef("Server: %s, whose Freshet is too old to say more.", address)
		return
	}
	p.linef("Server: %s on %s, pid %d, at %s", process.Program, process.Host, process.PID, address)
	p.linef("Freshet: %s, started %s, mode %s", process.Version, moment(process.Started), cmp.Or(process.Modes, "on"))
}

// inResource is an item of a report, with the name of its resource.
type inResource[T any] struct {
	resource string
	item     T
}

func gather[T any](r report.Report, items func(report.Resource) []T) (all []inResource[T]) {
	for _, one := range r.Resources {
		for _, item := range items(one) {
			all = append(all, inResource[T]{nameOf(one), item})
		}
	}
	return all
}

// section writes the first entries, unless there are none. total may exceed their number.
func section[T any](p *page, title string, entries []inResource[T], total int, write func(string, T)) {
	if len(entries) == 0 {
		return
	}
	p.title(title)
	shown := entries[:min(len(entries), report.MaxRows)]
	for _, entry := range shown {
		write(entry.resource, entry.item)
	}
	if total > len(shown) {
		p.entry("and %d more; --resource shows the first %d of one resource", total-len(shown), report.MaxRows)
	}
}

func optional[T any](item *T) []T {
	if item == nil {
		return nil
	}
	return []T{*item}
}

// differences leaves none out.
func (p *page) differences(r report.Report) {
	all := gather(r, func(one report.Resource) []report.Difference {
		return optional(cmp.Or(one.Shadow, &report.Shadow{}).Last)
	})
	if len(all) > 0 {
		p.title("The last difference of each shadow")
	}
	for _, one := range all {
		d := one.item
		p.entry("%s: %s (%s at revision %d, %s)", one.resource, d.What, d.Kind, d.Revision, moment(d.Time))
		p.detail("key", d.Key)
		p.detail("field", d.Field)
	}
}

func (p *page) badObjects(r report.Report) {
	total := 0
	all := gather(r, func(one report.Resource) []report.BadObject {
		total += one.BadObjects
		return one.Bad
	})
	section(p, "Objects that cannot be read", all, total, func(resource string, bad report.BadObject) {
		p.entry("%s: %s", resource, bad.Cause)
		p.detail("key", bad.Key)
	})
}

func (p *page) watchers(r report.Report) {
	all := gather(r, func(one report.Resource) []report.Watcher { return one.Behind })
	slices.SortStableFunc(all, func(a, b inResource[report.Watcher]) int { return cmp.Compare(b.item.Revisions, a.item.Revisions) })
	section(p, "Watchers that are behind", all, len(all), func(resource string, w report.Watcher) {
		p.entry("%s: %s, for %s, with %s queued", resource, count(w.Revisions, "revision"), seconds(w.Seconds), count(w.Queued, "event"))
		p.reader(w.Reader)
	})
}

func (p *page) scans(r report.Report) {
	all := gather(r, func(one report.Resource) []report.Scan { return one.Scans })
	slices.SortStableFunc(all, func(a, b inResource[report.Scan]) int { return cmp.Compare(b.item.Passed, a.item.Passed) })
	section(p, "Selectors that scan", all, len(all), func(resource string, s report.Scan) {
		p.entry("%s: passed over %s in %s, last at %s", resource, count(s.Passed, "object"), count(s.Reads, "read"), moment(s.Last))
		p.reader(s.Reader)
	})
}

func (p *page) reader(r report.Reader) {
	p.detail("user", r.User)
	p.detail("user agent", r.UserAgent)
	p.detail("address", r.Address)
	p.detail("forwarded for", r.ForwardedFor)
	p.detail("scope", r.Scope)
	p.detail("labels", r.Labels)
	p.detail("fields", r.Fields)
}

func (p *page) rebuilds(r report.Report) {
	all := gather(r, func(one report.Resource) []report.Rebuild { return optional(one.LastRebuild) })
	slices.SortStableFunc(all, func(a, b inResource[report.Rebuild]) int { return b.item.Time.Compare(a.item.Time) })
	section(p, "Rebuilds", all, len(all), func(resource string, last report.Rebuild) {
		p.entry("%s: at %s, for the cause %q", resource, moment(last.Time), last.Cause)
		p.detail("detail", last.Detail)
	})
}

func (p *page) shadows(r report.Report) {
	var rows [][]string
	for _, one := range r.Resources {
		if s := one.Shadow; s != nil {
			rows = append(rows, []string{
				nameOf(one), string(verdictOf(s)), number(s.Total().Compared), number(s.Total().Different),
				number(s.Total().Skipped), size(s.UpstreamBytes), size(s.UpstreamBytes - s.FreshetBytes),
			})
		}
	}
	p.table("Shadows", "RESOURCE VERDICT COMPARED DIFFER SKIPPED UPSTREAM SAVING", rows)
}

func (p *page) resources(r report.Report) {
	var rows [][]string
	for _, one := range r.Resources {
		rows = append(rows, []string{
			nameOf(one), number(one.Objects), size(one.Bytes.Total()), size(one.Bytes.Decoded), number(one.Watchers), seconds(one.LagSeconds), stateOf(one),
		})
	}
	p.table("Resources", "RESOURCE OBJECTS MEMORY DECODED WATCHERS LAG STATE", rows)
}

func (p *page) indexes(r report.Report) {
	all := gather(r, func(one report.Resource) []report.Index { return one.Indexes })
	slices.SortStableFunc(all, func(a, b inResource[report.Index]) int { return cmp.Compare(b.item.Bytes, a.item.Bytes) })
	var rows [][]string
	for _, x := range all {
		rows = append(rows, []string{x.resource, x.item.Name, size(x.item.Bytes), number(x.item.Uses), strconv.FormatBool(x.item.Declared)})
	}
	p.table("Indexes", "RESOURCE INDEX MEMORY USES DECLARED", rows)
}
