//go:build race

package engine_test

import (
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// The panic is on one of the engine's goroutines, so each case runs in a process of its own.
func TestAListItemThatIsChangedInPlacePanics(t *testing.T) {
	const child = "FRESHET_TEST_CHANGE_IN_PLACE"
	for name, next := range map[string]func(*world){
		"replaced": func(w *world) { w.put("v=2", "ns/a") },
		"expired":  func(*world) { pass(2 * time.Minute) },
		"closed":   func(w *world) { w.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			if os.Getenv(child) == "" {
				run := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
				run.Env = append(os.Environ(), child+"=1")
				output, err := run.CombinedOutput()
				require.Error(t, err)
				require.Contains(t, string(output), "panic: freshet: the cached object at /pods/ns/a was changed in place")
				return
			}
			inBubble(t, func(t *testing.T, w *world) {
				w.put("v=1", "ns/a")
				w.start()
				list, err := w.tryList(latest)
				require.NoError(t, err)
				list.Items[0].Labels["v"] = "changed"
				next(w)
				pass(time.Second)
				os.Exit(0) // Otherwise the cleanup would close the cache, and panic in any case.
			})
		})
	}
}
