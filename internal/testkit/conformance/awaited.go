package conformance

import (
	"context"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// Awaited is Plain for a test that creates objects, and then allows their events 150 ms.
// A cache without history reads those from etcd, which looks after a watch from the past only every 100 ms.
// So each create returns once its event is in the channel. The test still checks which events come, and their order.
func Awaited(test func(context.Context, *testing.T, apistorage.Interface)) Run {
	return func(ctx context.Context, t *testing.T, s *Subject) { test(ctx, t, &awaitedStore{Interface: s, t: t}) }
}

// awaitedStore needs one watch for each namespace, which is not read during a create.
type awaitedStore struct {
	apistorage.Interface
	t *testing.T
	// watches is by the key of the namespace.
	watches sync.Map
}

func (s *awaitedStore) Watch(ctx context.Context, key string, opts apistorage.ListOptions) (watch.Interface, error) {
	w, err := s.Interface.Watch(ctx, key, opts)
	if err == nil {
		s.watches.Store(key, w)
	}
	return w, err
}

func (s *awaitedStore) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	found, watched := s.watches.Load(key[:strings.LastIndex(key, "/")])
	if !watched {
		return s.Interface.Create(ctx, key, obj, out, ttl)
	}
	events := found.(watch.Interface).ResultChan()
	before := len(events)
	if err := s.Interface.Create(ctx, key, obj, out, ttl); err != nil {
		return err
	}
	fixture.Eventually(s.t, "the watch has the event of "+key, func() bool { return len(events) > before })
	return nil
}
