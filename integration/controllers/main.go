// Command controllers measures two whole programs on client-go's informers and on packed ones, in turns.
// The output suits benchstat. It needs Linux.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"
)

var (
	dumpFile = flag.String("dump", "", "`file` with a cluster's objects, whose deployments are the models")
	count    = flag.Int("count", 3, "runs on each kind of informer")
	churn    = flag.Duration("churn", 2*churnPeriod, "`time` for which pods change in each run")
	resync   = flag.Duration("resync", time.Minute, "resync `period` of Kubernetes' controllers")
	plotFile = flag.String("plot", "", "`file` for a PNG of the last round")
	profiles = flag.String("profiles", "", "`directory` for CPU and heap profiles")
)

const reconcilerResync = 30 * time.Second

// round has the results of each program, on client-go's informers and on packed ones.
type round struct{ clientGo, packed map[string]result }

func layerName(packed bool) string {
	if packed {
		return "freshet"
	}
	return "client-go"
}

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "controllers:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	models, err := readModels(*dumpFile)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "freshet-controllers")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	if err := buildPrograms(ctx, dir); err != nil {
		return err
	}
	c, err := startCluster(ctx, dir, models)
	defer c.stop()
	if err != nil {
		return err
	}
	s := &stage{cluster: c, dir: dir, profiles: *profiles, resync: map[string]time.Duration{kubernetesProgram: *resync, reconcilerProgram: reconcilerResync}}
	if err := s.settle(ctx); err != nil {
		return err
	}

	rounds := make([]round, max(1, *count))
	for i := range rounds {
		if rounds[i], err = s.playRound(ctx, i%2 == 1); err != nil {
			return err
		}
	}
	printTable(rounds)
	if *plotFile == "" {
		return nil
	}
	return drawPlot(*plotFile, rounds[len(rounds)-1])
}

func (s *stage) playRound(ctx context.Context, packedFirst bool) (r round, _ error) {
	for _, packed := range []bool{packedFirst, !packedFirst} {
		results, err := s.run(ctx, packed, *churn)
		if err != nil {
			return r, fmt.Errorf("on %s: %w", layerName(packed), err)
		}
		for _, program := range programs {
			for _, f := range figures {
				fmt.Printf("BenchmarkControllers/%s/%s/informers=%s 1 %d %s\n", program, f.name, layerName(packed), f.of(results[program]), f.unit)
			}
		}
		if packed {
			r.packed = results
		} else {
			r.clientGo = results
		}
	}
	return r, nil
}

var figures = []struct {
	name, unit, inMillions string
	of                     func(result) int64
}{
	{"LargestHeap", "B/op", "MB", func(r result) int64 { return r.largestHeap }},
	{"EndHeap", "B/op", "MB", func(r result) int64 { return r.endHeap }},
	{"PeakRSS", "B/op", "MB", func(r result) int64 { return r.peakRSS }},
	{"CPU", "cpu-ns/op", "ms", func(r result) int64 { return int64(r.cpu) }},
}

func printTable(rounds []round) {
	fmt.Print("\n| Program | Figure | Freshet | client-go | Share |\n|---|---|--:|--:|--:|\n")
	for _, program := range programs {
		for _, f := range figures {
			var ours, theirs []int64
			for _, r := range rounds {
				ours, theirs = append(ours, f.of(r.packed[program])), append(theirs, f.of(r.clientGo[program]))
			}
			fmt.Printf("| %s | %s (%s) | %.1f | %.1f | %.2f |\n", program, f.name, f.inMillions, median(ours)/1e6, median(theirs)/1e6, median(ours)/median(theirs))
		}
	}
}

func median(values []int64) float64 {
	slices.Sort(values)
	return float64(values[len(values)/2]+values[(len(values)-1)/2]) / 2
}
