//go:build !peer

package main

// This file measures what the reads of default clients cost a kube-apiserver that has default flags.

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	restclient "k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/integration/rig"
)

func init() { scenarios["KubeClients"] = kubeClients }

const (
	allPods        = "/api/v1/pods"
	metadataFormat = runtime.ContentTypeProtobuf + ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
	kubectlFormat  = runtime.ContentTypeJSON + ";as=Table;g=meta.k8s.io;v=v1"
	// customResources are fewer than the pods, as each takes 100 KB on the stock server.
	customResources = 3000
)

// clients is a kube-apiserver and the floor beside it.
type clients struct {
	*env
	server *rig.Server
	floor  *floor
	wanted *regexp.Regexp
}

// selection is what a read asks for.
type selection struct {
	path, format string
	// objects each have more than least bytes.
	objects, least int
	// plain switches gzip off, which client-go asks for by default.
	plain bool
}

func (c selection) withoutGzip() selection {
	c.plain = true
	return c
}

func kubeClients(e *env) {
	watchdog.Reset(20 * time.Minute)
	awaitLine()
	// The other layer's server runs beside this one, and must not see its writes. Nor may this one see an earlier run's.
	e.prefix += "-" + e.layer
	must(e.client().Delete(context.Background(), e.prefix+"/", clientv3.WithPrefix()))
	e.put(e.client(), 0, e.size)
	server, stop := e.startKube("--authorization-mode", "Node")
	defer stop()
	c := &clients{env: e, server: server, floor: startFloor(), wanted: must(regexp.Compile(*edgePattern))}
	defer c.floor.Kill()

	pods := selection{path: allPods, format: runtime.ContentTypeProtobuf, objects: e.size, least: leastProtobuf}
	inJSON := selection{path: allPods, format: runtime.ContentTypeJSON, objects: e.size, least: leastProtobuf}
	metadata := selection{path: allPods, format: metadataFormat, objects: e.size, least: 500}
	// The server's own informer has had the first watch-list in protobuf.
	c.measureOnce("FirstWatchListJSON", func() { c.watchList(inJSON, io.Discard) })
	c.measureOnce("FirstWatchListMetadata", func() { c.watchList(metadata, io.Discard) })
	c.measureWatchList("WatchList", pods)
	c.measureWatchList("WatchListPlain", pods.withoutGzip())
	c.measureWatchList("WatchListJSON", inJSON)
	c.measureWatchList("WatchListJSONPlain", inJSON.withoutGzip())
	c.measureWatchList("WatchListMetadata", metadata)
	c.measureWrites()
	c.measureOnce("FirstList", func() { c.list(pods) })
	c.measure("List", func() { c.list(pods) })
	c.measure("ListPlain", func() { c.list(pods.withoutGzip()) })
	c.measure("ListJSON", func() { c.list(inJSON) })
	c.measure("Table", c.pagedTable)
	if c.wanted.MatchString("WatchListCustom") || c.wanted.MatchString("ListCustom") {
		c.measureCustomResources()
	}
}

func (c *clients) measureCustomResources() {
	data := &env{etcd: c.etcd, kind: kinds["kubewidgets"], size: customResources, prefix: c.prefix}
	data.put(c.client(), 0, data.size)
	data.installCRD(c.server)
	custom := selection{path: "/apis/example.com/v1/kubewidgets", format: runtime.ContentTypeJSON, objects: data.size, least: data.kind.least}
	// As with the pods, the measured watch-lists are from the third on.
	c.watchList(custom, io.Discard)
	c.measureWatchList("WatchListCustom", custom)
	c.list(custom)
	c.measure("ListCustom", func() { c.list(custom) })
}

func (c *clients) measureOnce(figure string, run func()) {
	if c.wanted.MatchString(figure) {
		passTurn()
		collect(c.server)
		before := processCPU(c.server.Process)
		c.profile(figure, run, false)
		report("Kube"+figure, int64(processCPU(c.server.Process)-before), "cpu-ns/op")
	}
}

// awaitLine waits for the runner's word.
func awaitLine() { must(os.Stdin.Read(make([]byte, 1))) }

// passTurn lets the other layer work. Both must call it equally often.
func passTurn() {
	fmt.Println("turn")
	awaitLine()
}

// measure reports the server's CPU for a read.
func (c *clients) measure(figure string, read func()) { c.measureTurns(figure, 3, 1, read) }

// measureTurns reports the server's CPU for one of a run's operations.
func (c *clients) measureTurns(figure string, turns, ops int, run func()) {
	if !c.wanted.MatchString(figure) {
		return
	}
	passTurn()
	collect(c.server)
	var sum time.Duration
	for range turns {
		passTurn()
		sum += meanCPUOf(c.server.Process, 500*time.Millisecond, run)
	}
	report("Kube"+figure, int64(sum)/int64(turns*ops), "cpu-ns/op")
	if *edgeProfiles != "" {
		c.profile(figure, run, true)
	}
}

// meanCPUOf repeats a run until it has cost a process so much.
func meanCPUOf(p *rig.Process, enough time.Duration, run func()) time.Duration {
	before := processCPU(p)
	for runs := time.Duration(1); ; runs++ {
		run()
		if used := processCPU(p) - before; used >= enough {
			return used / runs
		}
	}
}

// profile runs once, or until the server's profile is taken, if profiles are wanted.
func (c *clients) profile(figure string, run func(), repeat bool) {
	taken, done := context.WithCancel(context.Background())
	go func() {
		defer done()
		if *edgeProfiles != "" {
			profile := must(c.server.Raw().Get().RequestURI("/debug/pprof/profile?seconds=4").DoRaw(context.Background()))
			check(os.WriteFile(filepath.Join(*edgeProfiles, figure+"-"+c.layer+".pprof"), profile, 0o600))
		}
	}()
	run()
	for repeat && taken.Err() == nil {
		run()
	}
	<-taken.Done()
}

func (c *clients) measureWatchList(figure string, of selection) {
	if !c.wanted.MatchString(figure) {
		return
	}
	var sent bytes.Buffer
	c.watchList(of, &sent)
	c.measure(figure, func() { c.watchList(of, io.Discard) })
	report("Kube"+figure+"Bytes", int64(sent.Len()), "B/op")
	report("Kube"+figure+"Floor", int64(c.floor.cost(sent.Bytes())), "cpu-ns/op")
}

// open asks for gzip as client-go's transport does, but decompresses by itself, so that it can copy what was sent.
func open(ctx context.Context, config *restclient.Config, of selection, query string, sent io.Writer) (body io.Reader, closeBody func()) {
	req := must(http.NewRequestWithContext(ctx, http.MethodGet, config.Host+of.path+query, nil))
	req.Header.Set("Accept", of.format)
	req.Header.Set("Accept-Encoding", "gzip")
	if of.plain {
		req.Header.Set("Accept-Encoding", "identity")
	}
	response := must(must(restclient.HTTPClientFor(config)).Do(req)) //nolint:bodyclose // closeBody does.
	expect("the status", response.StatusCode, http.StatusOK)
	expect("the response is compressed", response.Header.Get("Content-Encoding") == "gzip", !of.plain)
	body = io.TeeReader(response.Body, sent)
	if !of.plain {
		body = must(gzip.NewReader(body))
	}
	return body, func() { _ = response.Body.Close() }
}

func (c *clients) watchList(of selection, sent io.Writer) {
	body, closeBody := open(context.Background(), c.server.Config, of, watchListQuery, sent)
	defer closeBody()
	readInitial(frames(body, of.format), of.objects, of.least)
}

func (c *clients) list(of selection) {
	body, closeBody := open(context.Background(), c.server.Config, of, "", io.Discard)
	defer closeBody()
	expect("whole objects were listed", must(io.Copy(io.Discard, body)) > int64(of.objects*of.least), true)
}

// pagedTable sends the requests of "kubectl get pods --all-namespaces".
func (c *clients) pagedTable() {
	rows := 0
	for token := ""; rows == 0 || token != ""; {
		var page struct {
			Metadata metav1.ListMeta
			Rows     []struct{}
		}
		body := fetch(c.server, allPods+"?limit=500&continue="+url.QueryEscape(token), kubectlFormat)
		check(json.NewDecoder(body).Decode(&page))
		check(body.Close())
		expect("a page has rows", len(page.Rows) > 0, true)
		rows += len(page.Rows)
		token = page.Metadata.Continue
	}
	expect("rows", rows, c.size)
}
