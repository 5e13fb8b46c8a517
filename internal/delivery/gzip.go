package delivery

import (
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

// leastAlone is the size from which an event is compressed by itself, so that watchers share
// it however their flushes fall. A smaller one hardly compresses without its neighbours.
const leastAlone = 4 << 10

// level is as fast as level 1 on a stream of like objects, and gives half the bytes.
const level = 2

var compressors = sync.Pool{New: func() any {
	compressor, _ := flate.NewWriter(nil, level) // Only a bad level fails.
	return compressor
}}

func takeCompressor(out io.Writer) *flate.Writer {
	compressor := compressors.Get().(*flate.Writer)
	compressor.Reset(out)
	return compressor
}

// returnCompressor ends its output with a sync flush, after which any other blocks may follow.
func returnCompressor(compressor *flate.Writer) {
	_ = compressor.Flush()
	compressor.Reset(nil)
	compressors.Put(compressor)
}

// member writes one gzip member, out of runs of deflate blocks that do not refer to each other.
// A gzip.Writer could neither give its compressor back in between, nor take blocks that were made for others.
//
// Its methods return no error, because the gatherer keeps that.
type member struct {
	out *gatherer
	// compressor is set from a write to the next flush.
	compressor *flate.Writer
	// small has the small shared writes since the last flush.
	small          []byte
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
		m.compressor = takeCompressor(m.out)
	}
	m.count(p)
	_, _ = m.compressor.Write(p)
}

// writeShared is for bytes that many clients may get at about the same time.
func (m *member) writeShared(p []byte) {
	m.count(p)
	if len(p) < leastAlone && len(m.small) < gatherBytes {
		m.small = append(m.small, p...)
		return
	}
	m.flush()
	_, _ = m.out.Write(recentEvents.deflate(p))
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
	if len(m.small) > 0 {
		_, _ = m.out.Write(recentEvents.deflate(m.small))
		m.small = nil
	}
}

func (m *member) end() {
	m.flush()
	_, _ = m.out.Write(lastBlock)
	_ = binary.Write(m.out, binary.LittleEndian, []uint32{m.checksum, m.size})
}
