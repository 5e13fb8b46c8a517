package harm

import (
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// gcPercent makes collections so frequent that the live heap cannot grow by
// more than half without one seeing it.
const gcPercent = 50

// heapMeter follows the live heap, as each garbage collection finds it.
type heapMeter struct {
	base         int64
	oldGCPercent int
	stopping     chan struct{}
	peak         chan int64
}

func startHeapMeter() *heapMeter {
	runtime.GC()
	runtime.GC() // A sync.Pool keeps its contents through one collection.
	m := &heapMeter{base: liveHeap(), stopping: make(chan struct{}), peak: make(chan int64)}
	m.oldGCPercent = debug.SetGCPercent(gcPercent)
	go m.sample()
	return m
}

func (m *heapMeter) sample() {
	tick := time.NewTicker(2 * time.Millisecond)
	defer tick.Stop()
	peak := m.base
	for {
		select {
		case <-tick.C:
			peak = max(peak, liveHeap())
		case <-m.stopping:
			m.peak <- max(peak, liveHeap())
			return
		}
	}
}

// stop returns by how much the heap grew at most.
func (m *heapMeter) stop() int64 {
	runtime.GC()
	close(m.stopping)
	debug.SetGCPercent(m.oldGCPercent)
	return <-m.peak - m.base
}

func liveHeap() int64 {
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}
