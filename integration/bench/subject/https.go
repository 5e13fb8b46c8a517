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
	opts.FilterResponses = e.layer == "freshet"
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

	e.installCRD(s)
	return s
}

// installCRD waits until the server has the data set in its cache.
func (e *env) installCRD(s *rig.Server) {
	kind := e.kind.object(0, e.size).GetObjectKind().GroupVersionKind()
	crd := &unstructured.Unstructured{}
	check(crd.UnmarshalJSON(fmt.Appendf(nil, `{
		"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "%[1]s.%[2]s"},
		"spec": {"group": %[2]q, "scope": "Namespaced", "names": {"plural": %[1]q, "kind": %[3]q}, "versions": [{"name": "v1", "served": true, "storage": true,
			"schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`, e.kind.name, kind.Group, kind.Kind)))
	must(s.Client.Resource(rig.CRDs).Apply(context.Background(), crd.GetName(), crd, metav1.ApplyOptions{FieldManager: "bench"}))
	// Only the cache answers a list with a selector, and this one matches nothing.
	none := metav1.ListOptions{ResourceVersion: "0", LabelSelector: "no-such-label"}
	check(s.Await(func() bool {
		_, err := s.Client.Resource(kind.GroupVersion().WithResource(e.kind.name)).List(context.Background(), none)
		return err == nil
	}))
	time.Sleep(2 * time.Second)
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
		before := processCPU(s.Process)
		median(name, 1, nil, func(int) { run() })
		report(name+"Server", int64(processCPU(s.Process)-before), "cpu-ns/op")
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
