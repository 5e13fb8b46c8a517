package pack

// This file lets the members of a family, such as the pods of one replica set, share what they have in common.
//
// A dictionary has room for a few workloads, and a cluster has thousands. So one member is
// compressed, and is the base of its family. Each member holds only its differences from that.

import (
	"hash/maphash"
	"maps"
	"sync"
	"weak"
)

const (
	// A base below minBase would save less memory than its family takes.
	minBase = 512
	// maxMember bounds the time of a delta that fails.
	maxMember = 64 << 10
)

// Family names objects that are likely to be alike. A wrong name costs only memory.
type Family struct{ Namespace, Name string }

// family lives as long as any member does. A delta is at most half the size of the base, so a last remaining member takes up
// to 1.5 times the base's size.
type family struct {
	refs references
	base Bytes
}

// families finds a family by the hash of its name. Any goroutine may use it.
type families struct {
	mu     sync.Mutex
	byName map[uint64]weak.Pointer[family]
	// alive is how many families were left after the last sweep.
	alive int
}

var familySeed = maphash.MakeSeed()

// compressMember compresses input as a delta against its family's base. An input that differs too much becomes the new base.
// No base takes more than maxBase bytes.
func (c *Compressor) compressMember(input []byte, of Family, maxBase int) Bytes {
	if len(input) > maxMember {
		return c.Compress(input)
	}
	name := maphash.Comparable(familySeed, of)
	if f := c.families.find(name); f != nil && f.base.Heap() <= maxBase {
		if member, alike := f.admit(input); alike {
			return member
		}
	}
	base := c.Compress(input)
	if base.length < minBase || base.Heap() > maxBase {
		return base
	}
	f := &family{base: base}
	f.refs.base = &f.base
	c.families.add(name, f)
	return newBytes(appendStep(nil, nil, 0, len(input)), &f.refs)
}

func (f *family) admit(input []byte) (member Bytes, alike bool) {
	base, delta := buffers.Get().(*[]byte), buffers.Get().(*[]byte)
	defer buffers.Put(base)
	defer buffers.Put(delta)
	*base = f.base.Expand(*base)
	if *delta, alike = appendDelta((*delta)[:0], *base, input, int(f.base.length)/2); !alike {
		return Bytes{}, false
	}
	return newBytes(*delta, &f.refs), true
}

// expandMember is Expand for bytes that have a base.
func (b Bytes) expandMember(buffer []byte) []byte {
	base := buffers.Get().(*[]byte)
	defer buffers.Put(base)
	*base = b.refs.base.Expand(*base)
	return applyDelta(buffer, *base, b.bytes())
}

func (all *families) find(name uint64) *family {
	all.mu.Lock()
	defer all.mu.Unlock()
	return all.byName[name].Value()
}

// add records a family. Each time the map has doubled, it removes the families that have been garbage collected.
func (all *families) add(name uint64, f *family) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.byName) >= 2*all.alive {
		maps.DeleteFunc(all.byName, func(_ uint64, f weak.Pointer[family]) bool { return f.Value() == nil })
		all.alive = len(all.byName)
	}
	if all.byName == nil {
		all.byName = map[uint64]weak.Pointer[family]{}
	}
	all.byName[name] = weak.Make(f)
}
