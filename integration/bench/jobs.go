package main

import "fmt"

// job is a scenario on a data set.
type job struct {
	scenario string
	data     dataSet
	layers   []string
}

// loadsItself reports whether the scenario writes its own data, and so needs an empty etcd for each run.
func (j job) loadsItself() bool { return j.data == dataSet{} }

// rests reports whether the scenario idles between two turns.
func (j job) rests() bool { return j.scenario == "Rest" }

// alternates reports whether the layers of the scenario run at once, in many short turns.
func (j job) alternates() bool { return j.scenario == "KubeClients" }

// needs returns the data sets that must be in etcd.
func (j job) needs() []dataSet {
	if j.data == allOfTable {
		return []dataSet{pods, widgets, largePods, largeWidgets, secrets}
	}
	return []dataSet{j.data}
}

// qualified adds the data set, if the job has one, to a name.
func (j job) qualified(name string) string {
	if j.loadsItself() {
		return name
	}
	return name + "/" + j.data.String()
}

func (j job) String() string { return j.qualified(j.scenario) }

// dataSet is a number of objects of a kind. It has no size if the kind decides that.
type dataSet struct {
	kind string
	size int
}

func (d dataSet) String() string {
	if d.size == 0 {
		return d.kind
	}
	return fmt.Sprintf("%s=%d", d.kind, d.size)
}

var (
	pods         = dataSet{"pods", 100000}
	widgets      = dataSet{"widgets", 50000}
	largePods    = dataSet{"largepods", 20000}
	largeWidgets = dataSet{"largewidgets", 10000}
	secrets      = dataSet{"secrets", 20000}
	// allOfTable stands for the five above at once.
	allOfTable = dataSet{kind: "five"}
	manifests  = dataSet{kind: "manifests"}

	// kubePods are large pods, under the keys at which kube-apiserver looks.
	kubePods = dataSet{"kubepods", 20000}

	fewPods     = dataSet{"pods", 2600}
	millionPods = dataSet{"pods", 1000000}
)

// jobs that share a data set are neighbours, so that it is loaded once.
var jobs = []job{
	{"Fresh", dataSet{"pods", 100}, everyLayer},
	{"Fresh", dataSet{"pods", 5000}, []string{freshet, v037}},
	{"Herd", dataSet{"pods", 5000}, everyLayer},
	{"Crowd", dataSet{"pods", 5000}, everyLayer},
	{"Fanout", dataSet{"pods", 5000}, everyLayer},
	{"LabelFanout", dataSet{"pods", 5000}, everyLayer},
	{"Replay", dataSet{"pods", 5000}, everyLayer},
	{"Update", dataSet{"pods", 5000}, everyLayer},
	{"Fill", dataSet{"settings", 200}, everyLayer},
	{"Fill", dataSet{"shortsettings", 200}, everyLayer},
	{"Start", dataSet{"pods", 30000}, everyLayer},
	{"Start", dataSet{"widgets", 30000}, everyLayer},
	{"Start", widgets, everyLayer},
	{"Start", largePods, everyLayer},
	{"Start", largeWidgets, everyLayer},
	{"Start", secrets, everyLayer},
	{"Reads", pods, everyLayer},
	{"Rest", pods, everyLayer},
	{"Rest", widgets, everyLayer},
	{"Rest", largePods, everyLayer},
	{"Rest", largeWidgets, everyLayer},
	{"Rest", secrets, everyLayer},
	{"Rest", manifests, everyLayer},
	{"Together", allOfTable, everyLayer},
	{"HTTPS", dataSet{"widgets", 2000}, []string{freshet, v037}},
	{"Kube", kubePods, []string{freshet, v037}},
	{"KubeClients", dataSet{kubePods.kind, 10000}, []string{freshet, v037}},
	{"KubeShadow", dataSet{kubePods.kind, 5000}, []string{freshet}},
	{"Unlisted", fewPods, []string{freshet}},
	{"Reads", fewPods, []string{freshet}},
	{"Reads", dataSet{"pods", 52000}, []string{freshet}},
	{"Reads", dataSet{"pods", 400000}, []string{freshet}},
	{"Unlisted", millionPods, []string{freshet}},
}

// batches groups the neighbouring jobs that rest. Every other job runs alone.
func batches(jobs []job) (all [][]job) {
	for i, j := range jobs {
		if i == 0 || !j.rests() || !jobs[i-1].rests() {
			all = append(all, nil)
		}
		last := len(all) - 1
		all[last] = append(all[last], j)
	}
	return all
}
