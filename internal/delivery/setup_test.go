package delivery_test

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/filters"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/endpoints/metrics"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/freshet-io/freshet/internal/delivery"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestMain(m *testing.M) {
	fixture.Quiet()
	metrics.Register()
	m.Run()
}

const (
	listPath      = "/api/v1/configmaps"
	watchPath     = listPath + "?watch=true&resourceVersion=1"
	watchListPath = listPath + "?watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan"
)

// registry stands for one on Freshet, whose events the test chooses.
type registry struct {
	rest.TableConvertor
	list func() (runtime.Object, error)
	// send runs beside each watch, which ends when that returns.
	send func(ctx context.Context, events chan<- watch.Event)
	// elsewhere says that its storage is not Freshet.
	elsewhere bool
	// buffer is that of a watch's channel.
	buffer int
	// sent counts what the filter has sent.
	sent monitor.Counter
}

func (r *registry) NewList() runtime.Object { return &corev1.ConfigMapList{} }

func (r *registry) List(ctx context.Context, _ *metainternal.ListOptions) (runtime.Object, error) {
	if !r.elsewhere {
		delivery.ClaimList(ctx, &r.sent)
	}
	return r.list()
}

func (r *registry) Watch(ctx context.Context, opts *metainternal.ListOptions) (watch.Interface, error) {
	if !r.elsewhere {
		ctx = claimWatch(ctx, opts.AllowWatchBookmarks, &r.sent)
	}
	events := make(chan watch.Event, r.buffer)
	go func() {
		defer close(events)
		r.send(ctx, events)
	}()
	return watch.NewProxyWatcher(events), nil
}

type sendingKey struct{}

// claimWatch keeps the filter's function in the context, for sendingInitial.
func claimWatch(ctx context.Context, watchList bool, sent *monitor.Counter) context.Context {
	return context.WithValue(ctx, sendingKey{}, delivery.ClaimWatch(ctx, watchList, sent))
}

func sendingInitial(ctx context.Context) (done func()) {
	tell, claimed := ctx.Value(sendingKey{}).(func(bool))
	if !claimed {
		return func() {}
	}
	tell(true)
	return func() { tell(false) }
}

// handler is upstream's, with or without the filter. Its metrics have the label group.
func handler(r *registry, filtered bool, group string) http.Handler {
	codecs := serializer.NewCodecFactory(scheme.Scheme, serializer.WithStreamingCollectionEncodingToJSON(), serializer.WithStreamingCollectionEncodingToProtobuf())
	scope := &handlers.RequestScope{
		Namer: handlers.ContextBasedNaming{Namer: meta.NewAccessor()}, Serializer: codecs.WithoutConversion(), MetaGroupVersion: metav1.SchemeGroupVersion, Convertor: scheme.Scheme,
		Kind: corev1.SchemeGroupVersion.WithKind("ConfigMap"), Resource: corev1.SchemeGroupVersion.WithResource("configmaps"),
	}
	var h http.Handler = metrics.InstrumentHandlerFunc("LIST", group, "v1", "configmaps", "", "cluster", metrics.APIServerComponent, false, "",
		handlers.ListResource(r, r, scope, false, time.Hour))
	if filtered {
		h = delivery.Filter(h)
	}
	return withRequestInfo(h)
}

func withRequestInfo(h http.Handler) http.Handler {
	return filters.WithRequestInfo(h, &request.RequestInfoFactory{APIPrefixes: sets.NewString("api"), GrouplessAPIPrefixes: sets.NewString("api")})
}

func serve(t *testing.T, h http.Handler, http2 bool) *httptest.Server {
	server := httptest.NewUnstartedServer(h)
	server.EnableHTTP2 = http2
	server.StartTLS()
	t.Cleanup(server.Close)
	return server
}

// ask is a request.
type ask struct{ path, accept, encoding string }

func (a ask) request(ctx context.Context, host string) *http.Request {
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, host+a.path, nil)
	req.Header.Set("Accept", a.accept)
	req.Header.Set("Accept-Encoding", a.encoding)
	return req
}

// answer is a whole response, with its body decompressed.
type answer struct {
	status int
	header http.Header
	body   string
}

func (a ask) of(t *testing.T, server *httptest.Server) (got answer, sent, members int) {
	response, err := server.Client().Do(a.request(t.Context(), server.URL))
	require.NoError(t, err)
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	sent = len(body)
	response.Header.Del("Date")
	if response.Header.Get("Content-Encoding") == "gzip" {
		response.Header.Del("Content-Length")
		body, members = gunzip(t, body)
	}
	return answer{response.StatusCode, response.Header, string(body)}, sent, members
}

func gunzip(t *testing.T, compressed []byte) (plain []byte, members int) {
	for rest := bytes.NewReader(compressed); rest.Len() > 0; members++ {
		member, err := gzip.NewReader(rest)
		require.NoError(t, err)
		member.Multistream(false)
		part, err := io.ReadAll(member)
		require.NoError(t, err)
		plain = append(plain, part...)
	}
	return plain, members
}

// follow opens a watch in JSON, and returns the function that reads its next event.
func follow(t *testing.T, server *httptest.Server, path string) (next func() string) {
	ctx, cancel := context.WithTimeout(t.Context(), fixture.Timeout)
	t.Cleanup(cancel)
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL+path, nil)
	response, err := server.Client().Do(req) //nolint:bodyclose // The context ends it.
	require.NoError(t, err)
	require.Equal(t, path == watchListPath, response.Uncompressed)
	lines := bufio.NewReader(response.Body)
	return func() string {
		line, err := lines.ReadString('\n')
		require.NoError(t, err)
		return line
	}
}

// configMap has about so many bytes, of which half do not repeat.
func configMap(i, size int) *corev1.ConfigMap {
	random := make([]byte, size/2)
	_, _ = rand.NewChaCha8([32]byte{byte(i), byte(i >> 8)}).Read(random)
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("object-", i)},
		Data:       map[string]string{"text": strings.Repeat("text", size/8)}, BinaryData: map[string][]byte{"random": random},
	}
}

func configMaps(count, size int) *corev1.ConfigMapList {
	list := &corev1.ConfigMapList{}
	for i := range count {
		list.Items = append(list.Items, *configMap(i, size))
	}
	return list
}

func send(ctx context.Context, events chan<- watch.Event, kind watch.EventType, obj runtime.Object) {
	select {
	case events <- watch.Event{Type: kind, Object: obj}:
	case <-ctx.Done():
	}
}

// holding returns a registry with so many objects. Its watch sends each as an initial event and as a live one, and then an error.
func holding(count, size int) *registry {
	return &registry{
		list: func() (runtime.Object, error) { return configMaps(count, size), nil },
		send: func(ctx context.Context, events chan<- watch.Event) {
			done := sendingInitial(ctx)
			for i := range count {
				send(ctx, events, watch.Added, configMap(i, size))
			}
			done()
			for i := range count {
				send(ctx, events, watch.Modified, configMap(i, size))
			}
			send(ctx, events, watch.Error, &metav1.Status{Code: http.StatusGone})
		},
	}
}
