package pack

import (
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"reflect"
	"slices"
	"strings"
	"time"
	"unique"
	"unsafe"

	"k8s.io/apimachinery/pkg/runtime"
)

var errMalformed = errors.New("the packed bytes are malformed")

// rebuilder undoes a flattener. It has one owner.
type rebuilder struct {
	// in is what is left to read.
	in    string
	depth int
	// failed says that in was malformed. From then on, all that is read is zero.
	failed bool
	// borrow makes strings and bytes parts of in, which saves their allocations and keeps all of it alive.
	borrow bool
	// parts, unless nil, has what the objects may share.
	parts *parts
	// heap is the memory that has been allocated, if there are parts.
	heap int
}

func (r *rebuilder) object() (runtime.Object, error) {
	var obj runtime.Object
	r.dynamic(reflect.ValueOf(&obj).Elem())
	if r.failed || r.in != "" {
		return nil, errMalformed
	}
	return obj, nil
}

func (r *rebuilder) fail() {
	r.failed = true
	r.in = ""
}

func (r *rebuilder) number() (n uint64) {
	for i := 0; i < len(r.in) && i < binary.MaxVarintLen64; i++ {
		n |= uint64(r.in[i]&0x7f) << (7 * i)
		if r.in[i] < 0x80 {
			r.in = r.in[i+1:]
			return n
		}
	}
	r.fail()
	return 0
}

// count reads the number of some things, each of which takes at least a byte.
func (r *rebuilder) count() int {
	n := r.number()
	if n > uint64(len(r.in)) {
		r.fail()
		return 0
	}
	return int(n)
}

// take returns the next bytes, which stay part of in.
func (r *rebuilder) take(n int) string {
	if n > len(r.in) {
		r.fail()
		return strings.Repeat("\x00", n)
	}
	taken := r.in[:n]
	r.in = r.in[n:]
	return taken
}

func (r *rebuilder) text() string {
	s := r.take(r.count())
	switch {
	case r.parts != nil:
		return r.shareText(s).plain
	case r.borrow:
		return s
	}
	return strings.Clone(s)
}

// shareText returns a string that equals s, and shares no memory with it.
func (r *rebuilder) shareText(s string) *sharedText {
	slot := r.parts.textSlot(s)
	if slot.plain != s {
		*slot = sharedText{plain: strings.Clone(s)}
		r.heap += allocation(len(s))
	}
	return slot
}

func (r *rebuilder) shareDocument(s string) document {
	slot := r.shareText(s)
	if slot.boxed == nil {
		slot.boxed = slot.plain
		r.heap += boxed
	}
	return slot.boxed
}

// handle counts a text only if it has not been seen lately, as the runtime shares those itself.
func (r *rebuilder) handle() unique.Handle[string] {
	h := unique.Make(r.take(r.count()))
	if r.parts == nil {
		return h
	}
	if slot := r.parts.textSlot(h.Value()); slot.plain != h.Value() {
		*slot = sharedText{plain: h.Value()}
		r.heap += handleBytes + allocation(len(slot.plain))
	}
	return h
}

// handleBytes is what the runtime keeps for each distinct handle.
const handleBytes = 128

// bytes may borrow too. No string overlaps the result, so its owner may change it.
func (r *rebuilder) bytes() []byte {
	s := r.take(r.count())
	if r.borrow && s != "" {
		return unsafe.Slice(unsafe.StringData(s), len(s))
	}
	r.heap += allocation(len(s))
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
		for group := r.take(1)[0]; group != 0; group &= group - 1 {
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
	case smallPointer:
		*(*unsafe.Pointer)(p) = r.newReference(l).data
	case pointer, stringMap, otherMap:
		*(*unsafe.Pointer)(p) = r.reference(l).data
	case slice:
		*(*sliceHeader)(p) = r.reference(l)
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
	case opaque:
		r.fail()
	}
}

// shareable reads the length of a part. It returns zero if the part is not to be shared.
func (r *rebuilder) shareable() int {
	header := r.take(2)
	length := int(header[0]) | int(header[1])<<8
	if r.parts == nil || r.failed || length == tooLong || length > len(r.in) {
		return 0
	}
	return length
}

// reference reads a slice, a pointer or a map, or finds an equal one. Only a slice has a length.
func (r *rebuilder) reference(l *leaf) sliceHeader {
	length := r.shareable()
	if length == 0 {
		return r.newReference(l)
	}
	flat := r.in[:length]
	slot := r.parts.typedSlot(flat)
	if slot.typ == l.typ && slot.flat == flat {
		r.take(length)
		return slot.part
	}
	part := r.newReference(l)
	*slot = typedPart{l.typ, flat, part}
	return part
}

func (r *rebuilder) newReference(l *leaf) sliceHeader {
	switch l.kind {
	case slice:
		return r.slice(l)
	case stringMap:
		return sliceHeader{data: reflect.ValueOf(readMap(r, r.text)).UnsafePointer()}
	case otherMap:
		return sliceHeader{data: r.otherMap(l).UnsafePointer()}
	}
	r.heap += allocation(int(l.elem.size))
	target := reflect.New(l.elem.typ).UnsafePointer()
	r.value(l.elem, target)
	return sliceHeader{data: target}
}

func (r *rebuilder) slice(l *leaf) sliceHeader {
	n := r.count()
	r.heap += allocation(n * int(l.elem.size))
	data := reflect.MakeSlice(l.typ, n, n).UnsafePointer()
	for i := range uintptr(n) {
		r.value(l.elem, unsafe.Add(data, i*l.elem.size))
	}
	return sliceHeader{data, n, n}
}

func (r *rebuilder) timeZone() *time.Location {
	if r.number() == zoneLocal {
		return time.Local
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
	r.heap += mapAllocation(n, 32)
	m := make(map[string]V, n)
	for range n {
		key := r.text()
		m[key] = read()
	}
	return m
}

func (r *rebuilder) otherMap(l *leaf) reflect.Value {
	n := r.count()
	r.heap += mapAllocation(n, int(l.key.size+l.elem.size))
	m := reflect.MakeMapWithSize(l.typ, n)
	key, elem := reflect.New(l.key.typ).Elem(), reflect.New(l.elem.typ)
	for range n {
		key.SetString(r.text())
		elem.Elem().SetZero()
		r.value(l.elem, elem.UnsafePointer())
		m.SetMapIndex(key, elem.Elem())
	}
	return m
}

func (r *rebuilder) document() document {
	tagged := r.in
	switch tag := r.number(); tag {
	case tagNull:
		return nil
	case tagFalse, tagTrue:
		return tag == tagTrue
	case tagString:
		if r.parts != nil {
			return r.shareDocument(r.take(r.count()))
		}
		return r.text()
	case tagInt:
		return int64(r.number())
	case tagFloat:
		return math.Float64frombits(r.number())
	case tagMap, tagList:
		return r.part(tag, tagged)
	}
	var other document
	r.dynamic(reflect.ValueOf(&other).Elem())
	return other
}

// part reads a map or a list, or finds an equal one. tagged is in from its tag on.
func (r *rebuilder) part(tag uint64, tagged string) document {
	length := r.shareable()
	if length == 0 {
		return r.newPart(tag)
	}
	flat := tagged[:len(tagged)-len(r.in)+length]
	slot := r.parts.slot(flat)
	if slot.flat == flat {
		r.take(length)
		return slot.part
	}
	part := r.newPart(tag)
	*slot = sharedPart{flat, part}
	return part
}

func (r *rebuilder) newPart(tag uint64) document {
	if !r.descend() {
		return nil
	}
	defer func() { r.depth-- }()
	if tag == tagMap {
		return readMap(r, r.document)
	}
	items := make([]document, r.count())
	r.heap += int(unsafe.Sizeof(items)) + allocation(len(items)*boxed)
	for i := range items {
		items[i] = r.document()
	}
	return items
}
