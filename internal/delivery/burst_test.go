package delivery_test

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/internal/delivery"
	"github.com/freshet-io/freshet/internal/testkit/api"
)

const gzipHeaderBytes = 10

// burstClient has a burst put into the watch's channel while the handler flushes the first event.
// So the burst is live, and the handler does not flush within it.
type burstClient struct {
	*httptest.ResponseRecorder
	flushed, filled chan struct{}
}

func (c *burstClient) CloseNotify() <-chan bool { return nil }

func (c *burstClient) Flush() {
	select {
	case <-c.filled:
	default:
		if c.Body.Len() > gzipHeaderBytes {
			close(c.flushed)
			<-c.filled
		}
	}
}

// sendBurst returns the bytes that the client gets.
func sendBurst(t *testing.T, filtered bool, format string, object func(int) runtime.Object) []byte {
	const events = 400
	c := &burstClient{httptest.NewRecorder(), make(chan struct{}), make(chan struct{})}
	r := &registry{buffer: events, send: func(ctx context.Context, channel chan<- watch.Event) {
		send(ctx, channel, watch.Bookmark, configMap(0, 0))
		<-c.flushed
		for i := range events {
			send(ctx, channel, watch.Modified, object(i))
		}
		close(c.filled)
	}}
	handler(r, filtered, "").ServeHTTP(c, ask{watchListPath, format, "gzip"}.request(t.Context(), ""))
	return c.Body.Bytes()
}

func smallPod(i int) *corev1.Pod {
	pod := api.Pod(i, 0)
	pod.ManagedFields, pod.Spec.Containers = nil, nil
	return pod
}

// Upstream compresses a burst as one stream, so each event gains from those before it.
func TestABurstOfSimilarEventsTakesUpstreamsBytes(t *testing.T) {
	for name, object := range map[string]func(int) runtime.Object{
		"one workload":          func(i int) runtime.Object { return api.Pod(i, 0) },
		"two workloads in turn": func(i int) runtime.Object { return api.Pod(i, i%2) },
		"all different":         func(i int) runtime.Object { return api.Pod(i, i) },
		"small":                 func(i int) runtime.Object { return smallPod(i) },
		"small and large":       func(i int) runtime.Object { return []runtime.Object{smallPod(i), api.Pod(i, 0)}[i%2] },
	} {
		for _, format := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
			ours, theirs := sendBurst(t, true, format, object), sendBurst(t, false, format, object)
			t.Logf("%s in %s: %d bytes, and %d upstream", name, format, len(ours), len(theirs))
			got, _ := gunzip(t, ours)
			want, _ := gunzip(t, theirs)
			require.Equal(t, want, got)
			assert.LessOrEqual(t, len(ours), len(theirs)*5/4, "%s in %s", name, format)
		}
	}
}

// BenchmarkUnsharedEvent sets the filter's worst case beside upstream's gzip: no other watcher has had the same events.
func BenchmarkUnsharedEvent(b *testing.B) {
	pods := api.Resource{Kind: corev1.SchemeGroupVersion.WithKind("Pod")}
	for _, workloads := range []int{1, 10_000} {
		var events [][]byte
		for i := range 2000 {
			events = append(events, []byte(runtime.EncodeOrDie(pods.Codec(), api.Pod(i, i%workloads))))
		}
		b.Run(fmt.Sprintf("workloads=%d/filter", workloads), func(b *testing.B) {
			write := delivery.NewMember()
			for i := 0; b.Loop(); i++ {
				write(events[i%len(events)])
			}
		})
		b.Run(fmt.Sprintf("workloads=%d/upstream", workloads), func(b *testing.B) {
			member, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed)
			for i := 0; b.Loop(); i++ {
				member.Reset(io.Discard)
				_, _ = member.Write(events[i%len(events)])
				_ = member.Close()
			}
		})
	}
}
