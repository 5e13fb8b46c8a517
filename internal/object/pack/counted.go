package pack

import "unsafe"

// Counted has the addresses of what several Bytes may share: large strings and bases.
type Counted map[*byte]bool

// Add returns the memory of some bytes, without their dictionary and without what has been counted before.
func (c Counted) Add(b Bytes) (heap int) {
	once := func(address *byte, bytes int) {
		if !c[address] {
			c[address] = true
			heap += bytes
		}
	}
	heap = allocation(int(b.length))
	if b.isMember() {
		once(b.refs.base.data, int(unsafe.Sizeof(family{}))+b.refs.base.Heap())
	}
	for _, text := range b.Large() {
		once(unsafe.StringData(text), LargeHeap(text))
	}
	return heap
}
