package delivery

import (
	"bufio"
	"io"
	"sync"

	"github.com/freshet-io/freshet/internal/monitor"
)

// gatherBytes is four TLS records. It also bounds the memory that a stalled client of an uncompressed response holds.
const gatherBytes = 64 << 10

var buffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, gatherBytes) }}

// gatherer joins small writes. It has a buffer only from a write to the next flush.
type gatherer struct {
	client io.Writer
	buffer *bufio.Writer
	sent   *monitor.Counter
	// err is the first failure to write to the client. Nothing is sent after it.
	err error
}

func (g *gatherer) Write(p []byte) (n int, _ error) {
	if g.err != nil || len(p) == 0 {
		return 0, g.err
	}
	if g.buffer == nil {
		g.buffer = buffers.Get().(*bufio.Writer)
		g.buffer.Reset(g.client)
	}
	n, g.err = g.buffer.Write(p)
	g.sent.Add(int64(n))
	return n, g.err
}

func (g *gatherer) flush() {
	if g.buffer == nil {
		return
	}
	g.err = g.buffer.Flush()
	g.buffer.Reset(nil)
	buffers.Put(g.buffer)
	g.buffer = nil
}
