package robustness

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"

	"github.com/stretchr/testify/require"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// moodyTransformer stores values as they are. While it is failing, it cannot read the pods named p1.
type moodyTransformer struct{ failing atomic.Bool }

func (m *moodyTransformer) TransformFromStorage(_ context.Context, data []byte, key value.Context) ([]byte, bool, error) {
	if m.failing.Load() && strings.HasSuffix(string(key.AuthenticatedData()), "/p1") {
		return nil, false, errors.New(UnreadableMessage)
	}
	return data, false, nil
}

func (*moodyTransformer) TransformToStorage(_ context.Context, data []byte, _ value.Context) ([]byte, error) {
	return data, nil
}

// failTransformer spoils two keys for one instance. The clients go on overwriting
// one through the other instance. The second stays as it is, so only a retry heals it.
func (c client) failTransformer() {
	victim := c.IntN(len(c.instances))
	began := c.now()
	c.transformers[victim].failing.Store(true)
	c.awaitCache(1-victim, c.put(fixture.PutOp(c.t, c.namespace+"-idle/p1", "color=red")))
	fixture.Eventually(c.t, "the cache holds a bad object", func() bool { return c.metric(victim, "freshet_bad_objects") > 0 })
	err := c.instances[victim].Load().GetList(c.t.Context(), "/pods", fixture.At("0", ""), &example.PodList{})
	require.ErrorContains(c.t, err, UnreadableMessage)
	c.pause()
	c.transformers[victim].failing.Store(false)
	// A value that failed a moment ago may not be in the cache yet.
	c.awaitCache(victim, c.mark())
	require.Zero(c.t, c.metric(victim, "freshet_bad_objects"))
	c.excuse(Unreadable, victim, began)
}
