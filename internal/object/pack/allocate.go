package pack

import (
	"reflect"
	"unsafe"
)

// newArray allocates count zero values of a type. The result is not nil, even if count is zero.
//
// Package reflect would first look up the type of a pointer to them, which takes longer than the allocation.
func newArray(t reflect.Type, count int) unsafe.Pointer {
	type iface struct{ methods, descriptor unsafe.Pointer }
	return runtimeNewArray((*iface)(unsafe.Pointer(&t)).descriptor, count)
}

// The runtime keeps this name and signature for packages that link to it: https://go.dev/issue/67401.
//
//go:linkname runtimeNewArray reflect.unsafe_NewArray
func runtimeNewArray(descriptor unsafe.Pointer, count int) unsafe.Pointer
