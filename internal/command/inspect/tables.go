package inspect

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/report"
)

// table has its dearest rows first.
type table struct {
	title   string
	columns string
	rows    []row
}

type row struct {
	cost  int64
	cells []string
}

func (t *table) add(cost int64, cells ...string) { t.rows = append(t.rows, row{cost, cells}) }

// WriteTables prints the resources, and each other table that has a row.
func WriteTables(out io.Writer, r report.Report) error {
	resources := &table{title: "Resources", columns: "RESOURCE OBJECTS MEMORY PACKED DECODED ENCODINGS HISTORY INDEXES WATCHERS REVISION LAG STATE"}
	watchers := &table{title: "Watchers that are behind", columns: "RESOURCE REVISIONS FOR QUEUED USER SCOPE LABELS FIELDS"}
	scans := &table{title: "Selectors that scan", columns: "RESOURCE PASSED READS LAST USER SCOPE LABELS FIELDS"}
	indexes := &table{title: "Indexes", columns: "RESOURCE INDEX MEMORY USES DECLARED"}
	bad := &table{title: "Objects that cannot be read", columns: "RESOURCE KEY"}
	troubles := &table{title: "Capabilities and rebuilds", columns: "RESOURCE WHAT DETAIL"}
	for _, one := range r.Resources {
		name, b := nameOf(one), one.Bytes
		resources.add(b.Total(), name, number(one.Objects), size(b.Total()), size(b.Packed), size(b.Decoded), size(b.Encodings), size(b.History),
			size(b.Indexes), number(one.Watchers), number(one.Revision), seconds(one.LagSeconds), stateOf(one))
		for _, w := range one.Behind {
			watchers.add(int64(w.Revisions), name, number(w.Revisions), seconds(w.Seconds), number(w.Queued), w.User, w.Scope, w.Labels, w.Fields)
		}
		for _, s := range one.Scans {
			scans.add(s.Passed, name, number(s.Passed), number(s.Reads), moment(s.Last), s.User, s.Scope, s.Labels, s.Fields)
		}
		for _, x := range one.Indexes {
			indexes.add(x.Bytes, name, x.Name, size(x.Bytes), number(x.Uses), strconv.FormatBool(x.Declared))
		}
		for _, key := range one.BadKeys {
			bad.add(int64(one.BadObjects), name, key)
		}
		if more := one.BadObjects - len(one.BadKeys); more > 0 {
			bad.add(int64(one.BadObjects), name, fmt.Sprintf("and %d more", more))
		}
		if one.Capability != feature.Supported.String() {
			troubles.add(0, name, "watch-list is "+one.Capability, one.Reason)
		}
		if last := one.LastRebuild; last != nil {
			troubles.add(last.Time.Unix(), name, fmt.Sprintf("rebuilt at %s: %s", moment(last.Time), last.Cause), last.Detail)
		}
	}
	if r.Omitted > 0 {
		resources.title += fmt.Sprintf(" (and %d smaller ones)", r.Omitted)
	}

	var text strings.Builder
	resources.write(&text)
	for _, t := range []*table{watchers, scans, bad, indexes, troubles} {
		if len(t.rows) > 0 {
			text.WriteString("\n")
			t.write(&text)
		}
	}
	_, err := io.WriteString(out, text.String())
	return err
}

func (t *table) write(text *strings.Builder) {
	slices.SortStableFunc(t.rows, func(a, b row) int { return cmp.Compare(b.cost, a.cost) })
	lines := []string{strings.ReplaceAll(t.columns, " ", "\t")}
	for _, r := range t.rows {
		for i, content := range r.cells {
			r.cells[i] = cell(content)
		}
		lines = append(lines, strings.Join(r.cells, "\t"))
	}
	text.WriteString(t.title + "\n")
	columns := tabwriter.NewWriter(text, 0, 0, 3, ' ', 0)
	// A builder takes every write.
	_, _ = fmt.Fprintln(columns, strings.Join(lines, "\n"))
	_ = columns.Flush()
}

// cell also escapes runs of spaces, which could pass for further columns, or wrap around to a line of their own.
func cell(content string) string {
	return cmp.Or(strings.ReplaceAll(Printable(content), "  ", ` \x20`), "-")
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

func stateOf(r report.Resource) string {
	if r.Ready {
		return "ready"
	}
	return "filling"
}

func number[N int | int64](n N) string { return fmt.Sprint(n) }
func seconds(s float64) string         { return fmt.Sprintf("%.1fs", s) }
func moment(t time.Time) string        { return t.UTC().Format(time.RFC3339) }

func size(bytes int64) string {
	switch {
	case bytes >= 1e9:
		return fmt.Sprintf("%.1fGB", float64(bytes)/1e9)
	case bytes >= 1e6:
		return fmt.Sprintf("%.1fMB", float64(bytes)/1e6)
	case bytes >= 1e3:
		return fmt.Sprintf("%dKB", bytes/1e3)
	}
	return fmt.Sprintf("%dB", bytes)
}
