package memstore

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARevisionTellsItsPositionOrThatItHasNone(t *testing.T) {
	r := newRevisions(ByPosition, 1)
	for _, position := range []int64{1, 2, 2, math.MaxUint32, math.MaxUint32, math.MaxUint32 + 1, math.MaxInt64} {
		before := r.current()
		issued, unissued := r.next(position), Unissued(position)
		require.Greater(t, issued, before)
		require.False(t, r.has(unissued))
		for _, revision := range []int64{issued, unissued} {
			told, ok := PositionOf(revision)
			require.Equal(t, position <= math.MaxUint32, ok, position)
			require.True(t, !ok || told == position, position)
		}
	}
	require.NotEqual(t, Unissued(math.MaxInt64), Unissued(math.MaxInt64))
}
