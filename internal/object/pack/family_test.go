package pack

import (
	"fmt"
	"math/rand/v2"
	goruntime "runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
)

func TestAMemberWithALargeStringComesBackEqual(t *testing.T) {
	var c Compressor
	common := randomText(rand.New(rand.NewPCG(1, 0)), 2*minBase, 256)
	for i := range 3 {
		original := &corev1.ConfigMap{BinaryData: map[string][]byte{"common": common, "room": make([]byte, 9000)}, Data: map[string]string{"ca": strings.Repeat(fmt.Sprint(i), 9000)}}
		packed, _, _ := c.Member(original, Family{})
		require.True(t, packed.isMember())
		require.Len(t, packed.Large(), 1)
		require.Equal(t, original, packed.Object())
	}
}

func TestFamiliesThatHaveEndedAreForgotten(t *testing.T) {
	var c Compressor
	random := rand.New(rand.NewPCG(1, 0))
	text := randomText(random, 2*minBase, 256)
	first := c.compressMember(text, Family{Name: "lasting"}, maxMember)
	for i := range 5000 {
		c.compressMember(randomText(random, 2*minBase, 256), Family{Name: fmt.Sprint(i)}, maxMember)
		if i%100 == 0 {
			goruntime.GC()
		}
	}
	require.Less(t, len(c.families.byName), 500)
	require.Same(t, first.refs.base, c.compressMember(text, Family{Name: "lasting"}, maxMember).refs.base)
}
