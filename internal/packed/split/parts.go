package split

import (
	"io"

	"github.com/klauspost/compress/s2"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	// blockBytes is how much of a list is compressed at once. A part has at least one block.
	blockBytes = 1 << 20
	// Each part takes a turn at the client's rate limiter, whose default burst is 10.
	maxParts = 8
)

// readers has the formats that can be split.
var readers = map[string]func(io.Reader) (*parts, error){
	runtime.ContentTypeJSON:     readJSON,
	runtime.ContentTypeProtobuf: readProtobuf,
}

// parts is a list, with its items in compressed blocks.
type parts struct {
	blocks [][]byte
	// open has the items after the last block. scratch is where that is compressed.
	open, scratch []byte
	// wrap makes a whole list of some items.
	wrap func(items []byte) []byte
}

// endItem is called after an item has been appended to open.
func (p *parts) endItem() {
	if len(p.open) >= blockBytes {
		p.scratch = s2.Encode(p.scratch[:cap(p.scratch)], p.open)
		p.blocks = append(p.blocks, append([]byte(nil), p.scratch...))
		p.open = p.open[:0]
	}
}

func (p *parts) count() int { return min(max(len(p.blocks), 1), maxParts) }

// take returns a part, and lets go of its blocks.
func (p *parts) take(number int) ([]byte, error) {
	var items []byte
	blocks := p.blocks[number*len(p.blocks)/p.count() : (number+1)*len(p.blocks)/p.count()]
	for _, block := range blocks {
		var err error
		if p.scratch, err = s2.Decode(p.scratch[:cap(p.scratch)], block); err != nil {
			return nil, err
		}
		items = append(items, p.scratch...)
	}
	clear(blocks)
	if number == p.count()-1 {
		items = append(items, p.open...)
	}
	return p.wrap(items), nil
}
