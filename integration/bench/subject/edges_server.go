//go:build !peer

package main

// This file is the process whose CPU and heap the edges measure.

import (
	"bufio"
	"context"
	"encoding/json"
	"encoding/pem"
	"flag"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime/metrics"
	"runtime/pprof"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/testkit/api"
	"github.com/freshet-io/freshet/internal/testkit/flagged"
)

func init() { scenarios["EdgeServer"] = edgeServer }

var (
	memoryBound = flag.Int64("memory", 0, "`bytes` for freshet.WithMemoryBytes in EdgeServer")
	edgeMode    = flag.String("mode", "", "`mode` for EdgeServer, in place of -storage")
)

// The server reads its kinds from standard input, and answers with its address.
// Orders then begin and end measurements in turn, and it answers each with a usage.
type (
	address struct {
		URL         string
		Certificate []byte
	}
	order struct {
		// Profile, unless empty, starts the names of the files to write.
		Profile string
	}
	usage struct {
		CPU time.Duration
		// Heap is the live heap at a start, and the peak at an end. It is without what the process had before its stores.
		Heap int64
		// Saving is what the shadows estimate at a start.
		Saving int64
	}
)

func edgeServer(e *env) {
	in, out := json.NewDecoder(bufio.NewReader(os.Stdin)), json.NewEncoder(os.Stdout)
	var kinds []schema.GroupVersionKind
	check(in.Decode(&kinds))
	decorator := decorators[e.layer]
	if e.layer == "freshet" && *memoryBound > 0 {
		decorator = freshet.Decorator(freshet.WithMemoryBytes(*memoryBound))
	}
	if *edgeMode != "" {
		decorator = must(flagged.Decorator(decorators["upstream"], schema.GroupResource{}, "--freshet-mode", *edgeMode))
	}
	mux := http.NewServeMux()
	server := httptest.NewUnstartedServer(mux)
	server.EnableHTTP2 = true
	server.StartTLS()

	empty, _ := memory()
	for _, kind := range kinds {
		resource := api.Resource{Kind: kind}
		store := must(resource.Registry(context.Background(), decorator, e.etcd, e.prefix))
		if kind == coreKind("Service") {
			store.Decorator = defaultServices
		}
		resource.Mount(mux, store)
	}
	check(out.Encode(address{server.URL, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})}))

	var start, end order
	for in.Decode(&start) == nil {
		live, _ := memory()
		before := usage{Heap: live - empty}
		if *edgeMode == "shadow" {
			before.Saving = estimatedSaving(monitor.Report())
		}
		stopProfiles := startProfiles(start.Profile)
		peak := watchHeap()
		began := cpuUsed()
		check(out.Encode(before))
		check(in.Decode(&end))
		used := usage{CPU: cpuUsed() - began, Heap: peak() - empty}
		stopProfiles()
		check(out.Encode(used))
	}
}

// watchHeap samples the heap in use, garbage included, until its result is called.
func watchHeap() (peak func() int64) {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	var most uint64
	read := func() {
		metrics.Read(sample)
		most = max(most, sample[0].Value.Uint64())
	}
	stop := make(chan struct{})
	var sampler sync.WaitGroup
	sampler.Go(func() {
		for {
			select {
			case <-time.After(2 * time.Millisecond):
				read()
			case <-stop:
				return
			}
		}
	})
	return func() int64 {
		close(stop)
		sampler.Wait()
		read()
		return int64(most)
	}
}

func startProfiles(name string) (stop func()) {
	if name == "" {
		return func() {}
	}
	check(pprof.StartCPUProfile(must(os.Create(name + ".pprof"))))
	return func() {
		pprof.StopCPUProfile()
		memory()
		check(pprof.WriteHeapProfile(must(os.Create(name + ".heap"))))
	}
}
