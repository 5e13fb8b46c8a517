package main

import (
	"context"
	"runtime"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/watch"
)

// fresh reads a quiet resource consistently, while etcd's revision moves on.
func fresh(e *env) {
	e.settle()
	client := e.client()
	elsewhere := func() { must(client.Put(context.Background(), "elsewhere", "")) }
	list := func(int) { e.expectList(query{}, e.size) }
	median("ConsistentList", 31, elsewhere, list)
	median("ConsistentWatchList", 31, elsewhere, func(int) { e.sync(query{}, e.size) })
	median("ListAfterPause", 21, func() {
		time.Sleep(250 * time.Millisecond)
		elsewhere()
	}, list)
}

func together(clients []func(), meanwhile func()) {
	var running sync.WaitGroup
	for _, client := range clients {
		running.Go(client)
	}
	meanwhile()
	running.Wait()
}

// times builds them all at once, because v0.38 takes 100 ms to open a watch.
func times[T any](count int, build func(i int) T) []T {
	all := make([]T, count)
	var building sync.WaitGroup
	for i := range all {
		building.Go(func() { all[i] = build(i) })
	}
	building.Wait()
	return all
}

func herd(e *env) {
	e.settle()
	clients := times(50, func(int) func() { return func() { e.sync(query{}, e.size) } })
	cpu("WatchListHerd", 1, func() { together(clients, func() {}) })
}

func fanout(e *env) {
	const updates = 2000
	from := query{version: e.settle()}
	clients := times(1000, func(int) func() { return e.follow(from, updates) })
	cpu("Fanout", 1, func() { together(clients, func() { e.write(updates, e.size) }) })
}

func labelFanout(e *env) {
	const watchers, updates = 2000, 4000
	version := e.settle()
	clients := times(watchers, func(i int) func() {
		return e.follow(query{version: version, label: "instance=" + name(i)}, updates/watchers)
	})
	cpu("LabelFanout", 1, func() { together(clients, func() { e.write(updates, watchers) }) })
}

func replay(e *env) {
	const events = 2000
	from := query{version: e.settle()}
	e.write(events, e.size)
	e.list(query{limit: 1})
	cpu("Replay", 1, func() { together(times(50, func(int) func() { return e.follow(from, events) }), func() {}) })
}

func update(e *env) {
	const updates, watchers = 3000, 5000
	e.settle()
	var version string
	cpu("Update", updates, func() {
		e.write(updates, e.size)
		version = e.list(query{limit: 1}).GetResourceVersion()
	})

	heap, stacks := memory()
	idle := times(watchers, func(i int) watch.Interface { return e.watch(query{version: version, label: "instance=" + name(i)}) })
	time.Sleep(time.Second)
	heapAfter, stacksAfter := memory()
	report("IdleWatcher", (heapAfter+stacksAfter-heap-stacks)/watchers, "B/watcher")
	for _, w := range idle {
		expect("events on an idle watch", len(w.ResultChan()), 0)
	}
}

func start(e *env) {
	before, _ := memory()
	median("Start", 1, nil, func(int) {
		e.open()
		e.expectList(query{version: "0"}, e.size)
	})
	heapSince("Heap", before, e.size)
}

// fill includes a collection, in which what the fill has left to the runtime is paid for.
func fill(e *env) {
	cpu("Fill", 1, func() {
		e.open()
		memory()
	})
	e.expectAll()
}

const pageSize, smallReads = 500, 1001

// pick gives each run of a read another object.
func (e *env) pick(run int) int { return (run + 1) * 7919 % e.size }

func (e *env) timeFirstPage(figure, version string) {
	median(figure, smallReads, nil, func(int) { e.expectList(query{version: version, limit: pageSize}, pageSize) })
}

func (e *env) timeLabelList(figure, version string) {
	median(figure, smallReads, nil, func(i int) { e.expectList(query{version: version, label: "app=" + app(e.pick(i), e.size)}, perApp) })
}

func (e *env) timeNameWatchList(figure, version string) {
	median(figure, smallReads, nil, func(i int) { e.sync(query{version: version, name: name(e.pick(i))}, 1) })
}

// unlisted makes small reads of a resource that nobody lists whole.
func unlisted(e *env) {
	before, _ := memory()
	median("UnlistedStart", 1, nil, func(int) { e.open() })
	version := e.expectAll()
	heapSince("UnlistedHeap", before, e.size)
	e.timeFirstPage("UnlistedFirstPage", version)
	e.timeLabelList("UnlistedLabelList", version)
	e.timeNameWatchList("UnlistedNameWatchList", version)
	heapSince("UnlistedHeapAfterReads", before, e.size)
}

// reads asks for a revision that the cache has, so etcd takes no part in them.
func reads(e *env) {
	start(e)
	version := e.list(query{limit: 1}).GetResourceVersion()

	e.timeFirstPage("FirstPage", version)
	median("AllPages", 3, nil, func(int) {
		total := 0
		for q := (query{version: version, limit: pageSize}); q.version != "" || q.token != ""; {
			page := e.list(q)
			total += meta.LenList(page)
			q.version = ""
			q.token = page.GetContinue()
		}
		expect("objects in all pages", total, e.size)
	})
	e.timeLabelList("LabelList", version)
	e.timeNameWatchList("NameWatchList", version)
	median("KeyWatchList", smallReads, nil, func(i int) {
		i = e.pick(smallReads + i)
		e.sync(query{version: version, namespace: namespace(i), name: name(i)}, 1)
	})
	median("NamespaceWatchList", min(e.size/perNamespace, 101), nil, func(i int) {
		e.sync(query{version: version, namespace: namespace(i * 7919 * perNamespace % e.size)}, perNamespace)
	})

	// Each timed list repeats an earlier one, and follows a collection so that none falls inside it.
	wholeList := func(int) { e.expectList(query{version: version}, e.size) }
	wholeList(0)
	median("WholeList", 5, runtime.GC, wholeList)
}
