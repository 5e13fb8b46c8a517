package object

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/internal/object/pack"
)

const (
	// formatLifetime is how long a format's encodings are kept after its last use.
	formatLifetime = time.Hour
	// maxFormats bounds the formats of one pool.
	maxFormats = 4
	// keptOverhead is what a kept encoding takes beside its bytes.
	keptOverhead = 48
)

// format is one way to encode initial events, such as JSON in one version.
type format struct {
	id         runtime.Identifier
	compressor pack.Compressor
	// used is the pool's clock at its last use.
	used  atomic.Int64
	ended atomic.Bool
}

// formats is the set of formats in use. It is safe for concurrent use.
type formats struct {
	// mu serializes the writers of all. Readers take no lock.
	mu  sync.Mutex
	all atomic.Pointer[[]*format]
	// ending is true if the last call of expire ended a format.
	ending bool
}

func (fs *formats) list() []*format {
	if all := fs.all.Load(); all != nil {
		return *all
	}
	return nil
}

func (fs *formats) find(id runtime.Identifier) *format {
	for _, f := range fs.list() {
		if f.id == id {
			return f
		}
	}
	return nil
}

// touch finds a format and records its use. It returns nil if the format is not in use.
func (fs *formats) touch(id runtime.Identifier, now int64) *format {
	f := fs.find(id)
	if f != nil && f.used.Load() != now {
		f.used.Store(now)
	}
	return f
}

// use finds or adds a format. It returns nil if there are too many.
func (fs *formats) use(id runtime.Identifier, now int64) *format {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f := fs.find(id); f != nil || len(fs.list()) == maxFormats {
		return f
	}
	f := &format{id: id}
	f.used.Store(now)
	fs.all.Store(new(append(slices.Clone(fs.list()), f)))
	return f
}

// expire ends the unused formats, and reports whether values may still have encodings in an ended format. It reports true
// twice in a row, because an encoding may be added during the first sweep.
func (fs *formats) expire(now time.Time) (ended bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	var left []*format
	for _, f := range fs.list() {
		if now.Sub(time.Unix(0, f.used.Load())) > formatLifetime {
			f.ended.Store(true)
		} else {
			left = append(left, f)
		}
	}
	before := fs.ending
	fs.ending = len(left) < len(fs.list())
	fs.all.Store(&left)
	return before || fs.ending
}

// keptEncoding is a value's initial event in one format, packed. It never changes.
type keptEncoding struct {
	format *format
	packed pack.Bytes
	next   *keptEncoding
}

func (k *keptEncoding) bytes() int { return keptOverhead + k.packed.Heap() }

// find returns nil if the list from k on lacks the format.
func (k *keptEncoding) find(f *format) *keptEncoding {
	for k != nil && k.format != f {
		k = k.next
	}
	return k
}

// total is the memory of the list from k on.
func (k *keptEncoding) total() (bytes int) {
	for ; k != nil; k = k.next {
		bytes += k.bytes()
	}
	return bytes
}

// room returns the size of the largest encoding that a value may still keep, or zero if an attempt is not worthwhile.
func (p *Pool) room(v *Value) int {
	// If the object does not compress, its encodings will not compress either.
	if !v.is(sent) || v.is(retired|full) || !v.IsPacked() && !p.config.KeepDecoded {
		return 0
	}
	room := v.allowance() - v.packed.Heap() - v.kept.Load().total()
	// An encoding has the large strings in it, and text rarely packs to a sixteenth.
	if room < keptOverhead+v.largeBytes()/16 || !p.config.Memory.HasRoom(room) {
		return 0
	}
	return room
}

// keep adds an encoding to a value, if there is room for it packed.
func (p *Pool) keep(v *Value, id runtime.Identifier, data []byte) (kept bool) {
	room := p.room(v)
	if room == 0 {
		return false
	}
	f := p.formats.use(id, p.clock.Load())
	if f == nil {
		return false
	}
	k := &keptEncoding{format: f, packed: f.compressor.Compress(data), next: v.kept.Load()}
	if k.bytes() > room {
		v.flags.Or(full)
		return false
	}
	if k.next.find(f) != nil {
		return true
	}
	if !p.config.Memory.Take(k.bytes()) {
		return false
	}
	// If another watcher wins this race, a later watch-list keeps the encoding.
	if !v.kept.CompareAndSwap(k.next, k) {
		p.config.Memory.Release(k.bytes())
		return false
	}
	// Retire may have run just before the swap, and missed this encoding.
	if v.is(retired) {
		p.dropKept(v, func(*format) bool { return true })
	}
	return true
}

// dropKept drops a value's encodings in some formats.
func (p *Pool) dropKept(v *Value, drop func(*format) bool) {
	for {
		first := v.kept.Load()
		var left *keptEncoding
		freed := 0
		for k := first; k != nil; k = k.next {
			if drop(k.format) {
				freed += k.bytes()
			} else {
				left = &keptEncoding{k.format, k.packed, left}
			}
		}
		if freed == 0 || v.kept.CompareAndSwap(first, left) {
			p.config.Memory.Release(freed)
			return
		}
	}
}
