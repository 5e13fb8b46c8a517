package join

import (
	"sync"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/view/internal/source"
)

// Source is a source that engines can share. It is open while any engine uses it, and is safe for concurrent use.
type Source struct {
	// Name is for errors.
	Name string
	Open func() (source.Cached, error)

	mu     sync.Mutex
	users  int
	cached source.Cached
}

// Index finds a source's objects by the values that a function gives for each.
type Index struct {
	Source *Source
	Values func(runtime.Object) []string
	// Label is nil, or the key of the label whose value Values gives.
	Label *string
}

func (s *Source) acquire() (_ source.Cached, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users == 0 {
		if s.cached, err = s.Open(); err != nil {
			return source.Cached{}, err
		}
	}
	s.users++
	return s.cached, nil
}

func (s *Source) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users--
	if s.users == 0 {
		s.cached.Server.Close()
		s.cached = source.Cached{}
	}
}
