//go:build !peer

package main

// This file drives the edges: each read of a data set, under each setting, through the HTTP handlers.

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func init() {
	for name := range edgeData {
		scenarios["Edges/"+name] = func(e *env) { edges(e, name) }
	}
}

var (
	edgeProfiles = flag.String("edgeprofiles", "", "`directory` for the profiles of each edge")
	edgePattern  = flag.String("edges", "", "`pattern` of the groups of reads to run")
)

const (
	// smallBound is less than any data set takes decoded.
	smallBound = 8 << 20
	// edgeRest is longer than anything is held for watchers that run together.
	edgeRest = 7 * time.Second
	// afterList is when the heap is read again after one whole list.
	afterList = 5 * time.Second
)

// edge is a data set under a setting, and the server that now serves it.
type edge struct {
	*env
	client *clientv3.Client
	data   []collection
	name   string
	cores  int
	bound  int64
	// mode, unless empty, is chosen with the flags.
	mode string

	address address
	orders  *json.Encoder
	answers *json.Decoder
}

func edges(e *env, data string) {
	watchdog.Reset(30 * time.Minute)
	d := edge{env: e, client: e.client(), data: edgeData[data]()}
	stored := 0
	for _, c := range d.data {
		for _, obj := range c.objects {
			stored += d.put(c, obj)
		}
	}
	report("Edges/"+data+"/Stored", int64(stored), "B/op")
	settings := map[string]int64{"default": 0}
	if e.layer == "freshet" {
		settings["bound"] = smallBound
	}
	for setting, bound := range settings {
		for cores := 1; cores <= 2; cores++ {
			d.name, d.cores, d.bound = fmt.Sprintf("Edges/%s/%s/cores=%d", data, setting, cores), cores, bound
			d.readAll()
		}
	}
}

func (d *edge) put(c collection, obj runtime.Object) (bytes int) {
	named := obj.(metav1.Object)
	data := must(runtime.Encode(c.Codec(), obj))
	must(d.client.Put(context.Background(), path.Join(d.prefix, c.Path(), named.GetNamespace(), named.GetName()), string(data)))
	return len(data)
}

// readAll starts a new server for each read that must find nothing decoded.
func (d *edge) readAll() {
	formats := []format{jsonFormat}
	if d.data[0].IsTyped() {
		formats = append(formats, protobufFormat)
	}
	densest := formats[len(formats)-1]
	for _, f := range formats {
		d.withServer("Lists"+f.name, func() {
			heapAfter := func(name string, pause time.Duration) {
				if f == jsonFormat && d.cores == 2 {
					time.Sleep(pause)
					report(d.name+"/"+name+"/Heap", d.usage().Heap, "B/op")
				}
			}
			d.measure("WatchList"+f.name, func() { d.watchListAll(f) })
			heapAfter("Rest", edgeRest)
			d.measure("SecondWatchList"+f.name, func() { d.watchListAll(f) })
			heapAfter("RestWithEncodings", edgeRest)
			d.measure("ColdList"+f.name, func() { d.listAll(f) })
			heapAfter("AfterList", afterList)
			// The second list unpacks too, and keeps its objects.
			d.measure("SecondList"+f.name, func() { d.listAll(f) })
			d.measure("RepeatedList"+f.name, func() {
				for range 3 {
					d.listAll(f)
				}
			})
		})
	}
	d.withServer("Gets", func() {
		d.measure("Get", func() { d.getSome(densest, "") })
		d.measure("CachedGet", func() { d.getSome(densest, "?resourceVersion=0") })
		d.measure("Selector", d.selectNone)
	})
	d.withServer("TwentyLists", func() {
		d.measure("TwentyLists", func() {
			together(times(20, func(int) func() { return func() { d.listAll(densest) } }), func() {})
		})
	})
	for _, f := range append(formats, tableFormat) {
		d.withServer("Watchers"+f.name, func() { d.measureWatchers(f) })
	}
}

// withServer runs a group of reads, if that is wanted.
func (d *edge) withServer(group string, run func()) {
	if !must(regexp.MatchString(*edgePattern, d.name+"/"+group)) {
		return
	}
	cmd := exec.Command(must(os.Executable()), "-etcd", d.etcd, "-storage", d.layer, "-size", fmt.Sprint(d.size), "-memory", fmt.Sprint(d.bound), "-mode", d.mode, "EdgeServer")
	cmd.Env = append(os.Environ(), fmt.Sprint("GOMAXPROCS=", d.cores))
	cmd.Stderr = os.Stderr
	in := must(cmd.StdinPipe())
	d.orders, d.answers = json.NewEncoder(in), json.NewDecoder(must(cmd.StdoutPipe()))
	check(cmd.Start())
	var kinds []schema.GroupVersionKind
	for _, c := range d.data {
		kinds = append(kinds, c.Kind)
	}
	check(d.orders.Encode(kinds))
	check(d.answers.Decode(&d.address))
	d.awaitWatchLists()
	run()
	check(in.Close())
	check(cmd.Wait())
}

// awaitWatchLists waits until the server knows what its etcd can do.
func (d *edge) awaitWatchLists() {
	client := d.newClient()
	defer client.CloseIdleConnections()
	for {
		body := client.open(d.data[0].Path()+watchListQuery+"&fieldSelector=metadata.name%3Dnone", jsonFormat)
		var event struct{ Type string }
		check(json.NewDecoder(body).Decode(&event))
		check(body.Close())
		if event.Type == "BOOKMARK" {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// measure reports what a read costs the server.
func (d *edge) measure(read string, run func()) {
	var start order
	if *edgeProfiles != "" {
		start.Profile = filepath.Join(*edgeProfiles, fmt.Sprintf("%s-%d-%d-%s-%s", d.data[0].Kind.Kind, d.bound, d.cores, read, d.layer))
	}
	var before, after usage
	check(d.orders.Encode(start))
	check(d.answers.Decode(&before))
	run()
	check(d.orders.Encode(order{}))
	check(d.answers.Decode(&after))
	report(d.name+"/"+read+"/CPU", int64(after.CPU), "cpu-ns/op")
	report(d.name+"/"+read+"/Heap", after.Heap, "B/op")
}

// usage returns what the server holds now.
func (d *edge) usage() (now usage) {
	check(d.orders.Encode(order{}))
	check(d.answers.Decode(&now))
	check(d.orders.Encode(order{}))
	check(d.answers.Decode(&usage{}))
	return now
}

func (d *edge) trust() *tls.Config {
	roots := x509.NewCertPool()
	expect("the server has a certificate", roots.AppendCertsFromPEM(d.address.Certificate), true)
	return &tls.Config{RootCAs: roots}
}

func drain(body io.ReadCloser) int64 {
	defer func() { check(body.Close()) }()
	return must(io.Copy(io.Discard, body))
}
