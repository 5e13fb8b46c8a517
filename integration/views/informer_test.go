package views

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	restclient "k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// through returns the config for a replica behind a balancer.
func through(balancer *fixture.Proxy, replica gadgets.Server) *restclient.Config {
	config := restclient.CopyConfig(replica.Config)
	config.Host = balancer.URL
	return config
}

func inform(ctx context.Context, t *testing.T, config *restclient.Config, resource schema.GroupVersionResource) cache.Store {
	informer := dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(config), resource, "", 0, nil, nil).Informer()
	go informer.RunWithContext(ctx)
	fixture.Eventually(t, "the informer has synced", informer.HasSynced)
	return informer.GetStore()
}

func TestWithoutJoinsAnInformerMovesBetweenReplicasAndNeverSyncsAgain(t *testing.T) {
	t.Parallel()
	h := startHost(t)
	var resource schema.GroupVersionResource
	start := func() gadgets.Server {
		group := gadgets.View(t, "moved.example.com", h.config, nil)
		resource = group.Resource
		return gadgets.Serve(t, group)
	}
	replicas := []gadgets.Server{start(), start()}
	balancer := fixture.NewProxy(t, replicas[0].URL)
	config := through(balancer, replicas[0])
	var syncs atomic.Int64
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return fixture.RoundTripper(func(req *http.Request) (*http.Response, error) {
			if query := req.URL.Query(); !query.Has("watch") || query.Has("sendInitialEvents") {
				syncs.Add(1)
			}
			return next.RoundTrip(req)
		})
	})
	store := inform(t.Context(), t, config, resource)

	written := 0
	write := func() {
		written++
		h.put(fmt.Sprint("v-", written), "")
		if written > 1 {
			require.NoError(t, h.widgets.Delete(t.Context(), fmt.Sprint("v-", written-1), metav1.DeleteOptions{}))
		}
	}
	inStep := func() {
		fixture.Eventually(t, "the informer is in step", func() bool { return sets.New(store.ListKeys()...).Equal(sets.New(fmt.Sprint("ns/", written))) })
	}
	write()
	inStep()
	for _, step := range []struct {
		to      int
		restart bool
	}{{1, false}, {0, false}, {0, true}, {1, true}} {
		// It is held up while changes pass that a restarted replica never sees live.
		release := balancer.Hold()
		write()
		if step.restart {
			replicas[step.to].Stop()
			write()
			replicas[step.to] = start()
		}
		balancer.Aim(replicas[step.to].URL)
		release()
		inStep()
		write()
		inStep()
	}
	require.EqualValues(t, 1, syncs.Load())
}
