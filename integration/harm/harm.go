// Package harm measures what a storage layer lets its clients cost etcd and its
// own process. The tests hold Freshet to a bound in each scenario, and the
// benchmark runs the same scenarios beside upstream.
//
// The benchmark also builds this package against other versions of upstream and
// of Freshet. So only its tests may import Freshet or the rig.
package harm

import (
	"context"
	"errors"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/registry/generic"
)

// Scenario is a history in etcd, and what clients do after it.
type Scenario struct {
	// Name suits a benchmark, and Title a table.
	Name, Title string

	load loader
}

// loader writes a history, and returns the play that follows it.
type loader func(context.Context, *writer) (play, error)

// play opens stores, starts the meters, and acts as the clients.
type play func(context.Context, *stage) (Outcomes, error)

// Result is what one run cost, and how its watches ended.
type Result struct {
	Outcomes
	// Etcd includes the steady writer's share.
	Etcd Usage
	// SlowestWrite is the longest that the steady writer waited for etcd.
	SlowestWrite time.Duration
	// PeakHeap is the most by which this process's live heap grew, in bytes.
	PeakHeap int64
}

// Loaded is a scenario whose history is in etcd.
type Loaded struct {
	etcd string
	play play
}

// Load writes the history to an empty etcd, which must run in another process.
func (s Scenario) Load(ctx context.Context, etcd string) (Loaded, error) {
	client, err := dial(etcd)
	if err != nil {
		return Loaded{}, err
	}
	defer func() { _ = client.Close() }()
	play, err := s.load(ctx, &writer{client})
	return Loaded{etcd: etcd, play: play}, err
}

// Run plays the scenario on new stores. It fails if a watcher ends in a way that
// Outcomes does not count. Nothing else may run in the process meanwhile.
// Another run meets whatever this one has written.
func (l Loaded) Run(ctx context.Context, decorator generic.StorageDecorator) (Result, error) {
	client, err := dial(l.etcd)
	if err != nil {
		return Result{}, err
	}
	defer func() { _ = client.Close() }()
	s := &stage{etcd: l.etcd, decorator: decorator, writer: &writer{client}}
	defer s.close()

	var result Result
	result.Outcomes, err = l.play(ctx, s)
	if s.etcdMeter != nil {
		var meterErr error
		result.Etcd, result.SlowestWrite, meterErr = s.etcdMeter.stop(ctx)
		err = errors.Join(err, meterErr)
	}
	if s.heapMeter != nil {
		result.PeakHeap = s.heapMeter.stop()
	}
	return result, err
}

func dial(etcd string) (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{Endpoints: []string{etcd}})
}
