package index

import (
	"encoding/binary"
	"maps"
	"slices"
	"unique"
)

// pairs is a set of labels or fields, in a fraction of a map's memory. Each of
// its two strings is a run of lengths and texts.
//
// Invariant: values has one text for each of names, in the same order.
type pairs struct {
	// names is shared by all sets that have the same ones.
	names  unique.Handle[string]
	values string
}

// newPairs holds a set, and more names and values in turn.
func newPairs(set map[string]string, more ...string) pairs {
	var sorted [16]string
	keys := slices.AppendSeq(sorted[:0], maps.Keys(set))
	slices.Sort(keys)
	names, values := make([]byte, 0, 256), make([]byte, 0, 256)
	for _, name := range keys {
		names = appendText(names, name)
		values = appendText(values, set[name])
	}
	for pair := range slices.Chunk(more, 2) {
		names = appendText(names, pair[0])
		values = appendText(values, pair[1])
	}
	return pairs{unique.Make(string(names)), string(values)}
}

func appendText(run []byte, text string) []byte {
	return append(binary.AppendUvarint(run, uint64(len(text))), text...)
}

// cutText splits the first text off a run.
func cutText(run string) (text, rest string) {
	length, size := int(run[0]), 1
	if length >= 0x80 {
		long, longSize := binary.Uvarint([]byte(run[:binary.MaxVarintLen64]))
		length, size = int(long), longSize
	}
	return run[size : size+length], run[size+length:]
}

func (p *pairs) Lookup(wanted string) (string, bool) {
	names, values := p.names.Value(), p.values
	for names != "" {
		var name, value string
		name, names = cutText(names)
		value, values = cutText(values)
		if name == wanted {
			return value, true
		}
	}
	return "", false
}

func (p *pairs) Has(name string) bool {
	_, ok := p.Lookup(name)
	return ok
}

func (p *pairs) Get(name string) string {
	value, _ := p.Lookup(name)
	return value
}
