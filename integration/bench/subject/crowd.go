package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/storage"
)

// crowd makes consistent reads of a quiet etcd, first alone and then from many clients at once.
func crowd(e *env) {
	e.settle()
	get := func(run int) {
		i := e.pick(run)
		out := e.kind.blank()
		check(e.store.Get(context.Background(), e.key(i), storage.GetOptions{}, out))
		expect("the name of the object", out.(metav1.Object).GetName(), name(i))
	}
	median("LoneGet", smallReads, nil, get)
	e.readInCrowd("CrowdGet", 200, get)
	e.readInCrowd("CrowdList", 100, func(run int) { e.expectList(query{namespace: namespace(e.pick(run))}, perNamespace) })
}

// readInCrowd reports the CPU time and the calls to etcd for each read.
func (e *env) readInCrowd(figure string, perClient int, read func(run int)) {
	const count = 64
	clients := times(count, func(client int) func() {
		return func() {
			for i := range perClient {
				read(client*perClient + i)
			}
		}
	})
	before := e.etcdCalls()
	cpu(figure, count*perClient, func() { together(clients, func() {}) })
	fmt.Println(figure+"Calls", (e.etcdCalls()-before)/float64(count*perClient), "calls/op")
}

// etcdCalls returns the number of gRPC messages that etcd has received. So a
// request for progress on a watch counts as a call too.
func (e *env) etcdCalls() (sum float64) {
	resp, err := http.Get(e.etcd + "/metrics")
	check(err)
	defer func() { check(resp.Body.Close()) }()
	for line := range strings.Lines(string(must(io.ReadAll(resp.Body)))) {
		if strings.HasPrefix(line, "grpc_server_msg_received_total{") {
			_, value, _ := strings.Cut(line, "} ")
			sum += must(strconv.ParseFloat(strings.TrimSpace(value), 64))
		}
	}
	expect("etcd counts its calls", sum > 0, true)
	return sum
}
