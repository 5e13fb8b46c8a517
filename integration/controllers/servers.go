package main

// This file measures kube-apiserver itself on the cluster: the example with packed informers, and the stock one.

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/freshet-io/freshet/integration/rig"
)

// serverSettles is long enough for kept copies to expire, and for Go to return some memory to the system.
const serverSettles = 20 * time.Second

// compareServers grows the cluster from the size of a small one to that of a large one.
func (s *stage) compareServers(ctx context.Context, models []model) error {
	for _, workloads := range []int{24, 2000} {
		if err := s.grow(ctx, models, workloads); err != nil {
			return err
		}
		if err := s.settle(ctx); err != nil {
			return err
		}
		name := fmt.Sprint("kube-apiserver/pods=", workloads*podsPerWorkload)
		rounds, err := playRounds(serverFigures, func(packed bool) (map[string]result, error) {
			r, err := s.measureServer(ctx, packed)
			return map[string]result{name: r}, err
		})
		if err != nil {
			return err
		}
		printTable(serverFigures, rounds)
	}
	return nil
}

func (s *stage) measureServer(ctx context.Context, onFreshet bool) (r result, _ error) {
	main, flags := rig.KubeStock, []string{"--authorization-mode", "Node"}
	if onFreshet {
		main, flags = rig.KubeOnFreshet, append(flags, "--freshet-packed-informers")
	}
	binary, err := rig.KubeBinary(main)
	if err != nil {
		return r, err
	}
	dir, err := os.MkdirTemp(s.dir, "server")
	if err != nil {
		return r, err
	}
	server, err := rig.StartKube(binary, dir, s.etcd.URL, flags...)
	if err != nil {
		return r, err
	}
	defer server.Kill()
	time.Sleep(serverSettles)
	r.peakRSS = memoryStatus(server.PID(), "VmHWM")

	// Collect twice, because a sync.Pool keeps its contents through one collection.
	var profile []byte
	for range 2 {
		if profile, err = server.Raw().Get().RequestURI("/debug/pprof/heap?gc=1&debug=1").DoRaw(ctx); err != nil {
			return r, err
		}
	}
	_, figure, _ := strings.Cut(string(profile), "# HeapAlloc = ")
	_, err = fmt.Sscan(figure, &r.endHeap)
	return r, err
}
