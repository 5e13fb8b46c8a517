package pack

import (
	"hash/maphash"
	"reflect"
	"slices"
	"sync"
)

const (
	partSlots = 1 << 12
	// A table is emptied when its buffer has grown to maxFlats and is full, which bounds what it keeps alive.
	minFlats = 16 << 10
	maxFlats = 2 << 20
)

// parts lets objects share their equal maps, lists and strings. The pods of one
// workload have most of those in common, and decoded JSON is mostly small maps that recur.
//
// It has the parts seen lately, by hash. A collision only loses some sharing.
// One goroutine uses it at a time.
type parts struct {
	containers [partSlots]sharedPart
	typed      [partSlots]typedPart
	texts      [partSlots]sharedText
	// flats has the latest objects' bytes. The slots refer to them, and no object does.
	flats []byte
}

// sharedPart is a map or a list, and the bytes that it was read from.
type sharedPart struct {
	flat string
	part document
}

// typedPart is the same for a slice, a pointer or a map of a typed object.
type typedPart struct {
	typ  reflect.Type
	flat string
	part sliceHeader
}

// sharedText is a string and, once that was asked for, the same in an interface.
type sharedText struct {
	plain string
	boxed document
}

var (
	seed = maphash.MakeSeed()
	// The garbage collector frees a table that has fallen out of use.
	partTables = sync.Pool{New: func() any { return new(parts) }}
)

// admit returns room for the bytes of the next object.
func (p *parts) admit(bytes int) []byte {
	fits := func() bool { return len(p.flats)+bytes <= cap(p.flats) }
	if !fits() && cap(p.flats) >= maxFlats {
		*p = parts{flats: p.flats[:0]}
	}
	if !fits() {
		p.flats = make([]byte, 0, max(bytes, minFlats, min(2*cap(p.flats), maxFlats)))
	}
	start := len(p.flats)
	p.flats = p.flats[:start+bytes]
	return slices.Clip(p.flats[start:])
}

func (p *parts) slot(flat string) *sharedPart {
	return &p.containers[maphash.String(seed, flat)%partSlots]
}

func (p *parts) typedSlot(flat string) *typedPart {
	return &p.typed[maphash.String(seed, flat)%partSlots]
}

func (p *parts) textSlot(s string) *sharedText { return &p.texts[maphash.String(seed, s)%partSlots] }
