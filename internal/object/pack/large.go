package pack

// This file lets objects share the large strings that recur, such as a CA bundle in every namespace.

import (
	"hash/maphash"
	"sync"
	"unsafe"
	"weak"
)

// largeString is the least length of a string that may be held apart.
const largeString = 1 << 10

// holders finds a packed object that already holds a given large string. It is safe for concurrent use.
//
// Package unique would cost each string a copy, a map entry and a cleanup, though most strings never recur. This table has a
// fixed size, and keeps nothing alive. If it has forgotten a string, the only cost is a second copy.
var holders struct {
	sync.Mutex
	places [1 << 14]place
}

var holderSeed = maphash.MakeSeed()

// place locates one large string in a packed object.
type place struct {
	holder weak.Pointer[references]
	index  uint32
	// hash has the bits of the string's hash that did not choose the place.
	hash uint32
}

// with returns a copy of r with the given large strings, and takes ownership of the slice. r may be nil.
func (r *references) with(large []string) *references {
	own := &references{large: large}
	if r != nil {
		own.dict, own.base = r.dict, r.base
	}
	var self weak.Pointer[references]
	for i, text := range large {
		hash := maphash.String(holderSeed, text)
		holders.Lock()
		p := &holders.places[hash%uint64(len(holders.places))]
		if held := p.text(uint32(hash >> 32)); held == text {
			large[i] = held
		} else {
			if self == (weak.Pointer[references]{}) {
				self = weak.Make(own)
			}
			*p = place{self, uint32(i), uint32(hash >> 32)}
		}
		holders.Unlock()
	}
	return own
}

// text returns the string at the place, or "" if the hash differs or the holder has been garbage collected.
func (p *place) text(hash uint32) string {
	if p.hash != hash {
		return ""
	}
	if holder := p.holder.Value(); holder != nil {
		return holder.large[p.index]
	}
	return ""
}

// Large returns the strings that are held apart. The caller must not change the slice.
func (b Bytes) Large() []string {
	if b.refs == nil {
		return nil
	}
	return b.refs.large
}

// LargeHeap returns the memory of the given large strings.
func LargeHeap(texts ...string) (bytes int) {
	for _, text := range texts {
		bytes += int(unsafe.Sizeof(text)) + len(text)
	}
	return bytes
}
