package engine_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// examined lists by a selector, and returns how many entries that took.
func (w *world) examined(selector string) int {
	before := w.metric("apiserver_cache_list_fetched_objects_total")
	w.list(fixture.At("0", selector))
	return w.metric("apiserver_cache_list_fetched_objects_total") - before
}

func TestAnIndexLastsTenMinutesWithoutUse(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.put("", fixture.Names("ns", 300)...)
		w.start()
		require.Equal(t, 300, w.examined("app=x"))
		for range 3 {
			pass(9 * time.Minute)
			require.Zero(t, w.examined("app=x"))
		}
		pass(10*time.Minute + 2*time.Second)
		require.Zero(t, w.metric("freshet_indexes"))
		require.Equal(t, 300, w.examined("app=x"))
	})
}
