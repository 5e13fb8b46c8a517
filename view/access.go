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

// AccessChanges tells views that their Access would now answer otherwise. Call a method once the rules have changed, on each replica.
// The watches of those users then get 410, and so do their reads from an earlier revision. All others go on.
//
// The zero value is ready. Any number of views and goroutines may use one.
type AccessChanges struct{ trackers group.Set[*join.Tracker] }

// ForUsers takes their names.
func (a *AccessChanges) ForUsers(names ...string) {
	for _, tracker := range a.trackers.Members() {
		tracker.UsersChanged(names)
	}
}

// ForGroups concerns the users who are in any of them.
func (a *AccessChanges) ForGroups(names ...string) {
	for _, tracker := range a.trackers.Members() {
		tracker.GroupsChanged(names)
	}
}

// ForEveryone concerns all users but the control plane.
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
