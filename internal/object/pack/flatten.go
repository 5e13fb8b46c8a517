package pack

import (
	"encoding/binary"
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

// flattener writes a value as bytes, and estimates its memory on the way. It has one owner.
type flattener struct {
	out []byte
	// heap is the memory that a copy of the value takes.
	heap  int
	depth int
	// failed says that the value cannot be packed, and that out is of no use.
	failed bool
	// keys is a stack of the sorted keys of the maps that are being written.
	keys []string

	// largeBytes is the size of the large strings.
	largeBytes int
	// apart says that those go to large, and that out has only a mark for each.
	apart bool
	large []unique.Handle[string]
}

func (f *flattener) object(obj runtime.Object, apart bool) {
	*f = flattener{out: f.out[:0], keys: f.keys, apart: apart}
	f.dynamic(reflect.ValueOf(obj))
}

func (f *flattener) number(n uint64) { f.out = binary.AppendUvarint(f.out, n) }

func (f *flattener) text(s string) {
	if len(s) < largeString {
		f.inline(s)
		return
	}
	f.largeBytes += len(s)
	if !f.apart {
		f.inline(s)
		return
	}
	f.number(largeString)
	f.large = append(f.large, unique.Make(s))
	f.heap += len(s)
}

func (f *flattener) inline(s string) {
	f.number(uint64(len(s)))
	f.out = append(f.out, s...)
	f.heap += allocation(len(s))
}

// descend reports false if nothing more should be written. Otherwise the caller must lower depth again.
func (f *flattener) descend() bool {
	f.failed = f.failed || f.depth == maxDepth
	if !f.failed {
		f.depth++
	}
	return !f.failed
}

func (f *flattener) value(l *layout, p unsafe.Pointer) {
	if !f.descend() {
		return
	}
	group := 0
	for i := range l.leaves {
		if i%8 == 0 {
			group = len(f.out)
			f.out = append(f.out, 0)
		}
		leaf := &l.leaves[i]
		at := unsafe.Add(p, leaf.offset)
		if !leaf.isZero(at) {
			f.out[group] |= 1 << (i % 8)
			f.leaf(leaf, at)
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
	case jsonMap:
		writeMap(f, *(*map[string]document)(p), f.document)
	case jsonValue:
		f.document(*(*document)(p))
	case otherInterface:
		f.dynamic(reflect.NewAt(l.typ, p).Elem().Elem())
	case timeZone:
		f.timeZone(*(**time.Location)(p))
	case uniqueText:
		f.inline((*unique.Handle[string])(p).Value())
	case opaque:
		f.failed = true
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
		f.failed = true
	}
}

// dynamic writes a value with its type.
func (f *flattener) dynamic(v reflect.Value) {
	l := layoutOf(v.Type())
	f.number(uint64(l.id))
	addressable := reflect.New(l.typ)
	addressable.Elem().Set(v)
	f.value(l, addressable.UnsafePointer())
}

// writeMap sorts the keys, so that similar objects give similar bytes.
func writeMap[V string | document](f *flattener, m map[string]V, write func(V)) {
	f.number(uint64(len(m)))
	f.heap += mapAllocation(len(m), 32)
	first := len(f.keys)
	for key := range m {
		f.keys = append(f.keys, key)
	}
	keys := f.keys[first:]
	slices.Sort(keys)
	for _, key := range keys {
		f.text(key)
		write(m[key])
	}
	clear(f.keys[first:])
	f.keys = f.keys[:first]
}

func (f *flattener) otherMap(l *leaf, m reflect.Value) {
	f.number(uint64(m.Len()))
	f.heap += mapAllocation(m.Len(), int(l.key.size+l.elem.size))
	keys := m.MapKeys()
	slices.SortFunc(keys, func(a, b reflect.Value) int { return strings.Compare(a.String(), b.String()) })
	elem := reflect.New(l.elem.typ)
	for _, key := range keys {
		f.text(key.String())
		elem.Elem().Set(m.MapIndex(key))
		f.value(l.elem, elem.UnsafePointer())
	}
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

// allocation estimates what Go sets aside for so many bytes.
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
