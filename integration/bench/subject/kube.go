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
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/framer"

	"github.com/freshet-io/freshet/integration/rig"
)

func init() { scenarios["Kube"] = kube }

var kubeBinary = flag.String("kube-apiserver", "", "`path` of the kube-apiserver for Kube")

// kube measures the memory of a whole kube-apiserver, and a herd of default clients that decode nothing.
func kube(e *env) {
	const herd = 20
	flags := []string{"--authorization-mode", "Node"}
	if e.layer == "freshet" {
		flags = append(flags, "--freshet-packed-informers")
	}
	s, stop := e.startKube(flags...)
	defer stop()
	report("KubeStartRSS", peakRSSOf(fmt.Sprint(s.PID())), "B/op")
	report("KubeStart", int64(processCPU(s.Process)), "cpu-ns/op")

	// The server's own informers have synced in protobuf. This adds JSON.
	e.syncOverHTTPS(s, runtime.ContentTypeJSON)
	time.Sleep(kubeSettles)
	collect(s)
	report("KubeHeap", int64(serverMetric(s, "go_memstats_heap_alloc_bytes")), "B/op")
	report("KubeRSS", int64(serverMetric(s, "process_resident_memory_bytes")), "B/op")

	before := processCPU(s.Process)
	together(times(herd, func(int) func() { return func() { e.syncOverHTTPS(s, runtime.ContentTypeProtobuf) } }), func() {})
	report("KubeHerd", int64(processCPU(s.Process)-before), "cpu-ns/op")
}

// startKube starts a server on the data set.
func (e *env) startKube(flags ...string) (_ *rig.Server, stop func()) {
	dir := must(os.MkdirTemp("", "freshet-kube"))
	s := must(rig.StartKube(*kubeBinary, dir, e.etcd, append(flags, "--etcd-prefix", e.prefix, "--disable-admission-plugins", "NamespaceLifecycle")...))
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

func collect(s *rig.Server) { check(s.CollectGarbage(context.Background())) }

// syncOverHTTPS reads a watch-list of all pods, up to its bookmark.
func (e *env) syncOverHTTPS(s *rig.Server, format string) {
	body := fetch(s, "/api/v1/pods"+watchListQuery, format)
	readInitial(frames(body, format), e.size, leastProtobuf)
	check(body.Close())
}

// frames returns the function that reads a watch's next event, without decoding it.
func frames(body io.Reader, format string) (next func() ([]byte, error)) {
	const largestEvent = 64 << 10
	buffered := bufio.NewReaderSize(body, largestEvent)
	if !strings.HasPrefix(format, runtime.ContentTypeProtobuf) {
		return func() ([]byte, error) { return buffered.ReadSlice('\n') }
	}
	reader := framer.NewLengthDelimitedFrameReader(io.NopCloser(buffered))
	frame := make([]byte, largestEvent)
	return func() ([]byte, error) {
		n, err := reader.Read(frame)
		return frame[:n], err
	}
}

// readInitial reads so many events of more than least bytes, and the bookmark.
func readInitial(next func() ([]byte, error), events, least int) {
	for range events {
		expect("a whole object was sent", len(must(next())) > least, true)
	}
	expect("the bookmark follows", bytes.Contains(must(next()), []byte(metav1.InitialEventsAnnotationKey)), true)
}
