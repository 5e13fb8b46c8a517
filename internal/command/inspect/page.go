package inspect

// This file lays text out in 100 columns. Longer lines wrap, and tables cut names at "~". Control characters and runs
// of spaces are escaped, so that no client can move the cursor or forge a row.

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"golang.org/x/text/width"
)

const (
	columns = 100
	// A line that is too long goes on after this indent, which no other line has.
	continuation = "        "
	gap          = "  "
)

// page collects the output.
type page struct{ strings.Builder }

// line writes one line, which it wraps. A word is split only if it is longer than a line.
func (p *page) line(indent, text string) {
	used := p.write(indent)
	empty := true
	for word := range strings.SplitSeq(safe(text), " ") {
		if !empty && used+1+widthOf(word) > columns {
			p.WriteString("\n")
			used = p.write(continuation)
		} else if !empty {
			used += p.write(" ")
		}
		for _, r := range word {
			if used+widthOf(string(r)) > columns {
				p.WriteString("\n")
				used = p.write(continuation)
			}
			used += p.write(string(r))
		}
		empty = false
	}
	p.WriteString("\n")
}

func (p *page) write(text string) (used int) {
	p.WriteString(text)
	return widthOf(text)
}

func (p *page) linef(format string, args ...any) { p.line("", fmt.Sprintf(format, args...)) }

func (p *page) title(text string) { p.WriteString("\n" + text + "\n") }

// entry starts one of a section's entries, and detail adds to that, unless the value is empty.
func (p *page) entry(format string, args ...any) { p.line("  ", fmt.Sprintf(format, args...)) }

func (p *page) detail(name, value string) {
	if value != "" {
		p.line("    ", name+": "+value)
	}
}

// table writes nothing without rows. If it is too wide, its widest columns are cut.
func (p *page) table(title, header string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	rows = append([][]string{strings.Fields(header)}, rows...)
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i := range row {
			row[i] = cmp.Or(safe(row[i]), "-")
			widths[i] = max(widths[i], widthOf(row[i]))
		}
	}
	shrink(widths, columns-len(gap)*(len(widths)-1))
	p.title(title)
	for _, row := range rows {
		for i := range row {
			row[i] = fit(row[i], widths[i])
		}
		p.WriteString(strings.TrimRight(strings.Join(row, gap), " ") + "\n")
	}
}

func shrink(widths []int, room int) {
	for {
		total, widest := 0, 0
		for i, w := range widths {
			total += w
			if w > widths[widest] {
				widest = i
			}
		}
		if total <= room {
			return
		}
		widths[widest]--
	}
}

// fit pads a text, or cuts its middle out: the two ends of a name tell most.
func fit(text string, room int) string {
	runes := []rune(text)
	for keep := len(runes) - 1; widthOf(text) > room && keep >= 0; keep-- {
		tail := keep / 4
		text = string(runes[:keep-tail]) + "~" + string(runes[len(runes)-tail:])
	}
	return text + strings.Repeat(" ", room-widthOf(text))
}

// safe also escapes runs of spaces, which could pass for further columns.
func safe(text string) string { return strings.ReplaceAll(Printable(text), "  ", ` \x20`) }

func widthOf(text string) (cells int) {
	for _, r := range text {
		cells++
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			cells++
		}
	}
	return cells
}

func number[N int | int64](n N) string { return fmt.Sprint(n) }
func seconds(s float64) string         { return fmt.Sprintf("%.1fs", s) }
func moment(t time.Time) string        { return t.UTC().Format(time.RFC3339) }

// count puts a number before a noun whose plural ends in "s".
func count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

func size(bytes int64) string {
	switch {
	case bytes < 0:
		return "-" + size(-max(bytes, -1<<62))
	case bytes >= 1e9:
		return fmt.Sprintf("%.1fGB", float64(bytes)/1e9)
	case bytes >= 1e6:
		return fmt.Sprintf("%.1fMB", float64(bytes)/1e6)
	case bytes >= 1e3:
		return fmt.Sprintf("%dKB", bytes/1e3)
	}
	return fmt.Sprintf("%dB", bytes)
}
