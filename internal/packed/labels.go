package packed

import (
	"encoding/binary"
	"iter"
	"maps"
	"slices"
	"unique"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
)

// labelSet is an object's labels as one interned string, shared by all objects with the same labels. The string has the keys
// and values, sorted by key, each prefixed with its length.
type labelSet struct{ text unique.Handle[string] }

func newLabelSet(set map[string]string) labelSet {
	keys := slices.AppendSeq(make([]string, 0, 16), maps.Keys(set))
	slices.Sort(keys)
	text := make([]byte, 0, 512)
	for _, key := range keys {
		text = append(binary.AppendUvarint(text, uint64(len(key))), key...)
		text = append(binary.AppendUvarint(text, uint64(len(set[key]))), set[key]...)
	}
	return labelSet{unique.Make(string(text))}
}

// cutText returns the first length-prefixed string in all, and the rest.
func cutText(all string) (first, rest string) {
	length, size := int(all[0]), 1
	if length >= 0x80 {
		long, longSize := binary.Uvarint([]byte(all[:min(len(all), binary.MaxVarintLen64)]))
		length, size = int(long), longSize
	}
	return all[size : size+length], all[size+length:]
}

func (s labelSet) all() iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		var key, value string
		for rest := s.text.Value(); rest != ""; {
			key, rest = cutText(rest)
			value, rest = cutText(rest)
			if !yield(key, value) {
				return
			}
		}
	}
}

// Lookup implements labels.Labels.
func (s labelSet) Lookup(wanted string) (string, bool) {
	for key, value := range s.all() {
		if key == wanted {
			return value, true
		}
	}
	return "", false
}

// Has implements labels.Labels.
func (s labelSet) Has(key string) bool {
	_, has := s.Lookup(key)
	return has
}

// Get implements labels.Labels.
func (s labelSet) Get(key string) string {
	value, _ := s.Lookup(key)
	return value
}

// labelsOf returns the labels of a handle or an object, without unpacking. held may be nil.
func labelsOf(held any) labels.Labels {
	if h, ok := held.(*handle); ok {
		return h.labels
	}
	metadata, err := meta.Accessor(held)
	if err != nil {
		return labels.Set(nil)
	}
	return labels.Set(metadata.GetLabels())
}
