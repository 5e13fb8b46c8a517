package robustness

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

type instance struct {
	apistorage.Interface
	destroy func()
}

// world is two instances on an etcd of three voters and a learner, each through proxies of its own.
type world struct {
	t *testing.T
	// members are the voters.
	members   []*rig.Member
	learner   *rig.Member
	learnerKV pb.KVClient
	// etcd reaches the members directly, with no proxy or Freshet in between.
	etcd *kubernetes.Client
	// proxies lead to each voter, and then to the learner.
	proxies       [2][]*fixture.Proxy
	instances     [2]atomic.Pointer[instance]
	transformers  [2]moodyTransformer
	compacted     atomic.Int64
	stopObserving func()

	truthMu sync.Mutex
	truth   Truth
	truthAt int64
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, members: rig.Cluster(t, rig.New, rig.New, rig.New)}
	w.learner = rig.JoinAsLearner(t, w.members)
	w.learnerKV = pb.NewKVClient(fixture.Client(t, w.learner.URL).ActiveConnection())
	w.etcd = fixture.Client(t, rig.URLs(w.members)...)
	w.startObserving()
	t.Cleanup(func() { w.stopObserving() })
	for i := range w.instances {
		for _, url := range append(rig.URLs(w.members), w.learner.URL) {
			w.proxies[i] = append(w.proxies[i], fixture.NewProxy(t, url))
		}
		// A restart must not reset the counters, or it could hide a rebuild.
		t.Cleanup(monitor.Open(schema.GroupResource{Resource: resource(i)}).Close)
		t.Cleanup(func() { w.instances[i].Load().destroy() })
		w.start(i)
	}
	return w
}

// resource names an instance in the metrics.
func resource(i int) string { return fmt.Sprint("pods-", i) }

func (w *world) metric(i int, name string) int {
	return int(fixture.Metric(w.t, name, "resource="+resource(i)))
}

// counts holds the metrics that the checks need.
type counts struct {
	rebuilds [2]int
	refusals int
}

func (w *world) count() counts {
	return counts{[2]int{w.rebuilds(0), w.rebuilds(1)}, int(fixture.Metric(w.t, "freshet_catch_ups_refused_total"))}
}

// start returns once the new instance serves.
func (w *world) start(i int) {
	config := fixture.Config()
	config.GroupResource.Resource = resource(i)
	config.Transformer = &w.transformers[i]
	for _, p := range w.proxies[i] {
		config.Transport.ServerList = append(config.Transport.ServerList, p.URL)
	}
	config.EventsHistoryWindow = 3 * time.Second
	opts := []freshet.Option{freshet.WithHistoryBytes(historyBytes)}
	if i == starved {
		opts = append(opts, freshet.WithMemoryBytes(1))
	}
	store, destroy, err := freshet.Decorator(opts...)(config, "/pods", fixture.Key, fixture.NewPod, fixture.NewPodList, fixture.Attrs, nil, nil)
	require.NoError(w.t, err)
	w.instances[i].Store(&instance{store, destroy})
	w.awaitService(i)
}

// awaitService waits until an instance completes a consistent watch-list.
func (w *world) awaitService(i int) {
	w.insist("an instance serves a watch-list", func(ctx context.Context) error {
		stream, err := w.instances[i].Load().Watch(ctx, "/pods", fixture.WatchList("color=none"))
		if err != nil {
			return err
		}
		defer stream.Stop()
		if first := fixture.Describe(<-stream.ResultChan()); first != "END" {
			return errors.New(first)
		}
		return nil
	})
}

// startObserving starts the truth anew, from etcd's current state and revision.
func (w *world) startObserving() (revision int64) {
	var now *clientv3.GetResponse
	w.insist("etcd is read", func(ctx context.Context) (err error) {
		now, err = w.etcd.KV.Get(ctx, prefix, clientv3.WithPrefix())
		return err
	})
	state := map[string]Object{}
	for _, kv := range now.Kvs {
		stored := w.decode(kv)
		state[stored.Key] = stored
	}
	w.truth = Truth{Base: maps.Clone(state)}
	w.truthAt = now.Header.Revision

	ctx, cancel := context.WithCancel(w.t.Context())
	var observer sync.WaitGroup
	observer.Go(func() { w.observe(ctx, state) })
	w.stopObserving = func() {
		cancel()
		observer.Wait()
	}
	return now.Header.Revision
}

func (w *world) decode(kv *mvccpb.KeyValue) Object {
	pod, err := runtime.Decode(fixture.Codec, kv.Value)
	assert.NoError(w.t, err)
	stored := objectOf(pod)
	stored.Revision = kv.ModRevision
	return stored
}

// observe builds the truth from etcd's own watch.
func (w *world) observe(ctx context.Context, state map[string]Object) {
	for ctx.Err() == nil {
		for resp := range w.etcd.Watch(clientv3.WithRequireLeader(ctx), prefix, clientv3.WithPrefix(), clientv3.WithRev(w.truthAt+1)) {
			w.truthMu.Lock()
			for _, event := range resp.Events {
				key := strings.TrimPrefix(string(event.Kv.Key), prefix)
				change := Change{Revision: event.Kv.ModRevision, Old: state[key]}
				delete(state, key)
				if event.Type == clientv3.EventTypePut {
					change.New = w.decode(event.Kv)
					state[key] = change.New
				}
				w.truth.Changes = append(w.truth.Changes, change)
				w.truthAt = change.Revision
			}
			w.truthMu.Unlock()
		}
		group.Sleep(ctx, 50*time.Millisecond)
	}
}

func (w *world) awaitTruth(revision int64) {
	fixture.Eventually(w.t, "etcd's own watch has caught up", func() bool {
		w.truthMu.Lock()
		defer w.truthMu.Unlock()
		return w.truthAt >= revision
	})
}

// mark writes a pod of each color in one revision, which every watcher must see.
func (w *world) mark() (revision int64) {
	var puts []clientv3.Op
	for _, color := range []string{"red", "blue"} {
		puts = append(puts, fixture.PutOp(w.t, "marks/"+color, "color="+color))
	}
	revision = w.put(puts...)
	w.awaitTruth(revision)
	return revision
}

// put writes straight to etcd, in one revision.
func (w *world) put(ops ...clientv3.Op) (revision int64) {
	w.insist("etcd takes a write", func(ctx context.Context) error {
		resp, err := w.etcd.Txn(ctx).Then(ops...).Commit()
		if err == nil {
			revision = resp.Header.Revision
		}
		return err
	})
	return revision
}
