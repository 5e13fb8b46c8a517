//go:build !peer

package main

// This file measures what a shadow costs, and how good its estimate of the saving is.

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"path"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/integration/rig"
	debugreport "github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/command/inspect"
)

func init() {
	scenarios["KubeShadow"] = kubeShadow
	for name := range edgeData {
		scenarios["Saving/"+name] = func(e *env) { saving(e, name) }
	}
}

var modes = []string{"off", "shadow", "on"}

func estimatedSaving(r debugreport.Report) (bytes int64) {
	for _, one := range r.Resources {
		if one.Shadow != nil {
			expect("the last difference", one.Shadow.Last, nil)
			bytes += one.Shadow.UpstreamBytes - one.Shadow.FreshetBytes
		}
	}
	return bytes
}

// saving gives the heap in each mode: after a watch-list, and after a repeated whole list.
func saving(e *env, data string) {
	d := edge{env: e, client: e.client(), data: edgeData[data](), cores: 2}
	for _, c := range d.data {
		for _, obj := range c.objects {
			d.put(c, obj)
		}
	}
	for _, d.mode = range modes {
		d.withServer("", func() {
			figures := func(state string) {
				time.Sleep(edgeRest)
				used := d.usage()
				report(path.Join("Saving", data, state, "Heap", "mode="+d.mode), used.Heap, "B/op")
				if d.mode == "shadow" {
					report(path.Join("Saving", data, state, "Estimate"), used.Saving, "B/op")
				}
			}
			d.watchListAll(jsonFormat)
			figures("Rest")
			d.listAll(jsonFormat)
			d.listAll(jsonFormat)
			figures("Listed")
		})
	}
}

// kubeShadow runs one kube-apiserver binary in each mode, all at once and on one etcd.
func kubeShadow(e *env) {
	watchdog.Reset(30 * time.Minute)
	servers := map[string]*rig.Server{}
	stops := map[string]func(){}
	for _, mode := range modes {
		servers[mode], stops[mode] = e.startKube("--freshet-mode", mode)
		e.syncOverHTTPS(servers[mode], runtime.ContentTypeProtobuf)
		report("KubeShadowStart/mode="+mode, int64(processCPU(servers[mode].Process)), "cpu-ns/op")
	}
	defer stops["off"]()
	defer stops["shadow"]()
	atOnce(servers, "UntilAlike", 1, func() {
		began := time.Now()
		for inspect.VerdictsOf(reportFrom(servers["shadow"])).Err() != nil {
			time.Sleep(5 * time.Second)
		}
		report("KubeShadowUntilAlike", int64(time.Since(began)), "ns/op")
	})
	time.Sleep(kubeSettles)
	atOnce(servers, "Idle", 1, func() { time.Sleep(kubeSettles) })
	for mode, s := range servers {
		collect(s)
		report("KubeShadowHeap/mode="+mode, int64(serverMetric(s, "go_memstats_heap_alloc_bytes")), "B/op")
	}
	report("KubeShadowEstimate", estimatedSaving(reportFrom(servers["shadow"])), "B/op")
	stops["on"]()
	delete(servers, "on")
	e.shadowRequests(servers)
	estimatedSaving(reportFrom(servers["shadow"]))
}

func (e *env) shadowRequests(servers map[string]*rig.Server) {
	const requests = 1000
	ctx := context.Background()
	makeNamespaces(servers["off"], requests)
	pod := func(i int) string { return path.Join("/api/v1/namespaces", namespace(i), "pods", e.kind.nameOf(i)) }
	read := func(s *rig.Server, uri string) {
		body := fetch(s, uri, runtime.ContentTypeProtobuf)
		expect("whole pods were read", must(io.Copy(io.Discard, body)) > leastProtobuf, true)
		check(body.Close())
	}
	inTurns(servers, "Patch", requests, func(s *rig.Server, i int) {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"stamp":"%d"}}}`, time.Now().UnixNano())
		check(s.Raw().Patch(types.MergePatchType).AbsPath(pod(i)).Body(patch).Do(ctx).Error())
	})
	inTurns(servers, "Get", 4*requests, func(s *rig.Server, i int) { read(s, pod(i%requests)) })
	inTurns(servers, "NamespaceList", requests/2, func(s *rig.Server, i int) { read(s, path.Dir(pod(i))+"?resourceVersion=0") })
	inTurns(servers, "List", 20, func(s *rig.Server, _ int) { read(s, "/api/v1/pods") })
	inTurns(servers, "WatchList", 10, func(s *rig.Server, _ int) { e.syncOverHTTPS(s, runtime.ContentTypeProtobuf) })
	etcd := e.client()
	atOnce(servers, "OtherReplicasWrite", e.size, func() {
		for i := range e.size {
			must(etcd.Put(ctx, path.Join(e.prefix, "pods", namespace(i), e.kind.nameOf(i)), "", clientv3.WithIgnoreValue()))
		}
	})
}

func processCPU(p *rig.Process) time.Duration { return must(p.CPU()) }

// comparisonsEnd is the time for a shadow's comparisons, which come after the answers.
const comparisonsEnd = 50 * time.Millisecond

// atOnce reports the CPU that one run costs each server.
func atOnce(servers map[string]*rig.Server, figure string, ops int, run func()) {
	before := map[string]time.Duration{}
	for _, s := range servers {
		collect(s)
	}
	for mode, s := range servers {
		before[mode] = processCPU(s.Process)
	}
	run()
	time.Sleep(comparisonsEnd)
	for mode, s := range servers {
		report("KubeShadow"+figure+"/mode="+mode, int64(processCPU(s.Process)-before[mode])/int64(ops), "cpu-ns/op")
	}
}

// inTurns gives each server a tenth of its requests at a time, because the machine's speed drifts by more than a shadow costs.
func inTurns(servers map[string]*rig.Server, figure string, ops int, run func(s *rig.Server, i int)) {
	const turns = 10
	used := map[string]time.Duration{}
	for _, s := range servers {
		collect(s)
	}
	for turn := range turns {
		for mode, s := range servers {
			before := processCPU(s.Process)
			for i := turn * ops / turns; i < (turn+1)*ops/turns; i++ {
				run(s, i)
			}
			time.Sleep(comparisonsEnd)
			used[mode] += processCPU(s.Process) - before
		}
	}
	for mode, cpu := range used {
		report("KubeShadow"+figure+"/mode="+mode, int64(cpu)/int64(ops), "cpu-ns/op")
	}
}

func reportFrom(s *rig.Server) (r debugreport.Report) {
	check(json.Unmarshal(must(s.Raw().Get().AbsPath(debugreport.Path).DoRaw(context.Background())), &r))
	return r
}
