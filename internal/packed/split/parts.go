package split

import (
	"bytes"
	"io"
	"slices"

	"github.com/klauspost/compress/s2"
)

const (
	// blockBytes is how much of a list is compressed at once. A part has at least one block.
	blockBytes = 1 << 20
	// Each part counts against the client's rate limiter. So there are no more parts than client-go would request pages, and
	// few enough that the parts and a watch fit into its default burst of 10.
	pageItems, maxParts = 500, 8
)

// parts is a list, with its items in compressed blocks.
type parts struct {
	blocks []block
	items  int
	// open holds the items that are not yet in a block. scratch is the buffer for compressing them.
	open, scratch []byte
	// wrap puts the list's envelope and metadata around some items.
	wrap func(items io.Reader, length int) io.Reader
}

type block struct {
	compressed []byte
	length     int
}

// endItem is called after an item has been appended to open.
func (p *parts) endItem() {
	p.items++
	if len(p.open) >= blockBytes {
		p.endBlock()
	}
}

// endBlock compresses the open items. It must also be called after the last item.
func (p *parts) endBlock() {
	if len(p.open) > 0 {
		p.scratch = s2.Encode(p.scratch[:cap(p.scratch)], p.open)
		p.blocks = append(p.blocks, block{bytes.Clone(p.scratch), len(p.open)})
		p.open = p.open[:0]
	}
}

func (p *parts) count() int {
	pages := (p.items + pageItems - 1) / pageItems
	return max(min(len(p.blocks), pages, maxParts), 1)
}

func (p *parts) blocksOf(part int) []block {
	return p.blocks[part*len(p.blocks)/p.count() : (part+1)*len(p.blocks)/p.count()]
}

func (p *parts) part(number int) io.Reader { return p.list(slices.Clone(p.blocksOf(number))) }
func (p *parts) drop(number int)           { clear(p.blocksOf(number)) }

// whole returns the unsplit list. It frees each block after reading it, so it can be called only once.
func (p *parts) whole() io.Reader { return p.list(p.blocks) }

func (p *parts) list(blocks []block) io.Reader {
	length := 0
	for _, b := range blocks {
		length += b.length
	}
	return p.wrap(&blockReader{blocks: blocks}, length)
}

// blockReader decompresses one block at a time.
type blockReader struct {
	blocks         []block
	buffer, unread []byte
}

func (r *blockReader) Read(into []byte) (n int, err error) {
	if len(r.unread) == 0 {
		if len(r.blocks) == 0 {
			return 0, io.EOF
		}
		r.buffer, err = s2.Decode(r.buffer[:cap(r.buffer)], r.blocks[0].compressed)
		r.blocks[0] = block{}
		r.blocks, r.unread = r.blocks[1:], r.buffer
	}
	n = copy(into, r.unread)
	r.unread = r.unread[n:]
	return n, err
}
