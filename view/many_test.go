package view_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

// fanOut serves an object for each part of the label "has". "a-1" is the object a, which shows 1.
func fanOut(c *view.Config[pod]) {
	c.Convert = nil
	c.ConvertMany = func(_ *view.Lookup, p pod) (all []runtime.Object, _ error) {
		if p.Labels["in"] == "poison" {
			return nil, errors.New("poison")
		}
		for part := range strings.SplitSeq(p.Labels["has"], ".") {
			if name, out, _ := strings.Cut(part, "-"); name != "" {
				obj := showing("ns", name, out)
				obj.UID = p.UID
				all = append(all, obj)
			}
		}
		return all, nil
	}
}

func TestOneToManySendsOnlyWhatDiffers(t *testing.T) {
	t.Parallel()
	nodes := storedPods(t)
	nodes.put("nodes/north", "has=a-1.b-1.c-1")
	c := openAdjusted(t, nodes.source, fanOut).await()
	w := c.watch(watchList(options{}))
	fixture.Expect(t, w, "ADDED ns/a", "ADDED ns/b", "ADDED ns/c", "END")
	nodes.put("nodes/north", "has=c-2.a-1.d-1")
	fixture.Expect(t, w, "DELETED ns/b", "MODIFIED ns/c", "ADDED ns/d")
	nodes.put("nodes/north", "has=a-1.c-2.d-1.d-2")
	nodes.put("nodes/north", "has=a-1,hidden=yes")
	fixture.Expect(t, w, "DELETED ns/a", "DELETED ns/c", "DELETED ns/d")
}

func TestAnObjectThatMovesIsNeverLost(t *testing.T) {
	t.Parallel()
	nodes := storedPods(t)
	nodes.put("nodes/south", "has=a-south")
	c := openAdjusted(t, nodes.source, fanOut).await()
	w := c.watch(options{})
	uid := fixture.Expect(t, w, "ADDED ns/a").Object.(*served).UID
	expect := func(event, out string) {
		t.Helper()
		obj := fixture.Expect(t, w, event+" ns/a").Object.(*served)
		require.Equal(t, []string{out, string(uid)}, []string{obj.Labels["out"], string(obj.UID)})
	}

	nodes.put("nodes/north", "has=a-north")
	expect("MODIFIED", "north")
	require.Positive(t, fixture.Metric(t, "freshet_view_source_errors_total", "resource="+c.name), "two that give one name are counted")
	nodes.remove("nodes/south")
	nodes.put("nodes/west", "has=a-west")
	require.Equal(t, "north", c.shown("ns/a"), "the source that sorts first is served")
	require.Equal(t, "north", openAdjusted(t, nodes.source, fanOut).await().shown("ns/a"), "on any replica")
	nodes.put("nodes/north", "has=")
	expect("MODIFIED", "west")
	nodes.remove("nodes/west")
	expect("DELETED", "west")
	nodes.put("nodes/east", "has=a-east")
	expect("ADDED", "east")
}

func TestTheObjectsOfABadSourceAreNotTakenForDeleted(t *testing.T) {
	t.Parallel()
	nodes := storedPods(t)
	nodes.put("nodes/north", "has=a-1")
	nodes.put("nodes/south", "has=b-1")
	running := openAdjusted(t, nodes.source, fanOut).await()
	w := running.watch(pinned("ns/a", ""))
	fixture.Expect(t, w, "ADDED ns/a")
	nodes.put("nodes/north", "has=a-1,in=poison")
	fixture.Expect(t, w, "ERROR 500")
	restarted := openAdjusted(t, nodes.source, fanOut).await()
	for _, c := range []client{running, restarted} {
		_, err := c.get("ns/a")
		require.True(t, apierrors.IsInternalError(err), "%v", err)
		_, err = c.List(t.Context(), &options{})
		require.ErrorContains(t, err, `"nodes/north"`)
		require.Equal(t, "1", c.shown("ns/b"))
	}
	skipping := openAdjusted(t, nodes.source, func(c *view.Config[pod]) {
		fanOut(c)
		c.SkipBadObjects = true
	})
	require.Equal(t, []string{"ns/b"}, skipping.await().ids(options{}))

	nodes.put("nodes/north", "has=a-2")
	for _, c := range []client{running, restarted, skipping} {
		require.Equal(t, []string{"ns/a", "ns/b"}, c.ids(options{}))
	}
}
