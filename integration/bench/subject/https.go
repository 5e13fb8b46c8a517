//go:build !peer

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/command/server"
)

func init() { scenarios["HTTPS"], scenarios["Serve"] = https, serve }

// serve is the CRD server of "freshet serve", on either storage layer.
func serve(e *env) {
	opts := server.Options{DataDir: os.Getenv("DATA_DIR"), Listen: "127.0.0.1:0", EtcdPrefix: e.prefix, Out: os.Stdout}
	opts.Etcd.ServerList = []string{e.etcd}
	opts.Storage = func(getter generic.RESTOptionsGetter) generic.RESTOptionsGetter {
		if e.layer == "freshet" {
			return freshet.Wrap(getter)
		}
		return getter
	}
	// It must not outlive a scenario that fails.
	ctx, stop := context.WithCancel(context.Background())
	go func() {
		_, _ = os.Stdin.Read(make([]byte, 1))
		stop()
	}()
	check(server.Run(ctx, opts))
}

func (e *env) startServer(dir string) *rig.Server {
	cmd := exec.Command(must(os.Executable()), "-etcd", e.etcd, "-storage", e.layer, "-size", fmt.Sprint(e.size), "Serve")
	cmd.Env = append(os.Environ(), "DATA_DIR="+dir)
	must(cmd.StdinPipe())
	s := must(rig.Connect(must(rig.Spawn(cmd)), dir))

	crd := must(rig.WidgetCRD())
	version := crd.Object["spec"].(map[string]any)["versions"].([]any)[0].(map[string]any)
	delete(version, "selectableFields")
	check(unstructured.SetNestedMap(version, map[string]any{"type": "object", "x-kubernetes-preserve-unknown-fields": true}, "schema", "openAPIV3Schema"))
	check(unstructured.SetNestedSlice(crd.Object, []any{version}, "spec", "versions"))
	must(s.Client.Resource(rig.CRDs).Apply(context.Background(), crd.GetName(), crd, metav1.ApplyOptions{FieldManager: "bench"}))
	check(s.Await(func() bool {
		list, err := s.Client.Resource(rig.Widgets).List(context.Background(), metav1.ListOptions{ResourceVersion: "0"})
		return err == nil && len(list.Items) == e.size
	}))
	time.Sleep(2 * time.Second)
	return s
}

func serverCPU(s *rig.Server) time.Duration {
	return time.Duration(serverMetric(s, "process_cpu_seconds_total") * float64(time.Second))
}

func serverMetric(s *rig.Server, name string) float64 {
	metrics := must(s.Raw().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(context.Background()))
	for line := range strings.Lines(string(metrics)) {
		if value, ok := strings.CutPrefix(line, name+" "); ok {
			return must(strconv.ParseFloat(strings.TrimSpace(value), 64))
		}
	}
	check(errors.New("the server does not report " + name))
	return 0
}

// https times informers, which share the machine with the server.
func https(e *env) {
	const informers, updates = 20, 500
	ctx := context.Background()
	dir := must(os.MkdirTemp("", "freshet-https"))
	defer func() { check(os.RemoveAll(dir)) }()
	s := e.startServer(dir)
	defer s.Kill()
	measure := func(name string, run func()) {
		before := serverCPU(s)
		median(name, 1, nil, func(int) { run() })
		report(name+"Server", int64(serverCPU(s)-before), "cpu-ns/op")
	}

	var updated sync.WaitGroup
	measure("InformerSync", func() {
		together(times(informers, func(int) func() {
			return func() {
				informer := dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(s.Config), rig.Widgets, "", 0, nil, nil).Informer()
				must(informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) { updated.Done() }}))
				go informer.RunWithContext(ctx)
				for !informer.HasSynced() {
					time.Sleep(5 * time.Millisecond)
				}
				expect("objects in an informer", len(informer.GetStore().ListKeys()), e.size)
			}
		}), func() {})
	})
	updated.Add(informers * updates)
	measure("InformerUpdates", func() {
		patch := fmt.Appendf(nil, `{"spec":{"stamp":"%d"}}`, time.Now().UnixNano())
		for i := range updates {
			must(s.Client.Resource(rig.Widgets).Namespace(namespace(i)).Patch(ctx, name(i), types.MergePatchType, patch, metav1.PatchOptions{}))
		}
		updated.Wait()
	})
}
