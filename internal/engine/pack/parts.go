package pack

import (
	"hash/maphash"
	"strings"
	"sync"
)

const (
	partSlots = 1 << 12
	// maxSeen bounds what a table keeps alive: it is emptied after so many bytes.
	maxSeen = 4 << 20
)

// parts lets unstructured objects share their equal maps, lists and strings.
// Decoded JSON is mostly small maps, of over 300 bytes each, and most of them recur.
//
// It has the parts seen lately, by hash. A collision only loses some sharing.
// One goroutine uses it at a time.
type parts struct {
	containers [partSlots]sharedPart
	texts      [partSlots]document
	seen       int
}

// sharedPart is a map or a list, and the bytes that it was read from.
type sharedPart struct {
	flat string
	part document
}

var (
	seed = maphash.MakeSeed()
	// The garbage collector frees a table that has fallen out of use.
	partTables = sync.Pool{New: func() any { return new(parts) }}
)

// admit makes room for the parts of an object that has so many bytes.
func (p *parts) admit(bytes int) {
	p.seen += bytes
	if p.seen > maxSeen {
		*p = parts{seen: bytes}
	}
}

func (p *parts) slot(flat string) *sharedPart {
	return &p.containers[maphash.String(seed, flat)%partSlots]
}

// text returns a string that equals s, and shares no memory with it.
func (p *parts) text(s string) document {
	slot := &p.texts[maphash.String(seed, s)%partSlots]
	if known, ok := (*slot).(string); !ok || known != s {
		*slot = strings.Clone(s)
	}
	return *slot
}
