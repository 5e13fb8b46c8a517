package pack

// This file encodes bytes as a delta against a base that has mostly the same content at nearly the same offsets.
//
// A delta is a series of steps. Each step has some literal bytes, followed by a range of the base:
//
//	length, bytes, start of the range, length of the range
//
// A compressor would first index the base, which takes longer than all the rest of packing.

import (
	"bytes"
	"encoding/binary"
	"slices"
)

const (
	// probeBytes is the shortest match that is worth a step.
	probeBytes = 12
	// The reach is how far from its expected offset a probe is searched for. It grows with the number of unmatched bytes.
	leastReach, mostReach = 64, 2048
)

// appendDelta gives up, and reports false, once out would be longer than limit.
func appendDelta(out, base, input []byte, limit int) (_ []byte, ok bool) {
	for expected := 0; len(input) > 0; {
		own, start := findInBase(base, expected, input, limit-len(out))
		if len(out)+own > limit {
			return out, false
		}
		shared := commonPrefix(base[start:], input[own:])
		out = appendStep(out, input[:own], start, shared)
		input, expected = input[own+shared:], start+shared
	}
	return out, len(out) <= limit
}

func appendStep(out, own []byte, start, shared int) []byte {
	out = append(binary.AppendUvarint(out, uint64(len(own))), own...)
	return binary.AppendUvarint(binary.AppendUvarint(out, uint64(start)), uint64(shared))
}

// findInBase returns the offsets of the next match between input and base. If no match starts in the first within bytes, it
// returns the end of input.
func findInBase(base []byte, expected int, input []byte, within int) (inInput, inBase int) {
	for at := 0; at <= within && at+probeBytes <= len(input); at += probeBytes/2 + at/8 {
		reach := min(leastReach+4*at, mostReach)
		found := indexNear(base, input[at:at+probeBytes], expected+at, reach)
		if found < 0 {
			continue
		}
		// The probes skip bytes, so extend the match backwards.
		for at > 0 && found > 0 && input[at-1] == base[found-1] {
			at, found = at-1, found-1
		}
		return at, found
	}
	return len(input), 0
}

// indexNear is bytes.Index, limited to within reach of place. It prefers a match at place.
func indexNear(base, probe []byte, place, reach int) int {
	if place < len(base) && bytes.HasPrefix(base[place:], probe) {
		return place
	}
	end := min(place+reach, len(base))
	start := min(max(0, place-reach), end)
	if found := bytes.Index(base[start:end], probe); found >= 0 {
		return start + found
	}
	return -1
}

func commonPrefix(a, b []byte) (n int) {
	const block = 32
	end := min(len(a), len(b))
	for n+block <= end && [block]byte(a[n:]) == [block]byte(b[n:]) {
		n += block
	}
	for n < end && a[n] == b[n] {
		n++
	}
	return n
}

// applyDelta returns the input of appendDelta, in buffer if that is large enough.
func applyDelta(buffer, base, delta []byte) []byte {
	number := func() int {
		n, size := binary.Uvarint(delta)
		delta = delta[size:]
		return int(n)
	}
	out := slices.Grow(buffer[:0], len(base)+len(delta))
	for len(delta) > 0 {
		own := number()
		out, delta = append(out, delta[:own]...), delta[own:]
		start := number()
		out = append(out, base[start:start+number()]...)
	}
	return out
}
