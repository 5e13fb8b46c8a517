package main

// This file plays the rounds, and prints their figures.

import (
	"fmt"
	"maps"
	"slices"
)

type figure struct {
	name, unit, inMillions string
	of                     func(result) int64
}

var (
	largestHeap = figure{"LargestHeap", "B/op", "MB", func(r result) int64 { return r.largestHeap }}
	endHeap     = figure{"EndHeap", "B/op", "MB", func(r result) int64 { return r.endHeap }}
	peakRSS     = figure{"PeakRSS", "B/op", "MB", func(r result) int64 { return r.peakRSS }}
	cpu         = figure{"CPU", "cpu-ns/op", "ms", func(r result) int64 { return int64(r.cpu) }}

	controllerFigures = []figure{largestHeap, endHeap, peakRSS, cpu}
	serverFigures     = []figure{endHeap, peakRSS}
)

// round has the result of each program, by its name.
type round struct{ stock, packed map[string]result }

func layerName(packed bool) string {
	if packed {
		return "freshet"
	}
	return "stock"
}

// playRounds runs the stock and the Freshet variant once in each round, and alternates which goes first.
func playRounds(figures []figure, run func(packed bool) (map[string]result, error)) ([]round, error) {
	rounds := make([]round, max(1, *count))
	for i := range rounds {
		for _, packed := range []bool{i%2 == 1, i%2 == 0} {
			results, err := run(packed)
			if err != nil {
				return nil, fmt.Errorf("on %s: %w", layerName(packed), err)
			}
			printResults(figures, packed, results)
			if packed {
				rounds[i].packed = results
			} else {
				rounds[i].stock = results
			}
		}
	}
	return rounds, nil
}

func printResults(figures []figure, packed bool, results map[string]result) {
	for _, program := range slices.Sorted(maps.Keys(results)) {
		for _, f := range figures {
			fmt.Printf("BenchmarkPrograms/%s/%s/layer=%s 1 %d %s\n", program, f.name, layerName(packed), f.of(results[program]), f.unit)
		}
	}
}

func printTable(figures []figure, rounds []round) {
	fmt.Print("\n| Program | Figure | Freshet | Stock | Share |\n|---|---|--:|--:|--:|\n")
	for _, program := range slices.Sorted(maps.Keys(rounds[0].packed)) {
		for _, f := range figures {
			var ours, theirs []int64
			for _, r := range rounds {
				ours, theirs = append(ours, f.of(r.packed[program])), append(theirs, f.of(r.stock[program]))
			}
			fmt.Printf("| %s | %s (%s) | %.1f | %.1f | %.2f |\n", program, f.name, f.inMillions, median(ours)/1e6, median(theirs)/1e6, median(ours)/median(theirs))
		}
	}
}

func median(values []int64) float64 {
	slices.Sort(values)
	return float64(values[len(values)/2]+values[(len(values)-1)/2]) / 2
}
