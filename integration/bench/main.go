// Command bench compares Freshet with upstream. Each run of a scenario is a
// process of its own, and the storage layers take turns. The output suits benchstat.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc/grpclog"

	"github.com/freshet-io/freshet/integration/rig"
)

// The storage layers.
const (
	freshet = "freshet"
	v037    = "v0.37.4"
	v038    = "v0.38.0"
)

var everyLayer = []string{freshet, v037, v038}

type runner struct {
	dir         string
	count       int
	layers      []string
	profiles    string
	dump, edges string
	plot        string
	// measured has all that has been printed.
	measured results
	// modules has the directories of the modules whose test data are loaded.
	modules []string
	// kube has the kube-apiserver of each layer, if a job needs one.
	kube map[string]string
}

func main() {
	r := runner{measured: results{}}
	versions := flag.String("etcd", rig.New, "etcd `versions` from the matrix, separated by commas")
	pattern := flag.String("run", "", "`pattern` of the jobs to run, which are named like Reads/pods=100000 or Harm/SlowWatchers")
	layers := flag.String("storage", strings.Join(everyLayer, ","), "storage `layers`, separated by commas")
	flag.IntVar(&r.count, "count", 6, "runs of each job")
	flag.StringVar(&r.profiles, "profiles", "", "`directory` for CPU profiles")
	flag.StringVar(&r.dump, "dump", "", "`file` with a cluster's objects in JSON or YAML, one after another; without it, the jobs named Programs/* and */cluster are left out")
	flag.StringVar(&r.edges, "edges", "", "`pattern` of the reads to run in the Edges and KubeClients jobs, which are named like default/cores=2/ListsJSON or WatchListJSON")
	flag.StringVar(&r.plot, "plot", rig.Path("docs", "memory.png"), "`file` for the plot of Programs/Controllers")
	results := flag.String("summarize", "", "run nothing, but print the tables for an output `file`")
	flag.Parse()
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)

	var err error
	if *results != "" {
		err = summarize(*results)
	} else {
		r.layers = strings.Split(*layers, ",")
		err = r.run(ctx, *pattern, strings.Split(*versions, ","))
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func (r *runner) run(ctx context.Context, pattern string, versions []string) error {
	wanted, err := regexp.Compile(pattern)
	if err != nil {
		return err
	}
	selected := slices.DeleteFunc(slices.Concat(edgeJobs(), jobs, harmJobs()), func(j job) bool {
		return !wanted.MatchString(j.String()) || j.needsDump() && r.dump == ""
	})
	withJoins := wanted.MatchString(joinsJob) && slices.Contains(r.layers, freshet)
	programs := slices.DeleteFunc([]string{controllersJob, serversJob}, func(job string) bool { return !wanted.MatchString(job) || r.dump == "" })
	if len(selected)+len(programs) == 0 && !withJoins || r.count < 1 {
		return errors.New("-run and -count leave nothing to run")
	}
	if i := slices.IndexFunc(r.layers, func(l string) bool { return !slices.Contains(everyLayer, l) }); i >= 0 {
		return fmt.Errorf("-storage: %q is not one of %v", r.layers[i], everyLayer)
	}
	if withJoins {
		if err := runJoins(ctx); err != nil {
			return err
		}
	}
	for _, job := range programs {
		if err := r.runPrograms(ctx, job); err != nil {
			return err
		}
	}
	if len(selected) == 0 {
		return nil
	}
	r.dir, err = os.MkdirTemp("", "freshet-bench")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(r.dir) }()
	if err := r.build(ctx); err != nil {
		return err
	}
	if slices.ContainsFunc(selected, func(j job) bool { return j.data.kind == kubePods.kind }) {
		if err := r.buildKube(); err != nil {
			return err
		}
	}
	r.modules, err = moduleDirs(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("goos: %s\ngoarch: %s\ncores: %d\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	for _, version := range versions {
		if err := r.runJobs(ctx, version, selected); err != nil {
			return fmt.Errorf("on etcd %s: %w", version, err)
		}
	}
	edgeTables(r.measured)
	return nil
}

func (r *runner) runJobs(ctx context.Context, version string, selected []job) error {
	etcd := &server{version: version, dir: filepath.Join(r.dir, "etcd")}
	defer etcd.stop()
	for _, batch := range batches(selected) {
		began := time.Now()
		if err := r.runBatch(ctx, etcd, batch); err != nil {
			return fmt.Errorf("%v: %w", batch, err)
		}
		fmt.Fprintf(os.Stderr, "bench: %v took %v\n", batch, time.Since(began).Round(time.Second))
	}
	return nil
}

func (r *runner) runBatch(ctx context.Context, etcd *server, batch []job) error {
	j := batch[0]
	if j.loadsItself() {
		return r.takeTurns(j, func(layer string) error {
			if err := etcd.startEmpty(); err != nil {
				return err
			}
			return r.subject(ctx, etcd.member, layer, j)
		})
	}
	var needed []dataSet
	for _, j := range batch {
		needed = append(needed, j.needs()...)
	}
	load := func(data dataSet) error {
		return r.subject(ctx, etcd.member, freshet, job{scenario: "Load", data: data})
	}
	if err := etcd.provide(needed, load); err != nil {
		return err
	}
	if j.rests() {
		return r.restTogether(ctx, etcd.member, batch)
	}
	if !j.alternates() {
		return r.takeTurns(j, func(layer string) error { return r.subject(ctx, etcd.member, layer, j) })
	}
	for round := range r.count {
		if err := r.alternate(ctx, etcd.member, j, round); err != nil {
			return err
		}
	}
	return nil
}

// turns returns the wanted layers of a job in their order for a round. Each round starts with another.
func (r *runner) turns(j job, round int) (layers []string) {
	for turn := range j.layers {
		layer := j.layers[(round+turn)%len(j.layers)]
		if slices.Contains(r.layers, layer) {
			layers = append(layers, layer)
		}
	}
	return layers
}

// takeTurns runs each wanted layer of a job once a round.
func (r *runner) takeTurns(j job, run func(layer string) error) error {
	for round := range r.count {
		for _, layer := range r.turns(j, round) {
			if err := run(layer); err != nil {
				return fmt.Errorf("%s: %w", layer, err)
			}
		}
	}
	return nil
}

func (r *runner) subject(ctx context.Context, etcd *rig.Member, layer string, j job) error {
	out, err := r.command(ctx, etcd, layer, j).Output()
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(out)) {
		r.measured.add(printFigure(line, j, etcd.Version, layer))
	}
	return nil
}

// printFigure turns a subject's line into a benchmark's, which it also returns.
func printFigure(line string, j job, etcd, layer string) string {
	name, figure, _ := strings.Cut(strings.TrimSpace(line), " ")
	result := fmt.Sprintf("Benchmark%s/etcd=%s/storage=%s 1 %s", j.qualified(name), etcd, layer, figure)
	fmt.Println(result)
	return result
}

func (r *runner) command(ctx context.Context, etcd *rig.Member, layer string, j job) *exec.Cmd {
	binary, storage := layer, "upstream"
	if layer == freshet {
		binary, storage = v037, freshet
	}
	args := []string{"-etcd", etcd.URL, "-storage", storage}
	switch {
	case j.data == allOfTable:
		for _, data := range j.needs() {
			args = append(args, "-set", data.String())
		}
	case !j.loadsItself():
		args = append(args, "-kind", j.data.kind, "-size", fmt.Sprint(j.data.size))
	}
	if j.needsDump() {
		args = append(args, "-dump", r.dump)
	}
	if strings.HasPrefix(j.scenario, "Edges/") || j.scenario == "KubeClients" {
		args = append(args, "-edges", r.edges, "-edgeprofiles", r.profiles)
	}
	if strings.HasPrefix(j.scenario, "Kube") {
		args = append(args, "-kube-apiserver", r.kube[layer])
	}
	for _, dir := range r.modules {
		args = append(args, "-module", dir)
	}
	if r.profiles != "" {
		file := strings.ReplaceAll(j.String(), "/", "-") + "-" + layer + ".pprof"
		args = append(args, "-cpuprofile", filepath.Join(r.profiles, file))
	}
	cmd := exec.CommandContext(ctx, filepath.Join(r.dir, binary), append(args, j.scenario)...)
	cmd.Stderr = os.Stderr
	return cmd
}
