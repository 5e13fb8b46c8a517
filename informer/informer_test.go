package informer_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/informer"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// judged is a type of a transform's own.
type judged struct {
	corev1.Pod
	Verdict error
}

func TestATransformsOwnTypeKeepsItsPointers(t *testing.T) {
	verdict := errors.New("unfit")
	api := newSource("typed", false)
	api.put(pod("space", "one", "red"))
	packed := informer.New(api, api.example(), 0, nil)
	require.NoError(t, packed.SetTransform(func(obj any) (any, error) { return &judged{*obj.(*corev1.Pod), verdict}, nil }))
	run(t, packed)
	fixture.LiveHeap() // A packed object would now be unpacked.
	require.ErrorIs(t, packed.GetStore().List()[0].(*judged).Verdict, verdict)
}

func TestASecondRunDoesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := newSource("typed", true)
		packed := informer.New(api, api.example(), 0, nil)
		run(t, packed)
		time.Sleep(10 * time.Second) // The race detector would see two sweeps.
		packed.RunWithContext(t.Context())
		require.True(t, packed.(interface{ HasStarted() bool }).HasStarted())
		require.False(t, packed.IsStopped())
	})
}

func TestTheStoreTakesTransactions(t *testing.T) {
	store, added := informer.New(nil, &corev1.Pod{}, 0, nil).GetStore(), pod("space", "one", "red")
	require.Nil(t, store.(cache.TransactionStore).Transaction(cache.Transaction{Type: cache.TransactionTypeAdd, Object: added}))
	require.Same(t, added, store.List()[0])
}
