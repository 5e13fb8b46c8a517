package main

import (
	"fmt"
	"runtime"
	"slices"
	"syscall"
	"time"
)

func report(name string, value int64, unit string) { fmt.Println(name, value, unit) }

// median reports the median time of a run. prepare, which may be nil, is not
// timed. After 21 runs, it stops early if they have taken three seconds.
func median(name string, runs int, prepare func(), run func(i int)) {
	runtime.GC()
	took := make([]time.Duration, 0, runs)
	for i, first := 0, time.Now(); i < runs && (i < 21 || time.Since(first) < 3*time.Second); i++ {
		if prepare != nil {
			prepare()
		}
		began := time.Now()
		run(i)
		took = append(took, time.Since(began))
	}
	slices.Sort(took)
	report(name, int64(took[len(took)/2]), "ns/op")
}

// cpu reports the process's user and system time for one of ops operations.
func cpu(name string, ops int, run func()) {
	used := func() int64 {
		var usage syscall.Rusage
		check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	runtime.GC()
	before := used()
	run()
	report(name, (used()-before)/int64(ops), "cpu-ns/op")
}

// memory returns the live heap and the stacks.
func memory() (heap, stacks int64) {
	runtime.GC()
	runtime.GC() // A sync.Pool keeps its contents through one collection.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc), int64(stats.StackInuse)
}
