// Package pack compresses objects into bytes, and unpacks those bytes into equal objects.
//
//	object ─ flatten ─▶ bytes ─ compress against samples of its kind ─▶ Bytes
//
// It works on an object's memory, and not through a codec. So it is exact, also
// for 1.0 against 1 and for empty against nil, and unpacking runs none of the
// user's code: no conversion, no webhook, no key service. The bytes mean nothing
// outside the process, and are never stored.
//
// A value is written as its layout's leaves, in groups of eight. Each group starts with a bitmap of its non-zero leaves, and
// only those leaves follow.
//
// An unpacked object shares nothing that can be changed: not with another
// object, and not between its own fields.
package pack

import (
	"math/bits"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unique"
	"unsafe"
)

// maxDepth is far above that of any real object, and ends a cycle.
const maxDepth = 512

// A larger array is opaque, as each element takes a leaf.
const maxArray, maxArrayBytes = 256, 4096

// layout is a type as a flat list of leaves, with nested structs and arrays spelled out.
// It never changes once it is in the registry.
type layout struct {
	id     int
	typ    reflect.Type
	size   uintptr
	leaves []leaf
	// probes has a probe for each leaf. Most leaves are zero, and the probe is the cheap way to find that out.
	probes []probe
}

// probe is the memory that is zero exactly if its leaf is. Its width is zero where that takes reflection.
type probe struct{ offset, width uint32 }

// leaf is a part of a value that is not a struct.
type leaf struct {
	offset uintptr
	kind   kind
	typ    reflect.Type
	// name is the leaf's path within the layout's type. It is empty if that type is not a struct.
	name string
	// elem is set for a pointer, a slice, an otherMap and a numberMap, and key for the last two.
	key, elem *layout
}

type kind uint8

const (
	// opaque is a leaf that cannot be copied safely. An object can be packed only if all its opaque leaves are zero.
	opaque kind = iota
	bits8
	bits16
	bits32
	bits64
	text
	byteSlice
	slice
	pointer
	stringMap
	jsonMap
	otherMap
	numberMap
	jsonValue
	otherInterface
	timeZone
	// These are known to be safe to copy, also where they are unexported, as in v0.38's managed fields.
	uniqueText
	address
	messageInfo
)

// sliceHeader is how Go holds a slice.
type sliceHeader struct {
	data     unsafe.Pointer
	len, cap int
}

const wordBytes = uint32(unsafe.Sizeof(uintptr(0)))

func (l *leaf) probe() probe {
	offset := uint32(l.offset)
	switch l.kind {
	case opaque, address:
		return probe{}
	case bits8, bits16, bits32, bits64:
		return probe{offset, 1 << (l.kind - bits8)}
	case text:
		return probe{offset + wordBytes, wordBytes} // That is its length.
	}
	// Each of the rest is nil exactly if its first word is.
	return probe{offset, wordBytes}
}

// group returns a bitmap of the non-zero leaves in the value at p, for the eight leaves that start at first.
func (l *layout) group(first int, p unsafe.Pointer) (set uint8) {
	for i, probe := range l.probes[first:min(first+8, len(l.probes))] {
		var content uint64
		at := unsafe.Add(p, probe.offset)
		switch {
		case probe.width == 8:
			content = *(*uint64)(at)
		case probe.width == 4:
			content = uint64(*(*uint32)(at))
		case probe.width == 2:
			content = uint64(*(*uint16)(at))
		case probe.width == 1:
			content = uint64(*(*uint8)(at))
		case !l.leaves[first+i].isZero(p):
			content = 1
		}
		if content != 0 {
			set |= 1 << (i & 7)
		}
	}
	return set
}

// isZero is for a leaf without a probe, of the value at p.
func (l *leaf) isZero(p unsafe.Pointer) bool {
	return reflect.NewAt(l.typ, unsafe.Add(p, l.offset)).Elem().IsZero()
}

// registry has the layout of each type that has been packed, so the program's types bound it.
var registry struct {
	byType sync.Map
	byID   atomic.Pointer[[]*layout]
	// adding lets one goroutine at a time add layouts.
	adding sync.Mutex
}

func layoutOf(t reflect.Type) *layout {
	if known, ok := registry.byType.Load(t); ok {
		return known.(*layout)
	}
	registry.adding.Lock()
	defer registry.adding.Unlock()
	added := planner{}
	l := added.layout(t)

	// They refer to each other, so all are complete before any is published.
	var all []*layout
	if known := registry.byID.Load(); known != nil {
		all = slices.Clone(*known)
	}
	for _, one := range added {
		one.id = len(all)
		all = append(all, one)
	}
	registry.byID.Store(&all)
	for _, one := range added {
		registry.byType.Store(one.typ, one)
	}
	return l
}

// layoutByID returns nil for an unknown one.
func layoutByID(id uint64) *layout {
	all := registry.byID.Load()
	if all == nil || id >= uint64(len(*all)) {
		return nil
	}
	return (*all)[id]
}

// planner holds the layouts that are being made.
type planner map[reflect.Type]*layout

func (p planner) layout(t reflect.Type) *layout {
	if known, ok := registry.byType.Load(t); ok {
		return known.(*layout)
	}
	if p[t] == nil {
		l := &layout{typ: t, size: t.Size()}
		p[t] = l
		l.leaves = slices.Clone(p.leaves(nil, leaf{typ: t}, true)) // That drops the room to spare.
		l.probes = make([]probe, len(l.leaves))
		for i := range l.leaves {
			l.probes[i] = l.leaves[i].probe()
		}
	}
	return p[t]
}

// plainPackages lists the packages whose unexported pointers are known to be plain data. Any other unexported pointer may
// stand for an identity, which a copy would lose.
var plainPackages = []string{"k8s.io/apimachinery/pkg/api/resource", "gopkg.in/inf.v0", "math/big", "time"}

// leaves appends the leaves of the part l, whose kind is not set yet. mayFollow says whether the part's pointers may be
// followed.
func (p planner) leaves(into []leaf, l leaf, mayFollow bool) []leaf {
	t := l.typ
	l.kind = kindOf(t)
	if l.kind == opaque && t.Kind() == reflect.Struct {
		for field := range t.Fields() {
			inner := leaf{offset: l.offset + field.Offset, typ: field.Type, name: strings.TrimPrefix(l.name+"."+field.Name, ".")}
			into = p.leaves(into, inner, field.IsExported() || slices.Contains(plainPackages, field.PkgPath) || isUnknownFields(t, field))
		}
		return into
	}
	if t.Kind() == reflect.Array && t.Len() <= maxArray && t.Size() <= maxArrayBytes {
		for i := range uintptr(t.Len()) {
			into = p.leaves(into, leaf{offset: l.offset + i*t.Elem().Size(), typ: t.Elem(), name: l.name}, mayFollow)
		}
		return into
	}
	if l.kind > text && l.kind < uniqueText && !mayFollow {
		l.kind = opaque
	}
	switch l.kind {
	case pointer, slice:
		l.elem = p.layout(t.Elem())
	case otherMap, numberMap:
		l.key, l.elem = p.layout(t.Key()), p.layout(t.Elem())
	}
	return append(into, l)
}

func kindOf(t reflect.Type) kind {
	switch t {
	case reflect.TypeFor[*time.Location]():
		return timeZone
	case reflect.TypeFor[unique.Handle[string]]():
		return uniqueText
	case reflect.TypeFor[netip.Addr]():
		return address
	case reflect.TypeFor[document]():
		return jsonValue
	}
	switch k := t.Kind(); {
	case k == reflect.Pointer && isOfProtobuf(t.Elem(), "MessageInfo"):
		return messageInfo
	case k >= reflect.Bool && k <= reflect.Uint64, k == reflect.Float32, k == reflect.Float64:
		return bits8 + kind(bits.TrailingZeros(uint(t.Size())))
	case k == reflect.String:
		return text
	case k == reflect.Pointer:
		return pointer
	case k == reflect.Interface:
		return otherInterface
	case k == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return byteSlice
	case k == reflect.Slice && t.Elem().Size() > 0:
		return slice
	case k == reflect.Map:
		return kindOfMap(t)
	}
	return opaque
}

func kindOfMap(t reflect.Type) kind {
	switch {
	case t.ConvertibleTo(reflect.TypeFor[map[string]string]()):
		return stringMap
	case t.ConvertibleTo(reflect.TypeFor[map[string]document]()):
		return jsonMap
	case t.Key().Kind() == reflect.String:
		return otherMap
	case t.Key().Kind() >= reflect.Bool && t.Key().Kind() <= reflect.Uint64:
		return numberMap
	}
	return opaque
}

// document is any part of an unstructured object.
type document = any

// A document starts with a tag.
const (
	tagNull = iota
	tagFalse
	tagTrue
	tagString
	tagInt
	tagFloat
	tagMap
	tagList
	// tagOther is followed by a layout's id. It covers nil maps and lists too.
	tagOther
)

// These follow a time zone's bit.
const (
	zoneLocal = iota
	zoneUTC
	// zoneFixed is followed by a name and an offset.
	zoneFixed
)
