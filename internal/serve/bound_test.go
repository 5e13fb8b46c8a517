package serve_test

import (
	"fmt"
	"sort"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	bounds "github.com/freshet-io/freshet/internal/object/memory"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

const memoryLimit = 1 << 20

// room returns the most that one more history could hold. It is above the limit if something was released twice.
func room(bound *bounds.Bound) int {
	history := bound.History(2*memoryLimit, 0)
	defer history.Close()
	return sort.Search(2*memoryLimit, func(bytes int) bool { return !history.Resize(int64(bytes) + 1) })
}

// roomForCopies returns the largest copy that could be kept.
func roomForCopies(bound *bounds.Bound) int {
	return sort.Search(2*memoryLimit, func(bytes int) bool {
		taken := bound.Take(bytes + 1)
		if taken {
			bound.Release(bytes + 1)
		}
		return !taken
	})
}

// startUnderLoad makes a cache hold history and each kind of copy. It returns the room beside an idle one.
func (w *world) startUnderLoad() (idle int) {
	w.config.Cache.Memory = bounds.New(memoryLimit)
	ids := fixture.Names("ns", 50)
	w.put("", ids...)
	w.start()
	idle = room(w.config.Cache.Memory)
	var pods []string
	for round := range 8 {
		pods = nil
		for i, id := range ids {
			pods = append(pods, fmt.Sprintf("p%05d@%s", i, w.put(fmt.Sprint("round=", round), id)))
		}
		// Only a second read keeps anything.
		for range 2 {
			require.Equal(w.t, ids, w.list(latest))
			w.encodings(newFormat("json"), pods...)
		}
	}
	copies := memoryLimit/2 - roomForCopies(w.config.Cache.Memory)
	require.Positive(w.t, copies)
	require.Less(w.t, room(w.config.Cache.Memory), idle-copies, "the history must draw on the common part too")
	return idle
}

func TestACacheGivesItsMemoryBack(t *testing.T) {
	for name, free := range map[string]func(*world){
		"when it is left alone": func(*world) { pass(61 * time.Minute) },
		"when it is rebuilt": func(w *world) {
			w.lose("ns/p00000")
			w.put("", "ns/p00000")
			pass(3 * time.Second)
			require.Equal(w.t, 2, w.counted().snapshots)
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, w *world) {
				idle := w.startUnderLoad()
				free(w)
				require.Equal(t, idle, room(w.config.Cache.Memory))
				require.Equal(t, memoryLimit/2, roomForCopies(w.config.Cache.Memory))
			})
		})
	}
	t.Run("when it is closed", func(t *testing.T) {
		inBubble(t, func(t *testing.T, w *world) {
			w.startUnderLoad()
			w.Close()
			w.Close()
			require.Equal(t, memoryLimit, room(w.config.Cache.Memory))
			require.Equal(t, memoryLimit/2, roomForCopies(w.config.Cache.Memory))
		})
	})
}

// A watch handler may still be writing its events when a custom resource is deleted.
func TestAnEventThatOutlivesItsCacheTakesNoMemory(t *testing.T) {
	inBubble(t, func(t *testing.T, w *world) {
		w.config.Cache.Memory = bounds.New(memoryLimit)
		w.put("v=1", "ns/a")
		w.start()
		event := <-w.watch(fixture.WatchList("")).ResultChan()
		w.Close()
		synctest.Wait()
		requireShows(t, newFormat("json"), event.Object, "2")
		pass(time.Minute)
		require.Equal(t, memoryLimit, room(w.config.Cache.Memory))
	})
}
