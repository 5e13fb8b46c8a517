package main

import (
	"context"

	"github.com/freshet-io/freshet/integration/harm"
)

func init() {
	for _, scenario := range harm.All {
		scenarios["Harm/"+scenario.Name] = func(e *env) { measureHarm(e, scenario) }
	}
}

func measureHarm(e *env, scenario harm.Scenario) {
	ctx := context.Background()
	loaded := must(scenario.Load(ctx, e.etcd))
	result := must(loaded.Run(ctx, decorators[e.layer]))
	name := "Harm/" + scenario.Name
	report(name+"/EtcdCPU", int64(result.Etcd.CPU), "cpu-ns/op")
	report(name+"/EtcdSent", result.Etcd.Sent, "B/op")
	report(name+"/SlowestWrite", int64(result.SlowestWrite), "ns/op")
	report(name+"/PeakHeap", result.PeakHeap, "B/op")
	report(name+"/Served", int64(result.Served), "watchers/op")
}
