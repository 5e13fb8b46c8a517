package main

// clientFigures are those of the job KubeClients.
func clientFigures() (all []figure) {
	add := func(name, title string) { all = append(all, figure{"Kube" + name + "/kubepods=10000", title}) }
	for _, watchList := range []figure{
		{"WatchList", "A watch-list of pods"},
		{"WatchListPlain", "A watch-list of pods, without gzip"},
		{"WatchListJSON", "A watch-list in JSON"},
		{"WatchListJSONPlain", "A watch-list in JSON, without gzip"},
		{"WatchListMetadata", "A watch-list of metadata"},
		{"WatchListCustom", "A watch-list of custom resources"},
	} {
		add(watchList.name, watchList.title)
		add(watchList.name+"Floor", "… its floor")
		add(watchList.name+"Bytes", "… its bytes")
	}
	add("FirstWatchListJSON", "The first watch-list in JSON")
	add("FirstWatchListMetadata", "The first watch-list of metadata")
	add("FirstList", "The first whole list")
	add("List", "A repeated one")
	add("ListPlain", "A repeated one, without gzip")
	add("ListJSON", "A repeated one in JSON")
	add("ListCustom", "A repeated one of custom resources")
	add("Table", "kubectl's paged Table")
	add("Patch", "A patch of a pod's status")
	add("PatchNodes", "A patch, beside 500 watchers of a node each")
	add("PatchInformers", "A patch that 100 informers see")
	add("Latency1Median", "From a patch to its event, 1 watcher: median")
	add("Latency1P99", "… 99th percentile")
	add("Latency100Median", "From a patch to its event, 100 watchers: median")
	add("Latency100P99", "… 99th percentile")
	add("EventBytes", "The bytes of such an event")
	return all
}
