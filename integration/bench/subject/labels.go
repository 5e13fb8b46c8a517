//go:build !peer

package main

// This file measures lists by label, in controller-runtime's cache and in controllercache. The pods come from memory.

import (
	"context"
	"fmt"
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

func init() {
	for _, pods := range []int{10_000, 100_000} {
		scenarios[fmt.Sprint("Informer/labels=", pods)] = func(e *env) { listsByLabel(e, pods) }
	}
}

// ownedPods is a watch-list of large pods in one namespace. Each is decoded from protobuf, as a client's would be.
func ownedPods(count int) toolscache.ListerWatcher {
	return &toolscache.ListWatch{WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) {
		events := watch.NewFake()
		go func() {
			for i := range count {
				pod, owner := largePod(i, count).(*corev1.Pod), fmt.Sprint("owner-", i/podsPerOwner)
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

func listsByLabel(e *env, pods int) {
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
			return newInformer(ownedPods(pods), example, resync, indexers)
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
	prefix := fmt.Sprint("Informer/labels=", pods, "/")
	cpu(prefix+"FirstList", 1, func() { list(client.MatchingLabels{"owner": "owner-0"}) })
	list(client.MatchingLabels{"instance": "owner-0"})
	live, _ := memory()
	report(prefix+"Heap", live-empty, "B/op")

	// Each list has an owner of its own, so that it must unpack its pods.
	const lists = 500
	each := func(name string, selector func(i int) client.ListOption) {
		cpu(prefix+name, lists, func() {
			for i := range lists {
				list(selector(i))
			}
		})
	}
	each("List", func(i int) client.ListOption { return client.MatchingLabels{"owner": fmt.Sprint("owner-", i+1)} })
	each("RepeatedList", func(int) client.ListOption { return client.MatchingLabels{"owner": "owner-0"} })
	each("Scan", func(int) client.ListOption { return client.HasLabels{"canary"} })
}
