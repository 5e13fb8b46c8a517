package view

import (
	"context"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/internal/base/corrupt"
)

// Visible reports whether one user may see the served object that has these
// labels and fields. It is called for each object of a list and each event of a
// watch, so it must be quick, and never wait.
type Visible func(labels.Labels, fields.Fields) bool

// visibleTo returns what the request's user may see, or nil for everything.
func (s *shape) visibleTo(ctx context.Context) (Visible, error) {
	if s.access == nil {
		return nil, nil
	}
	visible, err := s.access(ctx)
	if visible == nil || err != nil {
		return nil, err
	}
	// A watch calls it outside the request's goroutine, where a panic would end the server.
	return func(l labels.Labels, f fields.Fields) bool {
		defer corrupt.Recover(f.Get("metadata.name"), new(error))
		return visible(l, f)
	}, nil
}

// shows applies the result of visibleTo to an object.
func (s *shape) shows(visible Visible, obj runtime.Object) (bool, error) {
	if visible == nil {
		return true, nil
	}
	theirLabels, theirFields, err := s.attrs(obj)
	return err == nil && visible(theirLabels, theirFields), err
}
