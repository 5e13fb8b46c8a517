package delivery

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"sync"

	"github.com/klauspost/compress/flate"
)

var (
	// gzipHeader says deflate, with no name, time or system (RFC 1952).
	gzipHeader = []byte{0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff}
	// lastBlock is an empty deflate block that ends the stream (RFC 1951).
	lastBlock = []byte{3, 0}
)

// leastAlone is the size from which an event is compressed by itself, so that watchers share the
// result wherever their flushes fall. A smaller event is not worth its own block.
const leastAlone = 4 << 10

// level 2 is as fast as level 1 on a stream of similar objects, and gives half the bytes.
const level = 2

var compressors = sync.Pool{New: func() any {
	compressor, _ := flate.NewWriter(nil, level) // Only a bad level fails.
	return compressor
}}

var scratch = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// takeCompressor takes a compressor from the pool. before is nil, or the bytes that precede its output, as a dictionary.
func takeCompressor(out io.Writer, before []byte) *flate.Writer {
	compressor := compressors.Get().(*flate.Writer)
	compressor.ResetDict(out, before)
	return compressor
}

// returnCompressor ends the output with a sync flush, after which any other blocks may follow, and pools the compressor.
func returnCompressor(compressor *flate.Writer) {
	_ = compressor.Flush()
	compressor.ResetDict(nil, nil)
	compressors.Put(compressor)
}

// member writes one gzip member, out of runs of deflate blocks that are compressed separately. A gzip.Writer
// could neither return its compressor to a pool between events, nor take blocks that were compressed for other watchers.
//
// Its methods return no error, because the gatherer keeps the first error.
type member struct {
	out *gatherer
	// compressor is set from a write to the next flush.
	compressor *flate.Writer
	// pending is nil, or has the small shared writes since the last flush.
	pending *bytes.Buffer
	// window has the last shared writes that have been sent, since the last unshared write.
	window         window
	checksum, size uint32
}

func (m *member) start(out *gatherer) {
	m.out = out
	_, _ = out.Write(gzipHeader)
}

// write is for bytes that only this client gets.
func (m *member) write(p []byte) {
	if len(p) == 0 {
		return
	}
	if m.compressor == nil {
		m.flush()
		m.compressor, m.window = takeCompressor(m.out, nil), window{}
	}
	m.count(p)
	_, _ = m.compressor.Write(p)
}

// writeShared is for bytes that many clients may get at about the same time.
func (m *member) writeShared(p []byte) {
	m.count(p)
	if m.pending == nil && len(p) >= leastAlone {
		m.flush()
		_, _ = m.out.Write(recentEvents.deflate(p, &m.window))
		return
	}
	// A large event is compressed together with the small writes before it. In protobuf, its length prefix is such a write.
	if m.pending == nil {
		m.pending = scratch.Get().(*bytes.Buffer)
		m.pending.Reset()
	}
	m.pending.Write(p)
	if len(p) >= leastAlone || m.pending.Len() >= gatherBytes {
		m.flush()
	}
}

func (m *member) count(p []byte) {
	m.checksum = crc32.Update(m.checksum, crc32.IEEETable, p)
	m.size += uint32(len(p))
}

func (m *member) flush() {
	if m.compressor != nil {
		returnCompressor(m.compressor)
		m.compressor = nil
	}
	if m.pending != nil {
		_, _ = m.out.Write(recentEvents.deflate(m.pending.Bytes(), &m.window))
		scratch.Put(m.pending)
		m.pending = nil
	}
}

func (m *member) end() {
	m.flush()
	_, _ = m.out.Write(lastBlock)
	_ = binary.Write(m.out, binary.LittleEndian, []uint32{m.checksum, m.size})
}
