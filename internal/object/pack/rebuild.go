package pack

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"
	"unique"
	"unsafe"

	"k8s.io/apimachinery/pkg/runtime"
)

var errMalformed = errors.New("the packed bytes are malformed")

// rebuilder reads what a flattener wrote. It is not safe for concurrent use.
type rebuilder struct {
	// in has the leaves, and interned what is left of the unique handles' texts.
	in, interned string
	// at is the offset of the next byte of in. Reslicing in would cost a write barrier while the garbage collector runs.
	at    int
	depth int
	// failed says that in was malformed. From then on, all that is read is zero.
	failed bool
	// borrow makes strings and bytes parts of in, which saves their allocations and keeps all of it alive.
	borrow bool
	// Short strings are copied into chunk, of which chunkTaken bytes are in use.
	chunk      []byte
	chunkTaken int
	// large has the strings that were held apart, and read is how many of them have been used.
	large []string
	read  int
}

// rebuild turns flat bytes into an object, and does not keep flat. If the leaves take at most borrowUpTo bytes, the object's
// strings share one copy of them.
func rebuild(flat []byte, large []string, borrowUpTo int) (runtime.Object, error) {
	all := unsafe.String(unsafe.SliceData(flat), len(flat))
	end := len(all) - trailerBytes
	if end < 0 || int64(binary.LittleEndian.Uint32(flat[end:])) > int64(end) {
		return nil, errMalformed
	}
	leaves := end - int(binary.LittleEndian.Uint32(flat[end:]))
	r := rebuilder{in: all[:leaves], interned: all[leaves:end], large: large, borrow: leaves <= borrowUpTo}
	if r.borrow {
		r.in = strings.Clone(r.in)
	}
	var root document
	r.dynamic(reflect.ValueOf(&root).Elem())
	obj, isObject := root.(runtime.Object)
	if !isObject || r.failed || r.left() > 0 || r.interned != "" {
		return nil, errMalformed
	}
	return obj, nil
}

func (r *rebuilder) fail() {
	r.failed = true
	r.at = len(r.in)
}

func (r *rebuilder) left() int { return len(r.in) - r.at }

func (r *rebuilder) number() (n uint64) {
	for shift := 0; shift < 64; shift += 7 {
		next := r.byte()
		n |= uint64(next&0x7f) << shift
		if next < 0x80 {
			return n
		}
	}
	r.fail()
	return 0
}

// count reads a number of elements, each of which takes at least one byte.
func (r *rebuilder) count() int {
	n := r.number()
	if n > uint64(r.left()) {
		r.fail()
		return 0
	}
	return int(n)
}

func (r *rebuilder) byte() byte {
	if r.at >= len(r.in) {
		r.failed = true
		return 0
	}
	r.at++
	return r.in[r.at-1]
}

// take returns the next n bytes without copying them. At least n bytes must be left.
func (r *rebuilder) take(n int) string {
	r.at += n
	return r.in[r.at-n : r.at]
}

func (r *rebuilder) text() string {
	length := r.number()
	if length == largeString && r.read < len(r.large) {
		r.read++
		return r.large[r.read-1]
	}
	if length > uint64(r.left()) {
		r.fail()
		return ""
	}
	s := r.take(int(length))
	if r.borrow {
		return s
	}
	return r.clone(s)
}

// chunkBytes is the size of the chunks that short strings share. Chunks save most allocations, and bound the memory that one
// string keeps alive.
const chunkBytes = 128

func (r *rebuilder) clone(s string) string {
	if s == "" || len(s) > chunkBytes/2 {
		return strings.Clone(s)
	}
	if r.chunkTaken+len(s) > len(r.chunk) {
		r.chunk, r.chunkTaken = make([]byte, chunkBytes), 0
	}
	room := r.chunk[r.chunkTaken:]
	r.chunkTaken += copy(room, s)
	return unsafe.String(&room[0], len(s))
}

// bytes reads a byte slice, which may be borrowed from in. No string overlaps the result, so its owner may edit it.
func (r *rebuilder) bytes() []byte {
	s := r.take(r.count())
	if r.borrow && s != "" {
		return unsafe.Slice(unsafe.StringData(s), len(s))
	}
	return slices.Clip([]byte(s))
}

// descend reports false if nothing more should be read. Otherwise the caller must lower depth again.
func (r *rebuilder) descend() bool {
	if r.depth == maxDepth {
		r.fail()
	}
	if !r.failed {
		r.depth++
	}
	return !r.failed
}

// value fills in the zero value at p.
func (r *rebuilder) value(l *layout, p unsafe.Pointer) {
	if !r.descend() {
		return
	}
	for first := 0; first < len(l.leaves); first += 8 {
		for group := r.byte(); group != 0; group &= group - 1 {
			i := first + bits.TrailingZeros8(group)
			if i >= len(l.leaves) {
				r.fail()
				break
			}
			r.leaf(&l.leaves[i], unsafe.Add(p, l.leaves[i].offset))
		}
	}
	r.depth--
}

func (r *rebuilder) leaf(l *leaf, p unsafe.Pointer) {
	switch l.kind {
	case bits8:
		*(*uint8)(p) = uint8(r.number())
	case bits16:
		*(*uint16)(p) = uint16(r.number())
	case bits32:
		*(*uint32)(p) = uint32(r.number())
	case bits64:
		*(*uint64)(p) = r.number()
	case text:
		*(*string)(p) = r.text()
	case byteSlice:
		*(*[]byte)(p) = r.bytes()
	case pointer:
		target := newArray(l.elem.typ, 1)
		r.value(l.elem, target)
		*(*unsafe.Pointer)(p) = target
	case slice:
		r.slice(l, (*sliceHeader)(p))
	case stringMap:
		*(*map[string]string)(p) = readMap(r, r.text)
	case otherMap, numberMap:
		*(*unsafe.Pointer)(p) = r.otherMap(l).UnsafePointer()
	case jsonMap:
		*(*map[string]document)(p) = readMap(r, r.document)
	case jsonValue:
		*(*document)(p) = r.document()
	case otherInterface:
		r.dynamic(reflect.NewAt(l.typ, p).Elem())
	case timeZone:
		*(**time.Location)(p) = r.timeZone()
	case uniqueText:
		*(*unique.Handle[string])(p) = r.handle()
	case address:
		if (*netip.Addr)(p).UnmarshalBinary([]byte(r.take(r.count()))) != nil {
			r.fail()
		}
	case messageInfo:
		*(*unsafe.Pointer)(p) = messageInfos.at(r.number())
	case opaque:
		r.fail()
	}
}

func (r *rebuilder) slice(l *leaf, s *sliceHeader) {
	n := r.count()
	*s = sliceHeader{newArray(l.elem.typ, n), n, n}
	for i := range uintptr(n) {
		r.value(l.elem, unsafe.Add(s.data, i*l.elem.size))
	}
}

func (r *rebuilder) handle() unique.Handle[string] {
	length := r.number()
	if length > uint64(len(r.interned)) {
		r.fail()
		length = 0
	}
	text := r.interned[:length]
	r.interned = r.interned[length:]
	return unique.Make(text) // That copies a text which is new.
}

func (r *rebuilder) timeZone() *time.Location {
	switch r.number() {
	case zoneLocal:
		return time.Local
	case zoneFixed:
		return time.FixedZone(r.text(), int(r.number()))
	}
	return time.UTC
}

// dynamic reads a value with its type into an interface.
func (r *rebuilder) dynamic(into reflect.Value) {
	l := layoutByID(r.number())
	if l == nil || !l.typ.AssignableTo(into.Type()) {
		r.fail()
		return
	}
	v := reflect.New(l.typ)
	r.value(l, v.UnsafePointer())
	into.Set(v.Elem())
}

func readMap[V string | document](r *rebuilder, read func() V) map[string]V {
	n := r.count()
	m := make(map[string]V, n)
	for range n {
		key := r.text()
		m[key] = read()
	}
	return m
}

func (r *rebuilder) otherMap(l *leaf) reflect.Value {
	n := r.count()
	m := reflect.MakeMapWithSize(l.typ, n)
	key, elem := reflect.New(l.key.typ).Elem(), reflect.New(l.elem.typ)
	for range n {
		if l.kind == numberMap {
			key.SetZero()
			r.value(l.key, key.Addr().UnsafePointer())
		} else {
			key.SetString(r.text())
		}
		elem.Elem().SetZero()
		r.value(l.elem, elem.UnsafePointer())
		m.SetMapIndex(key, elem.Elem())
	}
	return m
}

func (r *rebuilder) document() (d document) {
	if r.descend() {
		d = r.tagged()
		r.depth--
	}
	return d
}

func (r *rebuilder) tagged() document {
	switch tag := r.number(); tag {
	case tagNull:
		return nil
	case tagFalse, tagTrue:
		return tag == tagTrue
	case tagString:
		return r.text()
	case tagInt:
		return int64(r.number())
	case tagFloat:
		return math.Float64frombits(r.number())
	case tagMap:
		return readMap(r, r.document)
	case tagList:
		items := make([]document, r.count())
		for i := range items {
			items[i] = r.document()
		}
		return items
	}
	var other document
	r.dynamic(reflect.ValueOf(&other).Elem())
	return other
}
