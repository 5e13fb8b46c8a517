// Command subject runs one benchmark scenario on one storage layer, and prints
// a line "NAME VALUE UNIT" for each figure. The same source builds against each
// upstream version; with the tag "peer" it leaves Freshet out.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime/pprof"
	"time"

	"github.com/go-logr/logr"
	"google.golang.org/grpc/grpclog"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/klog/v2"
)

var (
	decorators = map[string]generic.StorageDecorator{"upstream": registry.StorageWithCacher()}
	scenarios  = map[string]func(*env){
		"Load":        (*env).load,
		"Fresh":       fresh,
		"Herd":        herd,
		"Fanout":      fanout,
		"LabelFanout": labelFanout,
		"Replay":      replay,
		"Update":      update,
		"Reads":       reads,
		"Fill":        fill,
		"Start":       start,
		"Rest":        rest,
		"Together":    startTogether,
		"Crowd":       crowd,
		"Unlisted":    unlisted,
	}
)

// watchdog ends a scenario that takes too long.
var watchdog *time.Timer

func main() {
	etcd := flag.String("etcd", "", "etcd's URL")
	layer := flag.String("storage", "upstream", "freshet or upstream")
	size := flag.Int("size", 5000, "number of objects")
	kind := flag.String("kind", "pods", "kind of object")
	profile := flag.String("cpuprofile", "", "file for a CPU profile")
	flag.Parse()
	if os.Getenv("FRESHET_TEST_LOG") == "" {
		klog.SetLogger(logr.Discard())
	}
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard))

	scenario := scenarios[flag.Arg(0)]
	if scenario == nil {
		check(errors.New("unknown scenario"))
	}
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	// The largest data sets take minutes to load and to read.
	timeout := 5*time.Minute + time.Duration(*size)*300*time.Microsecond
	watchdog = time.AfterFunc(timeout, func() { check(errors.New("the scenario is stuck")) })
	scenario(newEnv(*etcd, *layer, *kind, *size))
}

// check ends the run: a figure for a wrong result is worth nothing.
func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "subject:", err)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func expect[T comparable](what string, got, want T) {
	if got != want {
		check(fmt.Errorf("%s: got %v, want %v", what, got, want))
	}
}
