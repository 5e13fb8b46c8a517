package etcd3

import (
	"sync"
	"time"
)

// workerIdle is how long a worker waits for another job. Reuse matters when jobs come in quick succession: a new
// goroutine spends as long on growing its stack as on decoding.
const workerIdle = 100 * time.Millisecond

// workers is a pool of goroutines that start on demand and end when idle. Only one goroutine may submit jobs.
//
// Invariant: slots has an element for each worker.
type workers struct {
	jobs    chan func()
	slots   chan struct{}
	running *sync.WaitGroup
}

func newWorkers(most int, running *sync.WaitGroup) *workers {
	return &workers{jobs: make(chan func()), slots: make(chan struct{}, most), running: running}
}

// do waits until a worker has taken the job. It prefers an idle worker to a new one.
func (w *workers) do(job func()) {
	select {
	case w.jobs <- job:
		return
	default:
	}
	select {
	case w.jobs <- job:
	case w.slots <- struct{}{}:
		w.running.Go(func() { w.work(job) })
	}
}

func (w *workers) work(job func()) {
	defer func() { <-w.slots }()
	idle := time.NewTimer(workerIdle)
	defer idle.Stop()
	for job != nil {
		job()
		idle.Reset(workerIdle)
		select {
		case job = <-w.jobs:
		case <-idle.C:
			return
		}
	}
}

// close ends the workers once they have done their jobs.
func (w *workers) close() { close(w.jobs) }
