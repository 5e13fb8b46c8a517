package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"time"
)

// rest measures a resource straight after its first whole list, and again two minutes later.
func rest(e *env) {
	const restTime = 2 * time.Minute
	if e.size == 0 {
		e.size = e.countKeys()
	}
	before, _ := memory()
	e.open()
	e.expectList(query{version: "0"}, e.size)
	listed := time.Now()
	// Outside a request, a list's objects are let go only after a collection has found it dropped.
	runtime.GC()
	time.Sleep(time.Second)
	heapSince("ListedHeap", before, e.size)
	e.reportOwnFigure("ListedReported")
	all := query{version: e.expectAll()}
	// The second watch-list keeps its encodings.
	e.sync(all, e.size)
	e.sync(all, e.size)

	// Many subjects rest at once, so each hands back what it does not use.
	debug.FreeOSMemory()
	awaitTurn(restTime - time.Since(listed))

	heapSince("RestHeap", before, e.size)
	e.reportOwnFigure("RestReported")
	cpu("RestWatchList", 1, func() { e.sync(all, e.size) })
	cpu("RestList", 1, func() { e.sendList(all) })
	meanCPU("RepeatedList", func() { e.sendList(all) })
}

// reportedBytes is what /debug/freshet says that the caches take. It is nil in a build without that.
var reportedBytes func() int64

func (e *env) reportOwnFigure(name string) {
	if e.layer == "freshet" && reportedBytes != nil {
		report(name, reportedBytes()/int64(e.size), "B/object")
	}
}

// awaitTurn lets other subjects work for at least a pause. The runner ends it by closing standard input.
func awaitTurn(pause time.Duration) {
	watchdog.Stop()
	fmt.Println("rest", pause)
	must(io.Copy(io.Discard, os.Stdin))
	watchdog.Reset(5 * time.Minute)
}

// sets has the data sets that start together, each as KIND=SIZE.
var sets []string

func init() {
	flag.Func("set", "`KIND=SIZE` of a data set for Together; may be repeated", func(set string) error {
		sets = append(sets, set)
		return nil
	})
}

// startTogether opens several stores at once, as an apiserver does.
func startTogether(e *env) {
	expect("-set names a data set", len(sets) > 0, true)
	var all []*env
	var opens []func()
	for _, set := range sets {
		kind, size, _ := strings.Cut(set, "=")
		one := newEnv(e.etcd, e.layer, kind, must(strconv.Atoi(size)))
		all = append(all, one)
		opens = append(opens, one.open)
	}
	median("StartTogether", 1, nil, func(int) { together(opens, func() {}) })
	report("PeakRSS", peakRSS(), "B/op")
	for _, one := range all {
		one.expectAll()
	}
}
