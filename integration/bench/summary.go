package main

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/freshet-io/freshet/integration/rig"
)

// figure is a row of the main table.
type figure struct {
	name, title string
}

var figures = []figure{
	{"ConsistentList/pods=100", "Consistent list after a write elsewhere"},
	{"ConsistentWatchList/pods=100", "Watch-list after a write elsewhere"},
	{"ListAfterPause/pods=100", "The same list after a pause"},
	{"WatchListHerd/pods=5000", "50 watch-lists of 5,000 pods (CPU)"},
	{"Fanout/pods=5000", "1,000 watchers of all, 2,000 updates (CPU)"},
	{"LabelFanout/pods=5000", "2,000 watchers of a label each, 4,000 updates (CPU)"},
	{"Replay/pods=5000", "50 watchers replay 2,000 events (CPU)"},
	{"FirstPage/pods=100000", "100,000 pods: first page of 500"},
	{"AllPages/pods=100000", "100,000 pods: all pages"},
	{"LabelList/pods=100000", "100,000 pods: list by a label that 10 have"},
	{"NameWatchList/pods=100000", "100,000 pods: watch-list of a name, any namespace"},
	{"KeyWatchList/pods=100000", "100,000 pods: watch-list of a name in its namespace"},
	{"NamespaceWatchList/pods=100000", "100,000 pods: watch-list of a namespace"},
	{"WholeList/pods=100000", "100,000 pods: whole list"},
	{"Heap/widgets=30000", "Heap per custom resource"},
	{"Heap/pods=30000", "Heap per pod"},
	{"IdleWatcher/pods=5000", "Memory per idle watcher"},
	{"Fill/settings=200", "Fill, 200 config maps of 200 values of 1 KiB (CPU)"},
	{"Fill/shortsettings=200", "The same with values of 512 bytes (CPU)"},
	{"Start/pods=30000", "Start to first list, 30,000 pods"},
	{"Start/widgets=30000", "Start to first list, 30,000 custom resources"},
	{"Update/pods=5000", "One update (CPU)"},
	{"CrowdGetCalls/pods=5000", "64 clients, consistent gets: calls to etcd per read"},
	{"CrowdGet/pods=5000", "64 clients, consistent gets: CPU per read"},
	{"CrowdListCalls/pods=5000", "64 clients, consistent lists: calls to etcd per read"},
	{"CrowdList/pods=5000", "64 clients, consistent lists: CPU per read"},
	{"LoneGet/pods=5000", "A lone consistent get"},
	{"InformerSync/widgets=2000", "HTTPS: 20 informers sync"},
	{"InformerSyncServer/widgets=2000", "HTTPS: the server's CPU for that"},
	{"InformerUpdates/widgets=2000", "HTTPS: 500 patches reach them all"},
	{"InformerUpdatesServer/widgets=2000", "HTTPS: the server's CPU for that"},
}

var kubeFigures = []figure{
	{"KubeHeap/kubepods=20000", "Heap"},
	{"KubeRSS/kubepods=20000", "RSS"},
	{"KubeStartRSS/kubepods=20000", "Peak RSS until it is ready"},
	{"KubeStart/kubepods=20000", "The start (CPU)"},
	{"KubeHerd/kubepods=20000", "20 watch-lists at once (CPU)"},
}

// samples are the runs of one benchmark.
type samples struct {
	values []float64
	unit   string
}

// median is infinite without a run, so that a missing peer is never the better one.
func (s samples) median() float64 {
	if len(s.values) == 0 {
		return math.Inf(1)
	}
	sorted := slices.Sorted(slices.Values(s.values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

func (s samples) String() string {
	if len(s.values) == 0 {
		return "-"
	}
	value := s.median()
	if s.unit == "calls/op" {
		return fmt.Sprintf("%.3f", value)
	}
	units := []string{"B", "KB", "MB", "GB"}
	if strings.HasSuffix(s.unit, "ns/op") {
		units = []string{"ns", "µs", "ms", "s"}
	}
	for value >= 1000 && len(units) > 1 {
		value /= 1000
		units = units[1:]
	}
	return round(value) + " " + units[0]
}

// round keeps about three digits.
func round(value float64) string {
	return fmt.Sprintf("%.*f", min(2, max(0, 2-int(math.Log10(max(value, 1))))), value)
}

type results map[string]samples

func (r results) of(name, etcd, layer string) samples {
	return r[fmt.Sprintf("Benchmark%s/etcd=%s/storage=%s", name, etcd, layer)]
}

// add ignores a line that is no benchmark's.
func (r results) add(line string) {
	var name, unit string
	var value float64
	if _, err := fmt.Sscanf(line, "%s 1 %g %s", &name, &value, &unit); err == nil {
		r[name] = samples{append(r[name].values, value), unit}
	}
}

func summarize(path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	r := results{}
	for line := range strings.Lines(string(text)) {
		r.add(line)
	}
	if len(r) == 0 {
		return fmt.Errorf("%s holds no benchmark result", path)
	}

	edgeTables(r)
	compare(r, kubeFigures, []string{v037})
	compare(r, clientFigures(), []string{v037})
	compare(r, figures, []string{v037, v038})
	compare(r, memoryFigures(), []string{v037, v038})
	compare(r, encodingFigures(), []string{v037})
	reportedTable(r)
	unlistedTable(r)
	grid("Pods", []string{"2600", "52000", "400000"}, []string{"FirstPage", "LabelList", "NameWatchList", "Start", "Heap"},
		func(row, size string) string { return r.of(row+"/pods="+size, rig.New, freshet).String() })
	grid("Freshet / "+v037+" on etcd", rig.Pinned, []string{"ConsistentList/pods=100", "ConsistentList/pods=5000", "WatchListHerd/pods=5000"},
		func(row, etcd string) string {
			return fmt.Sprint(r.of(row, etcd, freshet), " / ", r.of(row, etcd, v037))
		})
	harmTable(r)
	return nil
}

// compare prints a table of figures against the better of some peers.
func compare(r results, rows []figure, peers []string) {
	layers := append([]string{freshet}, peers...)
	fmt.Printf("\n| Scenario | Freshet | %s | Ratio |\n|---|%s\n", strings.Join(layers[1:], " | "), strings.Repeat("--:|", len(layers)+1))
	for _, f := range rows {
		ours := r.of(f.name, rig.New, freshet)
		if len(ours.values) == 0 {
			continue
		}
		best := math.Inf(1)
		for _, peer := range peers {
			best = min(best, r.of(f.name, rig.New, peer).median())
		}
		shown := "-"
		if !math.IsInf(best, 0) {
			shown = round(best / ours.median())
		}
		fmt.Printf("| %s |", f.title)
		for _, layer := range layers {
			fmt.Printf(" %s |", r.of(f.name, rig.New, layer))
		}
		fmt.Printf(" %s |\n", shown)
	}
}

func grid(corner string, columns, rows []string, cell func(row, column string) string) {
	fmt.Printf("\n| %s | %s |\n|---|%s\n", corner, strings.Join(columns, " | "), strings.Repeat("--:|", len(columns)))
	for _, row := range rows {
		fmt.Printf("| %s |", row)
		for _, column := range columns {
			fmt.Printf(" %s |", cell(row, column))
		}
		fmt.Println()
	}
}
