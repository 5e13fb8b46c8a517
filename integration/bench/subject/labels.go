//go:build !peer

package main

// This file measures lists by label, in controller-runtime's cache and in controllercache. The pods come from memory.

import (
	"context"
	"fmt"
	goruntime "runtime"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	restclient "k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/freshet-io/freshet/controllercache"
	"github.com/freshet-io/freshet/informer"
)

const podsPerOwner = 10

type podMaker func(i, count int) runtime.Object

func init() {
	for data, newPod := range map[string]podMaker{"pods": pod, "largepods": largePod} {
		for _, count := range []int{10_000, 100_000} {
			name := fmt.Sprintf("Labels/%s=%d", data, count)
			scenarios[name] = func(e *env) { listsByLabel(e, name, ownedPods(newPod, count)) }
		}
	}
}

// ownedPods is a watch-list of pods in one namespace. Each is decoded from protobuf, as a client's would be.
func ownedPods(newPod podMaker, count int) toolscache.ListerWatcher {
	return &toolscache.ListWatch{WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) {
		events := watch.NewFake()
		go func() {
			for i := range count {
				pod, owner := newPod(i, count).(*corev1.Pod), fmt.Sprint("owner-", i/podsPerOwner)
				pod.Namespace, pod.ResourceVersion = "one", "1"
				pod.Labels["owner"], pod.Labels["instance"] = owner, owner
				if i < podsPerOwner {
					pod.Labels["canary"] = "true"
				}
				decoded := &corev1.Pod{}
				check(decoded.Unmarshal(must(pod.Marshal())))
				events.Add(decoded)
			}
			end := metav1.ObjectMeta{ResourceVersion: "1", Annotations: map[string]string{metav1.InitialEventsAnnotationKey: "true"}}
			events.Action(watch.Bookmark, &corev1.Pod{ObjectMeta: end})
		}()
		return events, nil
	}}
}

func listsByLabel(e *env, scenario string, pods toolscache.ListerWatcher) {
	log.SetLogger(klog.Background())
	newCache, newInformer := cache.New, toolscache.NewSharedIndexInformer
	if e.layer == "freshet" {
		newCache, newInformer = controllercache.New, informer.New
	}
	mapper := meta.NewDefaultRESTMapper(nil)
	mapper.Add(coreKind("Pod"), meta.RESTScopeNamespace)
	c := must(newCache(&restclient.Config{Host: "127.0.0.1:0"}, cache.Options{
		Mapper: mapper,
		NewInformer: func(_ toolscache.ListerWatcher, example runtime.Object, resync time.Duration, indexers toolscache.Indexers) toolscache.SharedIndexInformer {
			return newInformer(pods, example, resync, indexers)
		},
	}))
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	empty, _ := memory()
	go func() { check(c.Start(ctx)) }()
	c.WaitForCacheSync(ctx)
	must(c.GetInformer(ctx, &corev1.Pod{}))

	list := func(selector client.ListOption) {
		var found corev1.PodList
		check(c.List(ctx, &found, client.InNamespace("one"), selector))
		expect("listed pods", len(found.Items), podsPerOwner)
	}
	prefix := scenario + "/"
	cpu(prefix+"FirstList", 1, func() { list(client.MatchingLabels{"owner": "owner-0"}) })
	list(client.MatchingLabels{"instance": "owner-0"})
	live, _ := memory()
	report(prefix+"Heap", live-empty, "B/op")

	// A scan of 100,000 pods is slow, so time ends the run too.
	each := func(name string, selector func(i int) client.ListOption) {
		const mostLists, mostCPU = 900, 3 * time.Second
		goruntime.GC()
		before, lists := cpuUsed(), 0
		for ; lists < mostLists && cpuUsed()-before < mostCPU; lists++ {
			list(selector(lists))
		}
		report(prefix+name, int64(cpuUsed()-before)/int64(lists), "cpu-ns/op")
	}
	// Each of these lists has an owner of its own, so that it must unpack its pods.
	each("List", func(i int) client.ListOption { return client.MatchingLabels{"owner": fmt.Sprint("owner-", i+1)} })
	each("RepeatedList", func(int) client.ListOption { return client.MatchingLabels{"owner": "owner-0"} })
	each("Scan", func(int) client.ListOption { return client.HasLabels{"canary"} })
}
