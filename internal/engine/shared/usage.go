package shared

import "github.com/freshet-io/freshet/internal/base/report"

// Usage returns the memory that no single value holds.
func (p *Pool) Usage() report.Bytes {
	bytes := report.Bytes{Packed: p.objects.Heap()}
	for _, f := range p.formats.list() {
		bytes.Encodings += f.compressor.Heap()
	}
	p.recent.mu.Lock()
	defer p.recent.mu.Unlock()
	bytes.Encodings += int64(p.recent.bytes)
	return bytes
}

// AddUsage adds the memory of a value and its lasting copies. A part that
// decoded objects share counts for the one that brought it.
func (v *Value) AddUsage(to *report.Bytes) {
	to.Packed += int64(v.packed.Heap())
	if d, obj := v.peek(); obj != nil {
		to.Decoded += decodedBytes + int64(d.heap)
	}
	for k := v.kept.Load(); k != nil; k = k.next {
		to.Encodings += int64(k.bytes())
	}
}
