package object

import (
	"reflect"
	"sync"
	"sync/atomic"
	"weak"

	"k8s.io/apimachinery/pkg/runtime"
)

// Shared is a packed Value for readers who may keep its object, as an informer's do.
// Any goroutine may use it. Its pool must have no memory bound.
//
// Invariant: at most one decoded copy is alive. So readers who keep it cost one copy together.
type Shared struct {
	Value
	// lastGet is the pool's clock at the last Get that found it cold.
	lastGet atomic.Int64

	// mu guards last, and makes readers wait for one unpacking.
	mu sync.Mutex
	// last points to the first byte of the copy, which is a value of type kind.
	last weak.Pointer[byte]
	kind reflect.Type
}

// Share makes s, which is new, the value of an object. If that does not pack, Share reports false, and s is of no use.
func (p *Pool) Share(s *Shared, obj runtime.Object) bool {
	pointer := reflect.ValueOf(obj)
	if pointer.Kind() != reflect.Pointer {
		return false
	}
	p.Hold(&s.Value, Item{Object: obj})
	if !s.IsPacked() {
		return false
	}
	s.kind = pointer.Type().Elem()
	s.remember(obj)
	return true
}

func (s *Shared) remember(obj runtime.Object) {
	s.last = weak.Make((*byte)(reflect.ValueOf(obj).UnsafePointer()))
}

// Object returns the decoded copy, and does not keep it alive.
func (s *Shared) Object() runtime.Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	if alive := s.last.Value(); alive != nil {
		return reflect.NewAt(s.kind, reflect.ValueOf(alive).UnsafePointer()).Interface().(runtime.Object)
	}
	obj := s.packed.LooseObject()
	s.remember(obj)
	return obj
}

// Get is Object, but from the second call within a minute the copy is kept as a listed one is.
// The first keeps nothing, because a controller that starts reads each object once.
func (p *Pool) Get(s *Shared) runtime.Object {
	now := p.clock.Load()
	if d, obj := s.peek(); obj != nil {
		d.touch(now)
		return obj
	}
	if now-s.lastGet.Swap(now) > int64(DecodedLifetime) {
		return s.Object()
	}
	return p.decodedOf(&s.Value).get(s.Object)
}
