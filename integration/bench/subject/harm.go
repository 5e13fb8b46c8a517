package main

import (
	"context"
	"fmt"
	"time"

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
	if bound := cpuBound(ctx, e, scenario, loaded); bound > 0 && result.Etcd.CPU > bound {
		check(fmt.Errorf("%s cost etcd %v of CPU, and the bound is %v", name, result.Etcd.CPU, bound))
	}
}

// cpuBound is the most that Freshet may cost etcd in a scenario, or zero if there is no bound.
func cpuBound(ctx context.Context, e *env, scenario harm.Scenario, loaded harm.Loaded) time.Duration {
	if e.layer != "freshet" {
		return 0
	}
	switch scenario.Name {
	case harm.LargeResume.Name, harm.LongResume.Name, harm.SmallResume.Name:
		return 3 * time.Second
	case harm.EmptyResources.Name:
		// Upstream reads no history, so etcd works only for the steady writer and the meter.
		idle := must(loaded.Run(ctx, decorators["upstream"]))
		return idle.Etcd.CPU + 4*must(harm.CostOfOneRead(ctx, e.etcd, e.client()))
	}
	return 0
}
