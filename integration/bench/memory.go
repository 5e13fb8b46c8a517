package main

import (
	"fmt"
	"math"

	"github.com/freshet-io/freshet/integration/rig"
)

// restSets are the data sets that rest. heap is the target for the heap at rest.
// A data set without one has no other target either.
var restSets = []struct {
	data  dataSet
	title string
	heap  float64
}{
	{pods, "100,000 pods", 5},
	{widgets, "50,000 custom resources", 8},
	{largePods, "20,000 large pods", 8},
	{largeWidgets, "10,000 large custom resources", 20},
	{secrets, "20,000 secrets", 1},
	{manifests, "mixed manifests", 0},
}

func memoryFigures() (rows []figure) {
	for _, set := range restSets {
		rows = append(rows, figure{"RestHeap/" + set.data.String(), "Heap at rest: " + set.title, set.heap})
	}
	rows = append(rows, figure{"PeakRSS/" + allOfTable.String(), "Peak RSS while the first five start", 3})
	rows = append(rows, forEachRestSet("ListedHeap", "Heap after a first list", 1/1.1)...)
	return append(rows, forEachRestSet("Start", "Start to first list", 1/1.25)...)
}

// encodingFigures are mostly JSON encoding, whose speed depends on the version of Go.
func encodingFigures() (rows []figure) {
	rows = forEachRestSet("RestWatchList", "Watch-list at rest (CPU)", 10)
	rows = append(rows, forEachRestSet("RestList", "First list at rest (CPU)", 1/2.5)...)
	return append(rows, forEachRestSet("RepeatedList", "Repeated list (CPU)", 1)...)
}

func forEachRestSet(name, title string, target float64) (rows []figure) {
	for _, set := range restSets {
		row := figure{name: name + "/" + set.data.String(), title: title + ": " + set.title}
		if set.heap > 0 {
			row.target = target
		}
		rows = append(rows, row)
	}
	return rows
}

// reportedTable sets the bytes of /debug/freshet beside the measured heap.
func reportedTable(r results) {
	const tolerance = 0.25
	fmt.Print("\n| Reported bytes / measured heap | After a first list | At rest |\n|---|--:|--:|\n")
	for _, set := range restSets {
		fmt.Printf("| %s |", set.title)
		for _, when := range []string{"Listed", "Rest"} {
			of := func(figure string) float64 { return r.of(when+figure+"/"+set.data.String(), rig.New, freshet).median() }
			ratio := of("Reported") / of("Heap")
			switch {
			case math.IsNaN(ratio):
				fmt.Print(" - |")
			case math.Abs(ratio-1) > tolerance:
				fmt.Printf(" %.2f, missed |", ratio)
			default:
				fmt.Printf(" %.2f |", ratio)
			}
		}
		fmt.Println()
	}
}

// unlistedTable compares a million pods with a few.
func unlistedTable(r results) {
	const mostGrowth, mostHeap = 3, 1.5e9
	of := func(name string, data dataSet) samples {
		return r.of("Unlisted"+name+"/"+data.String(), rig.New, freshet)
	}
	row := func(name, title, target string, missed bool) {
		many := of(name, millionPods)
		if missed && len(many.values) > 0 {
			target += ", missed"
		}
		fmt.Printf("| %s | %s | %s | %s |\n", title, of(name, fewPods), many, target)
	}
	read := func(name, title string) {
		row(name, title, fmt.Sprint(mostGrowth, " times"), of(name, millionPods).median() > mostGrowth*of(name, fewPods).median())
	}
	heap := func(name, title string) {
		most := samples{values: []float64{mostHeap / float64(millionPods.size)}}
		row(name, title, most.String(), of(name, millionPods).median() >= most.median())
	}
	fmt.Print("\n| Pods, never listed whole | 2,600 | 1,000,000 | At most |\n|---|--:|--:|--:|\n")
	row("Start", "Start", "-", false)
	heap("Heap", "Heap per pod")
	heap("HeapAfterReads", "Heap per pod after the reads below")
	read("FirstPage", "First page of 500")
	read("LabelList", "List by a label that 10 have")
	read("NameWatchList", "Watch-list of a name, any namespace")
}
