//go:build !peer

package main

import (
	"bufio"
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/framer"

	"github.com/freshet-io/freshet/integration/rig"
)

func init() { scenarios["Kube"] = kube }

var kubeBinary = flag.String("kube-apiserver", "", "`path` of the kube-apiserver for Kube")

// kube measures a whole kube-apiserver over HTTPS. Its clients decode nothing.
func kube(e *env) {
	const herd, patches = 20, 500
	flags := []string{"--authorization-mode", "Node"}
	if e.layer == "freshet" {
		flags = append(flags, "--freshet-packed-informers")
	}
	s, stop := e.startKube(flags...)
	defer stop()
	report("KubeStartRSS", peakRSSOf(fmt.Sprint(s.PID())), "B/op")
	report("KubeStart", int64(serverCPU(s)), "cpu-ns/op")
	measure := func(name string, ops int, run func()) {
		collect(s)
		before := serverCPU(s)
		run()
		report(name, int64(serverCPU(s)-before)/int64(ops), "cpu-ns/op")
	}

	// The server's own informers have synced in protobuf. This adds JSON.
	e.syncOverHTTPS(s, runtime.ContentTypeJSON)
	time.Sleep(kubeSettles)
	collect(s)
	report("KubeHeap", int64(serverMetric(s, "go_memstats_heap_alloc_bytes")), "B/op")
	report("KubeRSS", int64(serverMetric(s, "process_resident_memory_bytes")), "B/op")

	measure("KubeWatchListJSON", 1, func() { e.syncOverHTTPS(s, runtime.ContentTypeJSON) })
	measure("KubeWatchList", 1, func() { e.syncOverHTTPS(s, runtime.ContentTypeProtobuf) })
	clients := times(herd, func(int) func() { return func() { e.syncOverHTTPS(s, runtime.ContentTypeProtobuf) } })
	measure("KubeHerd", 1, func() { together(clients, func() {}) })
	list := func() {
		body := fetch(s, "/api/v1/pods", runtime.ContentTypeProtobuf)
		expect("whole pods were listed", must(io.Copy(io.Discard, body)) > int64(e.size*leastProtobuf), true)
		check(body.Close())
	}
	measure("KubeFirstList", 1, list)
	measure("KubeList", 1, list)
	client := s.Raw()
	makeNamespaces(s, patches)
	measure("KubePatch", patches, func() {
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"stamp":"%d"}}}`, time.Now().UnixNano())
		for i := range patches {
			check(client.Patch(types.MergePatchType).AbsPath("/api/v1/namespaces", namespace(i), "pods", e.kind.nameOf(i)).Body(patch).Do(context.Background()).Error())
		}
	})
}

// startKube starts a server on the data set, with compression off.
func (e *env) startKube(flags ...string) (_ *rig.Server, stop func()) {
	dir := must(os.MkdirTemp("", "freshet-kube"))
	s := must(rig.StartKube(*kubeBinary, dir, e.etcd, append(flags, "--etcd-prefix", e.prefix, "--disable-admission-plugins", "NamespaceLifecycle")...))
	s.Config.DisableCompression = true
	return s, func() {
		s.Kill()
		check(os.RemoveAll(dir))
	}
}

// makeNamespaces makes those of the first pods, as admission looks them up. An earlier run may have made them.
func makeNamespaces(s *rig.Server, pods int) {
	for i := 0; i < pods; i += perNamespace {
		body := fmt.Appendf(nil, `{"apiVersion":"v1","kind":"Namespace","metadata":{"name":%q}}`, namespace(i))
		err := s.Raw().Post().AbsPath("/api/v1/namespaces").Body(body).Do(context.Background()).Error()
		expect(fmt.Sprint("a namespace is there: ", err), err == nil || apierrors.IsAlreadyExists(err), true)
	}
}

const (
	// kubeSettles lets what is kept for seconds expire, and Go hand some memory back.
	kubeSettles = 20 * time.Second
	// leastProtobuf is a size that every large pod exceeds.
	leastProtobuf = 8000
)

func (k *kind) nameOf(i int) string { return k.object(i, 0).(metav1.Object).GetName() }

func fetch(s *rig.Server, uri, format string) io.ReadCloser {
	return must(s.Raw().Get().RequestURI(uri).SetHeader("Accept", format).Stream(context.Background()))
}

// collect has the server collect its garbage, twice for the sake of its pools.
func collect(s *rig.Server) {
	for range 2 {
		must(s.Raw().Get().RequestURI("/debug/pprof/heap?gc=1").DoRaw(context.Background()))
	}
}

// syncOverHTTPS reads a watch-list of all pods, up to its bookmark.
func (e *env) syncOverHTTPS(s *rig.Server, format string) {
	body := fetch(s, "/api/v1/pods?watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan", format)
	defer func() { check(body.Close()) }()
	buffered := bufio.NewReaderSize(body, 1<<20)
	next := func() []byte { return must(buffered.ReadSlice('\n')) }
	if format == runtime.ContentTypeProtobuf {
		frames := framer.NewLengthDelimitedFrameReader(io.NopCloser(buffered))
		frame := make([]byte, 1<<20)
		next = func() []byte { return frame[:must(frames.Read(frame))] }
	}
	for range e.size {
		expect("a whole pod was sent", len(next()) > leastProtobuf, true)
	}
	expect("the bookmark follows", bytes.Contains(next(), []byte(metav1.InitialEventsAnnotationKey)), true)
}
