//go:build !peer

package main

// This file measures the least that a response can cost: its bytes, sent from memory over HTTP/2 and TLS.

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"

	restclient "k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/freshet-io/freshet/integration/rig"
)

func init() { scenarios["Floor"] = serveFloor }

// serveFloor answers each GET with the body of the last PUT. It prints its certificate and its URL, and ends with its standard input.
func serveFloor(*env) {
	watchdog.Stop()
	var held atomic.Pointer[[]byte]
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method == http.MethodPut {
			held.Store(new(must(io.ReadAll(req.Body))))
			return
		}
		must(w.Write(*held.Load()))
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	fmt.Printf("%s%s\n", must(cert.EncodeCertificates(server.Certificate())), server.URL)
	_, _ = os.Stdin.Read(make([]byte, 1))
}

type floor struct {
	*rig.Process
	url    string
	client *http.Client
}

func startFloor() *floor {
	cmd := exec.Command(must(os.Executable()), "Floor")
	must(cmd.StdinPipe())
	p := must(rig.Spawn(cmd))
	check(p.Await(func() bool { return strings.Contains(p.Stdout.String(), "https://") }))
	authority, address, _ := strings.Cut(p.Stdout.String(), "https://")
	config := &restclient.Config{Host: "https://" + strings.TrimSpace(address), TLSClientConfig: restclient.TLSClientConfig{CAData: []byte(authority)}}
	return &floor{Process: p, url: config.Host, client: must(restclient.HTTPClientFor(config))}
}

func (f *floor) cost(body []byte) time.Duration {
	f.send(http.MethodPut, body)
	return meanCPUOf(f.Process, 300*time.Millisecond, func() { expect("bytes from the floor", f.send(http.MethodGet, nil), int64(len(body))) })
}

func (f *floor) send(method string, body []byte) (received int64) {
	response := must(f.client.Do(must(http.NewRequest(method, f.url, bytes.NewReader(body))))) //nolint:bodyclose // The next line does.
	defer func() { check(response.Body.Close()) }()
	expect("the version of HTTP", response.ProtoMajor, 2)
	return must(io.Copy(io.Discard, response.Body))
}
