package main

import (
	"fmt"

	"github.com/freshet-io/freshet/integration/harm"
	"github.com/freshet-io/freshet/integration/rig"
)

func harmJobs() (all []job) {
	for _, scenario := range harm.All {
		all = append(all, job{scenario: "Harm/" + scenario.Name, layers: everyLayer})
	}
	return all
}

// harmTable prints a row for each scenario and layer that has run.
func harmTable(r results) {
	fmt.Print("\n| Scenario | Layer | etcd's CPU | etcd sends | Slowest write | Peak heap | Watchers served |\n|---|---|--:|--:|--:|--:|--:|\n")
	for _, scenario := range harm.All {
		title := scenario.Title
		for _, layer := range everyLayer {
			of := func(figure string) samples { return r.of("Harm/"+scenario.Name+"/"+figure, rig.New, layer) }
			if len(of("Served").values) == 0 {
				continue
			}
			fmt.Printf("| %s | %s | %s | %s | %s | %s | %g |\n",
				title, layer, of("EtcdCPU"), of("EtcdSent"), of("SlowestWrite"), of("PeakHeap"), of("Served").median())
			title = ""
		}
	}
}
