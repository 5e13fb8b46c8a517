//go:build kube

package kube

// This file compares the response filter with the stock server's handler.

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/websocket"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

const (
	bulkObjects = 60
	bulk        = "/api/v1/namespaces/bulk/configmaps"
	watchList   = "?watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan"
)

func (p *pair) compareDelivery(t *testing.T) {
	p.stock.RunKubectl(t, "create", "namespace", "bulk")
	maps := clientset.NewForConfigOrDie(p.stock.Config).CoreV1().ConfigMaps("bulk")
	for i := range bulkObjects {
		data := map[string]string{"text": strings.Repeat(rand.Text(), 400)}
		_, err := maps.Create(t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("bulk-", i)}, Data: data}, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	t.Run("bytes", p.compareBytes)
	t.Run("size metric", p.checkSizeMetric)
	t.Run("WebSocket", p.compareWebSocket)
	t.Run("clients", p.checkClients)
	t.Run("idle watchers", p.compareIdleWatchers)
}

// way is how a client asks.
type way struct {
	format             format
	protocol, encoding string
}

func (w way) open(t *testing.T, s *rig.Server, uri string) *http.Response {
	config := rest.CopyConfig(s.Config)
	config.NextProtos = []string{w.protocol}
	client, err := rest.HTTPClientFor(config)
	require.NoError(t, err)
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, config.Host+uri, nil)
	require.NoError(t, err)
	req.Header.Set("Accept", w.format.accept)
	req.Header.Set("Accept-Encoding", w.encoding)
	response, err := client.Do(req)
	require.NoError(t, err)
	require.Equal(t, http.StatusOK, response.StatusCode)
	require.Equal(t, w.protocol == "h2", response.ProtoMajor == 2)
	return response
}

// delivered is a whole response.
type delivered struct {
	header        [3]string
	plain         []byte
	sent, members int
}

func readAll(t *testing.T, response *http.Response) (d delivered) {
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	d.header = [3]string{response.Header.Get("Content-Encoding"), response.Header.Get("Content-Type"), response.Header.Get("Vary")}
	d.sent = len(body)
	if d.header[0] != "gzip" {
		d.plain = body
		return d
	}
	for rest := bytes.NewReader(body); rest.Len() > 0; d.members++ {
		member, err := gzip.NewReader(rest)
		require.NoError(t, err)
		member.Multistream(false)
		part, err := io.ReadAll(member)
		require.NoError(t, err)
		d.plain = append(d.plain, part...)
	}
	return d
}

// changes returns a watch's events without its bookmarks, whose revisions depend on the moment.
func (d delivered) changes(t *testing.T, f format) (all []string) {
	reader := frameReader(io.NopCloser(bytes.NewReader(d.plain)), f)
	frame := make([]byte, largestFrame)
	for {
		n, err := reader.Read(frame)
		if errors.Is(err, io.EOF) {
			return all
		}
		require.NoError(t, err)
		if !bytes.Contains(frame[:n], []byte(watch.Bookmark)) {
			all = append(all, ageless(string(frame[:n])))
		}
	}
}

func (p *pair) compareBytes(t *testing.T) {
	type watches struct{ ours, stock *http.Response }
	open := map[way]watches{}
	exact := fmt.Sprintf("%s?resourceVersionMatch=Exact&resourceVersion=%d", bulk, fixture.Touch(t, p.etcd))
	for _, f := range formats {
		for _, protocol := range []string{"h2", "http/1.1"} {
			for _, encoding := range []string{"gzip", "identity"} {
				w := way{f, protocol, encoding}
				ours, stock := readAll(t, w.open(t, p.ours, exact)), readAll(t, w.open(t, p.stock, exact)) //nolint:bodyclose // readAll does.
				require.Equal(t, stock.header, ours.header, w)
				require.Equal(t, stock.members, ours.members, w)
				require.Equal(t, encoding == "gzip" && f != table, ours.members == 1, w)
				require.Equal(t, ageless(string(stock.plain)), ageless(string(ours.plain)), w)
				uri := bulk + watchList + "&timeoutSeconds=8"
				open[w] = watches{w.open(t, p.ours, uri), w.open(t, p.stock, uri)} //nolint:bodyclose // readAll does.
			}
		}
	}
	p.stock.RunKubectl(t, "label", "--namespace", "bulk", "configmap", "bulk-0", "bulk-1", "seen=yes")
	for w, both := range open {
		ours, stock := readAll(t, both.ours), readAll(t, both.stock)
		require.Equal(t, stock.header, ours.header, w)
		require.Len(t, ours.changes(t, w.format), bulkObjects+2, w)
		require.Equal(t, stock.changes(t, w.format), ours.changes(t, w.format), w)
		if w.encoding == "gzip" {
			require.Equal(t, 1, ours.members, w)
			require.Greater(t, stock.members, 1, w)
		}
	}
}

func metric(t *testing.T, s *rig.Server, pattern string) float64 {
	found := regexp.MustCompile(`(?m)^` + pattern + ` (\S+)$`).FindStringSubmatch(get(t, s, format{accept: "text/plain"}, "/metrics"))
	require.NotNil(t, found, pattern)
	value, err := strconv.ParseFloat(found[1], 64)
	require.NoError(t, err)
	return value
}

func (p *pair) checkSizeMetric(t *testing.T) {
	const upstreams = `apiserver_response_sizes_sum\{.*resource="configmaps",scope="namespace".*verb="LIST".*\}`
	const ours = `freshet_response_bytes_total\{group="",resource="configmaps",verb="list"\}`
	writtenBefore, sentBefore := metric(t, p.ours, upstreams), metric(t, p.ours, ours)
	list := readAll(t, way{plainJSON, "h2", "gzip"}.open(t, p.ours, bulk)) //nolint:bodyclose // readAll does.
	require.Less(t, list.sent, len(list.plain)/10)
	require.EqualValues(t, len(list.plain), metric(t, p.ours, upstreams)-writtenBefore)
	require.EqualValues(t, list.sent, metric(t, p.ours, ours)-sentBefore)
}

func (p *pair) compareWebSocket(t *testing.T) {
	read := func(s *rig.Server) (events []string) {
		config, err := websocket.NewConfig(strings.Replace(s.Config.Host, "https", "wss", 1)+bulk+watchList, s.Config.Host)
		require.NoError(t, err)
		config.TlsConfig, err = rest.TLSConfigFor(s.Config)
		require.NoError(t, err)
		config.Header = http.Header{"Authorization": {"Bearer " + s.Config.BearerToken}, "Accept-Encoding": {"gzip"}}
		socket, err := config.DialContext(t.Context())
		require.NoError(t, err)
		defer func() { _ = socket.Close() }()
		events = make([]string, bulkObjects)
		for i := range events {
			require.NoError(t, websocket.Message.Receive(socket, &events[i]))
		}
		return events
	}
	require.Equal(t, read(p.stock), read(p.ours))
}

// checkClients has each client read a compressed watch, with a live event, until the server ends it.
func (p *pair) checkClients(t *testing.T) {
	const seconds = 5
	uri := fmt.Sprint(bulk, watchList, "&timeoutSeconds=", seconds)
	kubectl := p.ours.Kubectl(t, "get", "--raw", uri)
	curl := rig.Run(t, "curl", "--silent", "--show-error", "--include", "--no-buffer", "--compressed", "--noproxy", "*",
		"--cacert", p.ours.Config.CAFile, "--header", "Authorization: Bearer "+p.ours.Config.BearerToken, p.ours.Config.Host+uri)
	config := rest.CopyConfig(p.ours.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return fixture.RoundTripper(func(req *http.Request) (*http.Response, error) {
			response, err := next.RoundTrip(req)
			assert.True(t, err == nil && response.Uncompressed)
			return response, err
		})
	})
	typed, err := clientset.NewForConfigOrDie(config).CoreV1().ConfigMaps("bulk").Watch(t.Context(), metav1.ListOptions{
		SendInitialEvents: new(true), AllowWatchBookmarks: true, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan, TimeoutSeconds: new(int64(seconds)),
	})
	require.NoError(t, err)
	for _, client := range []*rig.Process{kubectl, curl} {
		require.NoError(t, client.Await(func() bool { return strings.Contains(client.Stdout.String(), metav1.InitialEventsAnnotationKey) }))
	}
	p.stock.RunKubectl(t, "label", "--namespace", "bulk", "configmap", "bulk-2", "seen=yes")

	counts := map[watch.EventType]int{}
	for event := range typed.ResultChan() {
		counts[event.Type]++
	}
	delete(counts, watch.Bookmark)
	require.Equal(t, map[watch.EventType]int{watch.Added: bulkObjects, watch.Modified: 1}, counts)
	for _, client := range []*rig.Process{kubectl, curl} {
		require.Zero(t, client.Wait(), client.Stderr.String())
		require.Equal(t, bulkObjects, strings.Count(client.Stdout.String(), `{"type":"ADDED"`))
		require.Equal(t, 1, strings.Count(client.Stdout.String(), `{"type":"MODIFIED"`))
	}
	require.Contains(t, strings.ToLower(curl.Stdout.String()), "content-encoding: gzip")
}

func (p *pair) compareIdleWatchers(t *testing.T) {
	const watchers, atOnce = 5000, 10
	growth := func(s *rig.Server) float64 {
		heap := func() float64 {
			require.NoError(t, s.CollectGarbage(t.Context()))
			return metric(t, s, "go_memstats_heap_alloc_bytes")
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		before := heap()
		// At revision 0, the stock server does not wait for etcd.
		uri := bulk + watchList + "&resourceVersion=0&fieldSelector=metadata.name%3Dbulk-0"
		var opening sync.WaitGroup
		for range atOnce {
			opening.Go(func() {
				for range watchers / atOnce {
					body, err := s.Raw().Get().RequestURI(uri).SetHeader("Accept", protobuf.accept).Stream(ctx)
					if assert.NoError(t, err) {
						assert.Contains(t, events(t, body, protobuf, 2)[1], metav1.InitialEventsAnnotationKey)
					}
				}
			})
		}
		opening.Wait()
		return (heap() - before) / watchers
	}
	ours, stock := growth(p.ours), growth(p.stock)
	t.Logf("bytes of heap for each idle watcher: %.0f, and %.0f on the stock server", ours, stock)
	require.Positive(t, ours)
	require.LessOrEqual(t, ours, stock)
}
