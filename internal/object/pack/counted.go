package pack

import "unsafe"

// Counted records the large strings and bases that have been counted, because several Bytes may share them.
type Counted map[*byte]bool

// Add returns the memory of b, without its dictionary and without the shared parts that were counted before.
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
