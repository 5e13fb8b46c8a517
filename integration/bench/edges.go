package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/freshet-io/freshet/integration/rig"
)

// edgeSets are the data sets of the edges. The last one needs -dump.
var edgeSets = []string{"pods", "widgets", "services", "tls", "texts", "labelled", "cluster"}

// needsDump reports whether the job reads the file of -dump.
func (j job) needsDump() bool { return strings.HasSuffix(j.scenario, "/cluster") }

func edgeJobs() (all []job) {
	for _, data := range edgeSets {
		all = append(all, job{scenario: "Edges/" + data, layers: []string{freshet, v037}})
		all = append(all, job{scenario: "Saving/" + data, layers: []string{freshet}})
	}
	for _, data := range []string{"largepods", "largewidgets", "tls", "cluster", "bylist"} {
		all = append(all, job{scenario: "Informer/" + data, layers: []string{freshet, v037}})
	}
	for _, data := range []string{"pods=10000", "pods=100000", "largepods=10000", "largepods=100000"} {
		all = append(all, job{scenario: "Labels/" + data, layers: []string{freshet, v037}})
	}
	return all
}

// cell is one figure of one read, of a data set under a setting.
type cell struct {
	data, setting, cores, read, figure string
	ours, theirs                       samples
}

func (c cell) ratio() float64 { return c.ours.median() / c.theirs.median() }

// edgeCells returns Freshet's, the worst first. Upstream has no bound, so it has one run for both settings.
func edgeCells(r results) (cells []cell) {
	for name, ours := range r {
		name, isEdge := strings.CutPrefix(name, "BenchmarkEdges/")
		name, isLayer := strings.CutSuffix(name, "/etcd="+rig.New+"/storage="+freshet)
		parts := strings.Split(name, "/")
		if !isEdge || !isLayer || len(parts) != 5 {
			continue
		}
		c := cell{data: parts[0], setting: parts[1], cores: parts[2], read: parts[3], figure: parts[4], ours: ours}
		c.theirs = r.of(strings.Join([]string{"Edges", c.data, "default", c.cores, c.read, c.figure}, "/"), rig.New, v037)
		if len(c.theirs.values) > 0 {
			cells = append(cells, c)
		}
	}
	slices.SortFunc(cells, func(a, b cell) int { return cmp.Compare(b.ratio(), a.ratio()) })
	return cells
}

// edgeTables prints every cell, and then the worst ratio of each read for each data set.
func edgeTables(r results) {
	cells := edgeCells(r)
	if len(cells) == 0 {
		return
	}
	fmt.Printf("\n| Data | Read | Setting | Figure | Freshet | %s | Ratio |\n|---|---|---|---|--:|--:|--:|\n", v037)
	for _, c := range cells {
		fmt.Printf("| %s | %s | %s, %s | %s | %s | %s | %.2f |\n", c.data, c.read, c.setting, c.cores, c.figure, c.ours, c.theirs, c.ratio())
	}
	worstGrid(cells)
}

func worstGrid(cells []cell) {
	var reads []string
	worst := map[string]float64{}
	for _, c := range cells {
		reads = append(reads, c.read)
		key := c.read + c.data + c.figure
		worst[key] = max(worst[key], c.ratio())
	}
	slices.Sort(reads)
	grid("Worst CPU / heap", edgeSets, slices.Compact(reads), func(read, data string) string {
		var shown []string
		for _, figure := range []string{"CPU", "Heap"} {
			if ratio, measured := worst[read+data+figure]; measured {
				shown = append(shown, fmt.Sprintf("%.2f", ratio))
			}
		}
		return cmp.Or(strings.Join(shown, " / "), "-")
	})
}
