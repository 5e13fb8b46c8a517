package group

import "sync"

// Set holds members that come and go. The zero value is empty.
// Any goroutine may use it.
//
// Invariant: once a member's removal has returned, no Range is visiting it.
type Set[T comparable] struct {
	mu      sync.Mutex
	members map[T]struct{}
}

// Add adds a member, and returns the function that removes it.
func (s *Set[T]) Add(member T) (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.members == nil {
		s.members = map[T]struct{}{}
	}
	s.members[member] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.members, member)
	}
}

// Range calls visit for each member. visit must not add or remove one.
func (s *Set[T]) Range(visit func(T)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for member := range s.members {
		visit(member)
	}
}
