package main

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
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

// cpuUsed returns the process's user and system time.
func cpuUsed() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// cpu reports the CPU time for one of ops operations.
func cpu(name string, ops int, run func()) {
	runtime.GC()
	before := cpuUsed()
	run()
	report(name, int64(cpuUsed()-before)/int64(ops), "cpu-ns/op")
}

// meanCPU repeats a run for two seconds of CPU time, and reports the mean.
func meanCPU(name string, run func()) {
	runtime.GC()
	before := cpuUsed()
	var runs int64
	for cpuUsed()-before < 2*time.Second {
		run()
		runs++
	}
	report(name, int64(cpuUsed()-before)/runs, "cpu-ns/op")
}

// peakRSS returns the most memory that the process has had resident. It needs Linux.
func peakRSS() int64 { return peakRSSOf("self") }

func peakRSSOf(process string) int64 {
	status := string(must(os.ReadFile("/proc/" + process + "/status")))
	_, figure, _ := strings.Cut(status, "VmHWM:")
	var kibibytes int64
	must(fmt.Sscan(figure, &kibibytes))
	return kibibytes << 10
}

// heapSince reports the growth of the live heap for each of a number of objects.
func heapSince(name string, before int64, objects int) {
	after, _ := memory()
	report(name, (after-before)/int64(objects), "B/object")
}

// memory returns the live heap and the stacks.
func memory() (heap, stacks int64) {
	runtime.GC()
	runtime.GC() // A sync.Pool keeps its contents through one collection.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc), int64(stats.StackInuse)
}
