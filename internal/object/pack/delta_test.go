package pack

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// randomText has so many different bytes. With few, most probes are found in a wrong place.
func randomText(random *rand.Rand, length, letters int) []byte {
	text := make([]byte, length)
	for i := range text {
		text[i] = byte(random.IntN(letters))
	}
	return text
}

// edited replaces so many spans of a text, with up to longest bytes each.
func edited(random *rand.Rand, text []byte, edits, longest, letters int) []byte {
	text = slices.Clone(text)
	for range edits {
		start := random.IntN(len(text) + 1)
		end := min(start+random.IntN(longest), len(text))
		text = slices.Replace(text, start, end, randomText(random, random.IntN(longest), letters)...)
	}
	return text
}

func TestADeltaGivesItsInputBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		letters := rapid.SampledFrom([]int{1, 2, 256}).Draw(t, "letters")
		base := randomText(random, rapid.IntRange(0, 8000).Draw(t, "length"), letters)
		input := edited(random, base, rapid.IntRange(0, 30).Draw(t, "edits"), rapid.IntRange(1, 3000).Draw(t, "longest"), letters)
		limit := rapid.SampledFrom([]int{0, 100, 1000, math.MaxInt}).Draw(t, "limit")
		delta, ok := appendDelta(nil, base, input, limit)
		if !ok {
			require.NotEqual(t, math.MaxInt, limit)
			return
		}
		require.LessOrEqual(t, len(delta), limit)
		require.Equal(t, string(input), string(applyDelta(nil, base, delta)))
	})
}

func TestADeltaHoldsLittleMoreThanTheEdits(t *testing.T) {
	const edits, longest, perStep = 10, 100, 8
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		base := randomText(random, 10_000, 16)
		_, ok := appendDelta(nil, base, edited(random, base, edits, longest, 16), edits*(longest+perStep))
		require.True(t, ok, seed)
	}
}
