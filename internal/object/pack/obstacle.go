package pack

import (
	"slices"
	"strings"
)

// maxPath bounds the fields that an Obstacle names. The path to a cycle has hundreds.
const maxPath = 12

// Obstacle is the part of an object that cannot be copied safely, so that the object cannot be packed.
type Obstacle struct {
	// Field is its path in Go's names, such as "Spec.Routes.state".
	Field string
	// Reason says what the field holds.
	Reason string
}

// obstacle describes why the flattener has failed.
func (f *flattener) obstacle() *Obstacle {
	path := slices.DeleteFunc(f.path, func(name string) bool { return name == "" })
	slices.Reverse(path)
	return &Obstacle{Field: strings.Join(path[:min(len(path), maxPath)], "."), Reason: f.failure}
}
