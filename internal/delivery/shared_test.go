package delivery_test

import (
	"crypto/rand"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/internal/delivery"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestAnEventIsCompressedOnceAndSoonForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var shared delivery.SharedEvents
		first := shared.Deflate([]byte("an event"))
		require.Same(t, &first[0], &shared.Deflate([]byte("an event"))[0])
		require.NotEqual(t, first, shared.Deflate([]byte("an evenT")))

		before := fixture.LiveHeap()
		random := make([]byte, 1<<20)
		for range 40 {
			_, _ = rand.Read(random)
			shared.Deflate(random)
		}
		require.Less(t, fixture.LiveHeap()-before, int64(3*delivery.SharedBytes))
		time.Sleep(2 * delivery.SharedLifetime)
		require.Less(t, fixture.LiveHeap()-before, int64(2<<20))
		require.NotSame(t, &first[0], &shared.Deflate([]byte("an event"))[0])
		time.Sleep(2 * delivery.SharedLifetime)
	})
}
