package engine_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestASnapshotThatIsReadAgainIsKeptForItsOwnTime(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		first := w.put("", "ns/a")
		var others []string
		for range 4 {
			others = append(others, w.put("", "ns/b"))
		}
		w.put("", "ns/c")
		w.config.ReadThrough = true
		w.start()
		reads := func(resourceVersion string) int {
			before := w.counted().snapshots
			w.list(exactly(resourceVersion))
			return w.counted().snapshots - before
		}

		require.Equal(t, 1, reads(first))
		pass(20 * time.Second)
		for _, other := range others {
			require.Equal(t, 1, reads(other))
		}
		require.Equal(t, 1, reads(first), "four later reads have pushed it out")
		pass(29 * time.Second)
		require.Zero(t, reads(first))
		pass(time.Second)
		require.Equal(t, 1, reads(first))
	})
}
