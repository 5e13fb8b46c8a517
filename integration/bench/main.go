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

	"google.golang.org/grpc/grpclog"

	"github.com/freshet-io/freshet/integration/rig"
)

// The storage layers.
const (
	freshet = "freshet"
	v037    = "v0.37.4"
	v038    = "v0.38.0"
	// released is Freshet at testdata/released-commit. It runs only if -storage names it.
	released = "released"
)

var everyLayer = []string{freshet, v037, v038, released}

// job is a scenario on a data set.
type job struct {
	scenario string
	data     dataSet
	layers   []string
}

// loadsItself reports whether the scenario writes its own data, and so needs an empty etcd for each run.
func (j job) loadsItself() bool { return j.data == dataSet{} }

// qualified adds the data set, if the job has one, to a name.
func (j job) qualified(name string) string {
	if j.loadsItself() {
		return name
	}
	return name + "/" + j.data.String()
}

func (j job) String() string { return j.qualified(j.scenario) }

type dataSet struct {
	kind string
	size int
}

func (d dataSet) String() string { return fmt.Sprintf("%s=%d", d.kind, d.size) }

var jobs = []job{
	{"Fresh", dataSet{"pods", 100}, everyLayer},
	{"Fresh", dataSet{"pods", 5000}, []string{freshet, v037}},
	{"Herd", dataSet{"pods", 5000}, everyLayer},
	{"Fanout", dataSet{"pods", 5000}, everyLayer},
	{"LabelFanout", dataSet{"pods", 5000}, everyLayer},
	{"Replay", dataSet{"pods", 5000}, everyLayer},
	{"Update", dataSet{"pods", 5000}, everyLayer},
	{"Start", dataSet{"pods", 30000}, everyLayer},
	{"Start", dataSet{"widgets", 30000}, everyLayer},
	{"Reads", dataSet{"pods", 100000}, everyLayer},
	{"HTTPS", dataSet{"widgets", 2000}, []string{freshet, v037}},
	{"Reads", dataSet{"pods", 2600}, []string{freshet}},
	{"Reads", dataSet{"pods", 52000}, []string{freshet}},
	{"Reads", dataSet{"pods", 400000}, []string{freshet}},
}

type runner struct {
	dir      string
	count    int
	layers   []string
	profiles string
}

func main() {
	var r runner
	versions := flag.String("etcd", rig.New, "etcd `versions` from the matrix, separated by commas")
	pattern := flag.String("run", "", "`pattern` of the jobs to run, which are named like Reads/pods=100000 or Harm/SlowWatchers")
	layers := flag.String("storage", strings.Join(everyLayer[:3], ","), "storage `layers`, separated by commas; \"released\" adds Freshet's last release")
	flag.IntVar(&r.count, "count", 6, "runs of each job")
	flag.StringVar(&r.profiles, "profiles", "", "`directory` for CPU profiles")
	results := flag.String("summarize", "", "run nothing, but print the tables for an output `file`")
	chart := flag.String("chart", "", "with -summarize, the SVG `file` to draw")
	flag.Parse()
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)

	var err error
	if *results != "" {
		err = summarize(*results, *chart)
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
	selected := slices.DeleteFunc(slices.Concat(jobs, harmJobs()), func(j job) bool { return !wanted.MatchString(j.String()) })
	if len(selected) == 0 || r.count < 1 {
		return errors.New("-run and -count leave nothing to run")
	}
	if i := slices.IndexFunc(r.layers, func(l string) bool { return !slices.Contains(everyLayer, l) }); i >= 0 {
		return fmt.Errorf("-storage: %q is not one of %v", r.layers[i], everyLayer)
	}
	r.dir, err = os.MkdirTemp("", "freshet-bench")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(r.dir) }()
	if err := r.build(ctx); err != nil {
		return err
	}
	fmt.Printf("goos: %s\ngoarch: %s\ncores: %d\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	for _, version := range versions {
		for _, j := range selected {
			if err := r.runJob(ctx, version, j); err != nil {
				return fmt.Errorf("%s on etcd %s: %w", j, version, err)
			}
		}
	}
	return nil
}

func (r *runner) runJob(ctx context.Context, version string, j job) error {
	if j.loadsItself() {
		return r.takeTurns(j, func(layer string) error {
			return r.withEtcd(version, func(etcd *rig.Member) error { return r.subject(ctx, etcd, layer, j) })
		})
	}
	return r.withEtcd(version, func(etcd *rig.Member) error {
		if err := r.subject(ctx, etcd, freshet, job{scenario: "Load", data: j.data}); err != nil {
			return err
		}
		return r.takeTurns(j, func(layer string) error { return r.subject(ctx, etcd, layer, j) })
	})
}

// takeTurns runs each wanted layer of a job once a round, and starts each round with another.
func (r *runner) takeTurns(j job, run func(layer string) error) error {
	for round := range r.count {
		for turn := range j.layers {
			layer := j.layers[(round+turn)%len(j.layers)]
			if !slices.Contains(r.layers, layer) {
				continue
			}
			if err := run(layer); err != nil {
				return fmt.Errorf("%s: %w", layer, err)
			}
		}
	}
	return nil
}

// withEtcd lends a function an empty etcd.
func (r *runner) withEtcd(version string, use func(*rig.Member) error) error {
	etcd, err := rig.NewMember(version, filepath.Join(r.dir, "etcd"), "--unsafe-no-fsync", "--quota-backend-bytes=8000000000")
	if err == nil {
		err = etcd.Launch()
	}
	if err != nil {
		return err
	}
	defer func() {
		etcd.Kill()
		_ = os.RemoveAll(etcd.Dir)
	}()
	if err := etcd.Ready(); err != nil {
		return err
	}
	return use(etcd)
}

func (r *runner) subject(ctx context.Context, etcd *rig.Member, layer string, j job) error {
	binary, storage := layer, "upstream"
	switch layer {
	case freshet:
		binary, storage = v037, freshet
	case released:
		storage = freshet
	}
	args := []string{"-etcd", etcd.URL, "-storage", storage}
	if !j.loadsItself() {
		args = append(args, "-kind", j.data.kind, "-size", fmt.Sprint(j.data.size))
	}
	if r.profiles != "" {
		file := strings.ReplaceAll(j.String(), "/", "-") + "-" + layer + ".pprof"
		args = append(args, "-cpuprofile", filepath.Join(r.profiles, file))
	}
	cmd := exec.CommandContext(ctx, filepath.Join(r.dir, binary), append(args, j.scenario)...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return err
	}
	for line := range strings.Lines(string(out)) {
		name, figure, _ := strings.Cut(line, " ")
		fmt.Printf("Benchmark%s/etcd=%s/storage=%s 1 %s", j.qualified(name), etcd.Version, layer, figure)
	}
	return nil
}
