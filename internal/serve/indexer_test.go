package serve_test

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// requestIndex lists by a selector, and lets the indexer act on that.
func (w *world) requestIndex(selector string) {
	w.list(fixture.At("0", selector))
	synctest.Wait()
}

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

func TestThePlacesGoToTheSelectorsThatGainMost(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.put("", fixture.Names("ns", 300)...)
		w.start()
		for range 5 {
			for i := range 12 {
				w.requestIndex(fmt.Sprintf("polled%d=x", i))
			}
			pass(30 * time.Second)
		}
		require.Equal(t, 8, w.metric("freshet_indexes"))
		require.Zero(t, w.examined("polled0=x"), "equal rivals do not take turns")

		for range 10 {
			w.requestIndex("heavy=x")
		}
		require.Zero(t, w.examined("heavy=x"))
		require.Equal(t, 8, w.metric("freshet_indexes"))
	})
}

func TestADeclaredIndexNeverGoes(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.config.Cache.Indexes = []string{"l:declared", "l:declared", "namespace"}
		w.put("", fixture.Names("ns", 300)...)
		w.start()
		pass(time.Hour)
		for i := range 100 {
			w.requestIndex(fmt.Sprintf("label%d=x", i))
		}
		require.Equal(t, 9, w.metric("freshet_indexes"))
		require.Zero(t, w.examined("declared=x"))
	})
}
