package main

import (
	"fmt"
	"math"
	"slices"

	"github.com/freshet-io/freshet/integration/rig"
)

// restSets are the data sets that rest.
var restSets = []struct {
	data  dataSet
	title string
}{
	{pods, "100,000 pods"},
	{widgets, "50,000 custom resources"},
	{largePods, "20,000 large pods"},
	{largeWidgets, "10,000 large custom resources"},
	{secrets, "20,000 secrets"},
	{manifests, "mixed manifests"},
}

func memoryFigures() []figure {
	peak := []figure{{"PeakRSS/" + allOfTable.String(), "Peak RSS while the first five start"}}
	return slices.Concat(forEachRestSet("RestHeap", "Heap at rest"), peak,
		forEachRestSet("ListedHeap", "Heap after a first list"), forEachRestSet("Start", "Start to first list"))
}

// encodingFigures are mostly JSON encoding, whose speed depends on the version of Go.
func encodingFigures() []figure {
	return slices.Concat(forEachRestSet("RestWatchList", "Watch-list at rest (CPU)"),
		forEachRestSet("RestList", "First list at rest (CPU)"), forEachRestSet("RepeatedList", "Repeated list (CPU)"))
}

func forEachRestSet(name, title string) (rows []figure) {
	for _, set := range restSets {
		rows = append(rows, figure{name + "/" + set.data.String(), title + ": " + set.title})
	}
	return rows
}

// reportedTable sets the bytes of /debug/freshet beside the measured heap.
func reportedTable(r results) {
	fmt.Print("\n| Reported bytes / measured heap | After a first list | At rest |\n|---|--:|--:|\n")
	for _, set := range restSets {
		fmt.Printf("| %s |", set.title)
		for _, when := range []string{"Listed", "Rest"} {
			of := func(figure string) float64 { return r.of(when+figure+"/"+set.data.String(), rig.New, freshet).median() }
			ratio := of("Reported") / of("Heap")
			if math.IsNaN(ratio) {
				fmt.Print(" - |")
			} else {
				fmt.Printf(" %.2f |", ratio)
			}
		}
		fmt.Println()
	}
}

// unlistedTable compares a million pods with a few.
func unlistedTable(r results) {
	grid("Pods, never listed whole", []string{fewPods.String(), millionPods.String()},
		[]string{"Start", "Heap", "HeapAfterReads", "FirstPage", "LabelList", "NameWatchList"},
		func(row, data string) string { return r.of("Unlisted"+row+"/"+data, rig.New, freshet).String() })
}
