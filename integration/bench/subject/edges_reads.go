//go:build !peer

package main

// This file has the clients of the edges. They check sizes and counts, and decode nothing.

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

type format struct{ name, accept string }

var (
	jsonFormat     = format{"JSON", runtime.ContentTypeJSON}
	protobufFormat = format{"Protobuf", runtime.ContentTypeProtobuf}
	tableFormat    = format{"Table", "application/json;as=Table;g=meta.k8s.io;v=v1"}
)

const (
	watchListQuery = "?watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan"
	// leastObject is a size that every object's encoding exceeds.
	leastObject = 50
)

// formatFor falls back to JSON for a custom resource, as clients do.
func (c collection) formatFor(f format) format {
	if f == protobufFormat && !c.IsTyped() {
		return jsonFormat
	}
	return f
}

// edgeClient has a connection of its own.
type edgeClient struct {
	*http.Client
	url string
}

func (d *edge) newClient() edgeClient {
	transport := &http.Transport{TLSClientConfig: d.trust(), ForceAttemptHTTP2: true, DisableCompression: true}
	return edgeClient{&http.Client{Transport: transport}, d.address.URL}
}

func (c edgeClient) open(uri string, f format) io.ReadCloser {
	req := must(http.NewRequest(http.MethodGet, c.url+uri, nil))
	req.Header.Set("Accept", f.accept)
	resp, err := c.Do(req)
	check(err)
	expect("the status of "+uri, resp.StatusCode, http.StatusOK)
	return resp.Body
}

// events returns what reads the next event of a watch. Each lasts until the next call.
func events(body io.Reader, f format) (next func() []byte) {
	in := bufio.NewReader(body)
	var event bytes.Buffer
	return func() []byte {
		event.Reset()
		if f == protobufFormat {
			var length uint32
			check(binary.Read(in, binary.BigEndian, &length))
			must(io.CopyN(&event, in, int64(length)))
			return event.Bytes()
		}
		return must(in.ReadBytes('\n'))
	}
}

func isEvent(event []byte, kind string) bool { return bytes.Contains(event[:24], []byte(kind)) }

func (d *edge) watchListAll(f format) {
	client := d.newClient()
	defer client.CloseIdleConnections()
	for _, c := range d.data {
		body := client.open(c.Path()+watchListQuery, c.formatFor(f))
		next := events(body, c.formatFor(f))
		for range c.objects {
			expect("an initial event of "+c.Path(), isEvent(next(), "ADDED"), true)
		}
		expect("the bookmark follows", isEvent(next(), "BOOKMARK"), true)
		check(body.Close())
	}
}

func (d *edge) listAll(f format) {
	client := d.newClient()
	defer client.CloseIdleConnections()
	for _, c := range d.data {
		size := drain(client.open(c.Path(), c.formatFor(f)))
		expect("whole objects of "+c.Path(), size > int64(leastObject*len(c.objects)), true)
	}
}

// selectNone lists by a selector that no index serves, and no object matches.
func (d *edge) selectNone() {
	client := d.newClient()
	defer client.CloseIdleConnections()
	for i := range 200 {
		body := client.open(d.data[i%len(d.data)].Path()+"?labelSelector=unheard-of", jsonFormat)
		expect("the list is empty", drain(body) < 200, true)
	}
}

// getSome gets 1,000 objects, evenly spread over the data.
func (d *edge) getSome(f format, query string) {
	const gets = 1000
	type target struct {
		uri string
		format
	}
	var all []target
	for _, c := range d.data {
		for _, obj := range c.objects {
			named := obj.(metav1.Object)
			all = append(all, target{fmt.Sprintf("%s/%s/%s%s", c.Path(), named.GetNamespace(), named.GetName(), query), c.formatFor(f)})
		}
	}
	client := d.newClient()
	defer client.CloseIdleConnections()
	for i := range gets {
		one := all[i*len(all)/gets]
		expect("a whole object", drain(client.open(one.uri, one.format)) > leastObject, true)
	}
}

// measureWatchers writes straight to etcd, each time once all watchers have the write before.
func (d *edge) measureWatchers(f format) {
	const watchers, mostWrites, bytesPerWatcher = 200, 100, 4 << 20
	c := d.data[0]
	writes := min(mostWrites, bytesPerWatcher/len(must(runtime.Encode(c.Codec(), c.objects[0]))))
	from := must(d.client.Get(context.Background(), "revision")).Header.Revision
	var delivered, reading sync.WaitGroup
	for range watchers {
		client := d.newClient()
		body := client.open(fmt.Sprintf("%s?watch=true&resourceVersion=%d", c.Path(), from), f)
		defer func() { check(body.Close()) }()
		reading.Go(func() {
			next := events(body, f)
			for range writes {
				expect("an update", isEvent(next(), "MODIFIED"), true)
				delivered.Done()
			}
		})
	}
	d.measure("Watchers"+f.name, func() {
		for i := range writes {
			delivered.Add(watchers)
			d.put(c, c.objects[i%len(c.objects)])
			delivered.Wait()
		}
	})
	reading.Wait()
}
