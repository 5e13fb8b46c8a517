//go:build !race

package harm_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// call is one client's request. It returns when the client has its answer.
type call func(context.Context, instance) error

func list(version string) call {
	return func(ctx context.Context, in instance) error {
		opts := fixture.At(version, "")
		if version != "" {
			opts.ResourceVersionMatch = metav1.ResourceVersionMatchNotOlderThan
		}
		return in.GetList(ctx, "/pods", opts, &example.PodList{})
	}
}

func get(version string) call {
	return func(ctx context.Context, in instance) error {
		return in.Get(ctx, "/pods/ns/a", apistorage.GetOptions{ResourceVersion: version}, &example.Pod{})
	}
}

func watchList(version string) call {
	opts := fixture.WatchList("")
	opts.ResourceVersion = version
	return watchWith(opts)
}

// watchWith reads a watch up to the end of its initial events, or to its error.
func watchWith(opts apistorage.ListOptions) call {
	return func(ctx context.Context, in instance) error {
		w, err := in.Watch(ctx, "/pods", opts)
		if err != nil {
			return err
		}
		defer w.Stop()
		for event := range w.ResultChan() {
			if event.Type == watch.Error {
				return apierrors.FromObject(event.Object)
			}
			if fixture.Describe(event) == "END" {
				return nil
			}
		}
		return errors.New("the watch was closed")
	}
}

// crowd is a number of clients that call at once.
type crowd struct {
	running  sync.WaitGroup
	answered atomic.Int64
	errs     []error
}

// gather deals the calls out in turn, and returns when every client is running.
func gather(ctx context.Context, in instance, clients int, calls ...call) *crowd {
	c := &crowd{errs: make([]error, clients)}
	var started sync.WaitGroup
	started.Add(clients)
	for i := range clients {
		c.running.Go(func() {
			started.Done()
			c.errs[i] = calls[i%len(calls)](ctx, in)
			c.answered.Add(1)
		})
	}
	started.Wait()
	return c
}

func (c *crowd) answers() []error {
	c.running.Wait()
	return c.errs
}

// requests counts the reads that etcd has received, and the messages on its watch streams.
func requests(t *testing.T, etcd *rig.Member) int {
	messages := etcd.Metric(t, "grpc_server_msg_received_total", `grpc_method="Watch"`)
	return etcd.Calls(t, "Range", "RangeStream", "Txn") + int(messages)
}

func TestAThousandWaitingClientsCostWhatAFewDo(t *testing.T) {
	// Each function has a number of clients wait, and checks their answers.
	for name, wait := range map[string]func(context.Context, *testing.T, instance, int){
		"for the current revision": waitForEtcd,
		"for a future revision":    waitForTheFuture,
	} {
		t.Run(name, func(t *testing.T) {
			in := open(t, rig.New)
			cost := func(clients int) int {
				ctx, cancel := context.WithTimeout(t.Context(), fixture.Timeout)
				defer cancel()
				before := requests(t, in.etcd)
				wait(ctx, t, in, clients)
				return requests(t, in.etcd) - before
			}
			few := cost(4)
			many := cost(1000)
			t.Logf("4 clients cost %d requests, and 1,000 cost %d", few, many)
			require.Positive(t, few)
			// The constant is for clients that just miss a shared read, and for retries of a progress request.
			require.LessOrEqual(t, many, 2*few+20)
		})
	}
}

// waitForEtcd holds etcd still, so that all the clients wait at the same time.
func waitForEtcd(ctx context.Context, t *testing.T, in instance, clients int) {
	thaw := freeze(t, in.etcd)
	c := gather(ctx, in, clients, list(""), watchList(""))
	time.Sleep(300 * time.Millisecond)
	early := c.answered.Load()
	thaw()
	require.NoError(t, errors.Join(c.answers()...))
	require.Zero(t, early, "every client must have waited")
}

func waitForTheFuture(ctx context.Context, t *testing.T, in instance, clients int) {
	future := fmt.Sprint(fixture.Touch(t, fixture.Client(t, in.etcd.URL)) + 1000)
	c := gather(ctx, in, clients, list(future), get(future), watchList(future), watchWith(fixture.At(future, "")))
	for _, err := range c.answers() {
		require.True(t, apistorage.IsTooLargeResourceVersion(err), "got %v", err)
	}
}
