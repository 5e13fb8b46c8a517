package pack

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/bits"
	"net/netip"
	"reflect"
	"slices"
	"time"
	"unique"
	"unsafe"

	"k8s.io/apimachinery/pkg/runtime"
)

// trailerBytes ends a flat object with the length of its interned texts.
const trailerBytes = 4

// flattener writes a value as bytes, and estimates its memory on the way. It is not safe for concurrent use.
type flattener struct {
	out []byte
	// interned has the texts of the unique handles. They go last, so that an unpacked object need not keep them a second time.
	interned []byte
	// heap is the memory that a copy of the value takes.
	heap  int
	depth int
	// failure, if set, says what cannot be packed. out is then invalid, and path has the enclosing fields, innermost first.
	failure string
	path    []string
	// keys is a stack of the sorted keys of the maps that are being written.
	keys []string

	// largeBytes is the size of the large strings.
	largeBytes int
	// apart means that large strings go to large, and out has only a mark for each.
	apart bool
	large []string
}

func (f *flattener) object(obj runtime.Object, apart bool) {
	*f = flattener{out: f.out[:0], interned: f.interned[:0], keys: f.keys, apart: apart}
	f.dynamic(reflect.ValueOf(obj))
	f.out = binary.LittleEndian.AppendUint32(append(f.out, f.interned...), uint32(len(f.interned)))
}

func (f *flattener) failed() bool { return f.failure != "" }

func (f *flattener) number(n uint64) {
	if n < 0x80 {
		f.out = append(f.out, byte(n)) // Nearly all are so small.
		return
	}
	f.out = binary.AppendUvarint(f.out, n)
}

func (f *flattener) text(s string) {
	if len(s) < largeString {
		f.inline(s)
		return
	}
	f.largeBytes += len(s)
	f.heap += len(s)
	if f.apart {
		f.number(largeString)
		f.large = append(f.large, s)
		return
	}
	f.number(uint64(len(s)))
	f.out = append(f.out, s...)
}

func (f *flattener) inline(s string) {
	f.number(uint64(len(s)))
	f.out = append(f.out, s...)
	f.heap += allocation(len(s))
}

// handle writes the text of a unique.Handle. It counts the text as the object's own memory, as v0.37's plain bytes are
// counted, so that both minors pack the same objects.
func (f *flattener) handle(text string) {
	f.number(uint64(len(text)))
	f.interned = append(f.interned, text...)
	f.heap += allocation(len(text))
}

// descend reports false if nothing more should be written. Otherwise the caller must lower depth again.
func (f *flattener) descend() bool {
	if f.depth == maxDepth {
		f.failure = "a cycle"
	}
	if !f.failed() {
		f.depth++
	}
	return !f.failed()
}

func (f *flattener) value(l *layout, p unsafe.Pointer) {
	if !f.descend() {
		return
	}
	for first := 0; first < len(l.leaves) && !f.failed(); first += 8 {
		group := l.group(first, p)
		f.out = append(f.out, group)
		for ; group != 0; group &= group - 1 {
			leaf := &l.leaves[first+bits.TrailingZeros8(group)]
			f.leaf(leaf, unsafe.Add(p, leaf.offset))
			if f.failed() {
				f.path = append(f.path, leaf.name)
				break
			}
		}
	}
	f.depth--
}

func (f *flattener) leaf(l *leaf, p unsafe.Pointer) {
	switch l.kind {
	case bits8:
		f.number(uint64(*(*uint8)(p)))
	case bits16:
		f.number(uint64(*(*uint16)(p)))
	case bits32:
		f.number(uint64(*(*uint32)(p)))
	case bits64:
		f.number(*(*uint64)(p))
	case text:
		f.text(*(*string)(p))
	case byteSlice:
		data := *(*[]byte)(p)
		f.inline(unsafe.String(unsafe.SliceData(data), len(data)))
	case pointer:
		f.heap += allocation(int(l.elem.size))
		f.value(l.elem, *(*unsafe.Pointer)(p))
	case slice:
		f.slice(l.elem, (*sliceHeader)(p))
	case stringMap:
		writeMap(f, *(*map[string]string)(p), f.text)
	case otherMap:
		f.otherMap(l, reflect.NewAt(l.typ, p).Elem())
	case numberMap:
		f.numberMap(l, reflect.NewAt(l.typ, p).Elem())
	case jsonMap:
		writeMap(f, *(*map[string]document)(p), f.document)
	case jsonValue:
		f.document(*(*document)(p))
	case otherInterface:
		f.dynamic(reflect.NewAt(l.typ, p).Elem().Elem())
	case timeZone:
		f.timeZone(*(**time.Location)(p))
	case uniqueText:
		f.handle((*unique.Handle[string])(p).Value())
	case address:
		text, _ := (*netip.Addr)(p).MarshalBinary() // It never fails.
		f.inline(string(text))
	case messageInfo:
		f.number(messageInfos.numberOf(*(*unsafe.Pointer)(p)))
	case opaque:
		f.failure = "a " + l.typ.String()
	}
}

func (f *flattener) slice(elem *layout, s *sliceHeader) {
	f.number(uint64(s.len))
	f.heap += allocation(s.len * int(elem.size))
	for i := range uintptr(s.len) {
		f.value(elem, unsafe.Add(s.data, i*elem.size))
	}
}

func (f *flattener) timeZone(zone *time.Location) {
	switch zone {
	case time.Local:
		f.number(zoneLocal)
	case time.UTC:
		f.number(zoneUTC)
	default:
		f.fixedZone(zone)
	}
}

// fixedZone writes a zone with a fixed offset, as time.Parse creates. A zone with rules would take kilobytes in each object.
func (f *flattener) fixedZone(zone *time.Location) {
	name, offset := time.Time{}.In(zone).Zone()
	if !reflect.DeepEqual(zone, time.FixedZone(name, offset)) {
		f.failure = "the time zone " + zone.String()
		return
	}
	const zoneBytes = 160
	f.heap += zoneBytes
	f.number(zoneFixed)
	f.text(name)
	f.number(uint64(offset))
}

// dynamic writes a value with its type.
func (f *flattener) dynamic(v reflect.Value) {
	l := layoutOf(v.Type())
	f.number(uint64(l.id))
	addressable := reflect.New(l.typ)
	addressable.Elem().Set(v)
	f.value(l, addressable.UnsafePointer())
}

func writeMap[V string | document](f *flattener, m map[string]V, write func(V)) {
	f.number(uint64(len(m)))
	f.heap += mapAllocation(len(m), 32)
	first := len(f.keys)
	for key := range m {
		f.keys = append(f.keys, key)
	}
	f.eachKey(first, func(key string) { write(m[key]) })
}

// eachKey writes the keys from first on, each followed by its value, and takes them off the stack.
// It sorts them, so that similar objects give similar bytes.
func (f *flattener) eachKey(first int, writeValue func(key string)) {
	keys := f.keys[first:]
	slices.Sort(keys)
	for _, key := range keys {
		f.text(key)
		writeValue(key)
	}
	clear(f.keys[first:])
	f.keys = f.keys[:first]
}

func (f *flattener) otherMap(l *leaf, m reflect.Value) {
	f.number(uint64(m.Len()))
	f.heap += mapAllocation(m.Len(), int(l.key.size+l.elem.size))
	key, elem := reflect.New(l.key.typ).Elem(), reflect.New(l.elem.typ)
	first := len(f.keys)
	for entries := m.MapRange(); entries.Next(); {
		key.SetIterKey(entries)
		f.keys = append(f.keys, key.String())
	}
	f.eachKey(first, func(name string) {
		key.SetString(name)
		elem.Elem().Set(m.MapIndex(key))
		f.value(l.elem, elem.UnsafePointer())
	})
}

// numberMap sorts its keys, as eachKey does.
func (f *flattener) numberMap(l *leaf, m reflect.Value) {
	f.number(uint64(m.Len()))
	f.heap += mapAllocation(m.Len(), int(l.key.size+l.elem.size))
	keys := m.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int { return cmp.Compare(numberOf(a), numberOf(b)) })
	key, elem := reflect.New(l.key.typ), reflect.New(l.elem.typ)
	for _, next := range keys {
		key.Elem().Set(next)
		elem.Elem().Set(m.MapIndex(next))
		f.value(l.key, key.UnsafePointer())
		f.value(l.elem, elem.UnsafePointer())
	}
}

func numberOf(key reflect.Value) uint64 {
	switch {
	case key.CanInt():
		return uint64(key.Int())
	case key.CanUint():
		return key.Uint()
	case key.Bool():
		return 1
	}
	return 0
}

// boxed is the memory of a string or a number in an interface.
const boxed = 16

func (f *flattener) document(d document) {
	if f.descend() {
		f.tagged(d)
		f.depth--
	}
}

func (f *flattener) tagged(d document) {
	switch v := d.(type) {
	case nil:
		f.number(tagNull)
		return
	case bool:
		tag := tagFalse
		if v {
			tag = tagTrue
		}
		f.number(uint64(tag))
		return
	case string:
		f.number(tagString)
		f.text(v)
		f.heap += boxed
		return
	case int64:
		f.number(tagInt)
		f.number(uint64(v))
		return
	case float64:
		f.number(tagFloat)
		f.number(math.Float64bits(v))
		return
	case map[string]document:
		if v != nil {
			f.number(tagMap)
			writeMap(f, v, f.document)
			return
		}
	case []document:
		if v != nil {
			f.number(tagList)
			f.list(v)
			return
		}
	}
	f.number(tagOther)
	f.dynamic(reflect.ValueOf(d))
}

func (f *flattener) list(items []document) {
	f.number(uint64(len(items)))
	f.heap += int(unsafe.Sizeof(items)) + allocation(len(items)*boxed)
	for _, item := range items {
		f.document(item)
	}
}

// allocation estimates the memory that Go's allocator uses for a request of this size.
func allocation(bytes int) int { return (bytes + bytes/16 + 7) &^ 7 }

// mapAllocation estimates a map's memory. Its slots come in powers of two, and
// all but the smallest map keep an eighth of them free.
func mapAllocation(entries, entrySize int) int {
	const header = 48
	if entries == 0 {
		return header
	}
	slots := 8
	if entries > slots {
		slots = 1 << bits.Len(uint((entries*8-1)/7))
	}
	return header + allocation(slots*(entrySize+1))
}
