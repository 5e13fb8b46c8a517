package pack

// This file knows the unexported fields of a message from protoc-gen-go.

import (
	"reflect"
	"sync"
	"unsafe"
)

func isOfProtobuf(t reflect.Type, name string) bool {
	return t.Name() == name && t.PkgPath() == "google.golang.org/protobuf/internal/impl"
}

// isUnknownFields reports whether a struct's field has the bytes that a message's decoder did not know.
func isUnknownFields(of reflect.Type, field reflect.StructField) bool {
	return field.Name == "unknownFields" && isOfProtobuf(of.Field(0).Type, "MessageState")
}

// messageInfos numbers the MessageInfo pointers that messages get on first use. There is one for each message type, so the
// table is bounded. A message would work without its pointer, but would not be reflect.DeepEqual to the original.
var messageInfos pointerTable

// pointerTable gives each pointer a permanent number. It is safe for concurrent use.
type pointerTable struct {
	mu       sync.RWMutex
	numbers  map[unsafe.Pointer]uint64
	pointers []unsafe.Pointer
}

func (t *pointerTable) numberOf(p unsafe.Pointer) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	number, known := t.numbers[p]
	if known {
		return number
	}
	if t.numbers == nil {
		t.numbers = map[unsafe.Pointer]uint64{}
	}
	number = uint64(len(t.pointers))
	t.numbers[p], t.pointers = number, append(t.pointers, p)
	return number
}

// at returns nil for an unknown number.
func (t *pointerTable) at(number uint64) unsafe.Pointer {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if number >= uint64(len(t.pointers)) {
		return nil
	}
	return t.pointers[number]
}
