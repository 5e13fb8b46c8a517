//go:build !race

package views

// Under the race detector, upstream's own field manager takes minutes for these objects.

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/freshet-io/freshet/integration/gadgets"
)

func TestLargeObjectsAreWrittenAsStored(t *testing.T) {
	t.Parallel()
	randomKeys := func(count, length int) map[string]string {
		keys := map[string]string{}
		for range count {
			keys[(rand.Text() + rand.Text())[:length]] = "v"
		}
		return keys
	}
	for name, g := range map[string]gadgets.Gadget{
		"7,000 keys":           {Spec: gadgets.Spec{Data: randomKeys(7000, 32)}},
		"7,000 long keys":      {Spec: gadgets.Spec{Data: randomKeys(7000, 52)}},
		"many annotations":     {ObjectMeta: metav1.ObjectMeta{Annotations: randomKeys(4000, 43)}},
		"one large annotation": {ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"a": strings.Repeat("x", 255<<10)}}},
	} {
		t.Run(name, func(t *testing.T) {
			viewed, stored := sides(t, startHost(t))
			for size, manager := range []string{"ann", "ann", "bob"} {
				g.Spec.Size = int64(size + 1)
				want, got := stored.apply(manager, g), viewed.apply(manager, g)
				require.Equal(t, want.code, got.code, "%.300s", got.body)
				require.True(t, want.text(t) == got.text(t), "the answers differ")
			}
		})
	}
}
