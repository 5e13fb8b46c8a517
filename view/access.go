package view

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/view/internal/access"
	"github.com/freshet-io/freshet/view/internal/join"
)

// Visible reports whether one user may see the served object that has these
// labels and fields. It is called for each object of a list and each event of a
// watch, so it must be quick, and never wait.
type Visible func(labels.Labels, fields.Fields) bool

// AccessChanges tells views that their Access function would now give another answer. Call one of its methods on each
// replica, after the rules have changed. The watches of the users concerned then get 410, and so do their reads from
// an earlier revision. Other users are not affected.
//
// The zero value is ready to use. Any number of views and goroutines may share one.
type AccessChanges struct{ trackers group.Set[*join.Tracker] }

// ForUsers reports a change for the users with these names.
func (a *AccessChanges) ForUsers(names ...string) {
	for _, tracker := range a.trackers.Members() {
		tracker.UsersChanged(names)
	}
}

// ForGroups reports a change for every member of these groups.
func (a *AccessChanges) ForGroups(names ...string) {
	for _, tracker := range a.trackers.Members() {
		tracker.GroupsChanged(names)
	}
}

// ForEveryone reports a change for all users except the control plane.
func (a *AccessChanges) ForEveryone() {
	for _, tracker := range a.trackers.Members() {
		tracker.AllChanged()
	}
}

// DefaultControlPlane returns the users as which kube-controller-manager reads every resource: its own user, and the
// service accounts of the garbage collector and of the namespace, quota and storage migration controllers.
func DefaultControlPlane() []string { return access.DefaultControlPlane() }

func (c *Config[S]) controlPlane() access.ControlPlane {
	if c.ControlPlane == nil {
		return access.DefaultControlPlane()
	}
	return slices.DeleteFunc(slices.Clone(c.ControlPlane), func(name string) bool { return name == "" })
}

// accessPolicy takes a nil engine for a view without one.
func (c *Config[S]) accessPolicy(engine *join.Engine) *access.Policy {
	policy := &access.Policy{ControlPlane: c.controlPlane(), Engine: engine, CanChange: c.followsAccess()}
	switch {
	case c.Access != nil:
		policy.Decide = func(ctx context.Context, _ *join.Lookup) (access.Visible, error) { return c.Access(ctx) }
	case c.AccessJoined != nil:
		policy.Decide = func(ctx context.Context, lookup *join.Lookup) (access.Visible, error) {
			return c.AccessJoined(ctx, (*Lookup)(lookup))
		}
	}
	return policy
}
