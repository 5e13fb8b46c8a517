// Package gauge is the part that the measured programs share. It reports their
// memory on standard output, and leaves the garbage collector alone until the end.
package gauge

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/metrics"
	"runtime/pprof"
	"syscall"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// Settings are a program's flags.
type Settings struct {
	Server *rest.Config
	Packed bool
	Resync time.Duration
}

// Line is one line of a program's output. Each has only some of the fields.
type Line struct {
	// Live is the heap that a garbage collection has just found.
	Live int64
	// Synced says that the informers have synced.
	Synced bool
	// ReadyPods is what the reconciler has counted.
	ReadyPods int
	// CPU is that of the whole run, and is set in the last line.
	CPU time.Duration
}

// Report writes a line.
func Report(line Line) { Check(json.NewEncoder(os.Stdout).Encode(line)) }

// Check ends the program at an error.
func Check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// Run calls start, which must not block, and returns when standard input is closed.
func Run(start func(context.Context, Settings)) {
	var settings Settings
	flags := flag.NewFlagSet(os.Args[0], flag.ExitOnError)
	kubeconfig := flags.String("kubeconfig", "", "`file` that names the server")
	profile := flags.String("profile", "", "`prefix` for the files of a CPU and a heap profile")
	flags.BoolVar(&settings.Packed, "packed", false, "use packed informers")
	flags.DurationVar(&settings.Resync, "resync", 0, "the informers' resync `period`")
	Check(flags.Parse(os.Args[1:]))
	var err error
	settings.Server, err = clientcmd.BuildConfigFromFlags("", *kubeconfig)
	Check(err)
	if *profile != "" {
		Check(pprof.StartCPUProfile(create(*profile + ".pprof")))
		defer func() { Check(pprof.WriteHeapProfile(create(*profile + ".heap"))) }()
		defer pprof.StopCPUProfile()
	}

	reportEachCollection()
	start(context.Background(), settings)
	_, err = io.Copy(io.Discard, os.Stdin)
	Check(err)

	var usage syscall.Rusage
	Check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	runtime.GC()
	runtime.GC() // A sync.Pool keeps its contents through one collection.
	Report(Line{Live: liveHeap(), CPU: time.Duration(usage.Utime.Nano() + usage.Stime.Nano())})
}

func create(path string) *os.File {
	file, err := os.Create(path)
	Check(err)
	return file
}

// reportEachCollection reports the live heap after every garbage collection. It allocates garbage whose cleanup reports, and
// then allocates the next.
func reportEachCollection() {
	runtime.AddCleanup(new(*int), func(struct{}) {
		reportEachCollection()
		Report(Line{Live: liveHeap()})
	}, struct{}{})
}

func liveHeap() int64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}
