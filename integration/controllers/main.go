// Command controllers measures whole programs on a real cluster's objects, with Freshet and without, in turns.
// The output suits benchstat. It needs Linux.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"
)

var (
	dumpFile = flag.String("dump", "", "`file` with a cluster's objects, whose deployments are the models")
	count    = flag.Int("count", 3, "runs on each kind of informer")
	plotFile = flag.String("plot", "", "`file` for a PNG of the last round")
	servers  = flag.Bool("servers", false, "measure kube-apiserver in place of the controllers")
	profiles = flag.String("profiles", "", "`directory` for CPU and heap profiles")
)

const (
	controlledWorkloads = 400
	reconcilerResync    = 30 * time.Second
	kubernetesResync    = time.Minute
	churnPerRun         = 2 * churnPeriod
)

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
	c, err := startCluster(ctx, dir)
	defer c.stop()
	if err != nil {
		return err
	}
	s := &stage{cluster: c, dir: dir, profiles: *profiles, resync: map[string]time.Duration{kubernetesProgram: kubernetesResync, reconcilerProgram: reconcilerResync}}
	if *servers {
		return s.compareServers(ctx, models)
	}
	return s.compareControllers(ctx, models)
}

func (s *stage) compareControllers(ctx context.Context, models []model) error {
	if err := s.grow(ctx, models, controlledWorkloads); err != nil {
		return err
	}
	if err := s.settle(ctx); err != nil {
		return err
	}
	rounds, err := playRounds(controllerFigures, func(packed bool) (map[string]result, error) { return s.run(ctx, packed, churnPerRun) })
	if err != nil {
		return err
	}
	printTable(controllerFigures, rounds)
	if *plotFile == "" {
		return nil
	}
	return drawPlot(*plotFile, rounds[len(rounds)-1])
}
