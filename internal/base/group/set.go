package group

import (
	"maps"
	"slices"
	"sync"
)

// Set holds members that come and go. The zero value is empty.
// Any goroutine may use it.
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

// Members returns those that the set has now.
func (s *Set[T]) Members() []T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.members))
}
