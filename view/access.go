package view

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/view/internal/join"
)

// Visible reports whether one user may see the served object that has these
// labels and fields. It is called for each object of a list and each event of a
// watch, so it must be quick, and never wait.
type Visible func(labels.Labels, fields.Fields) bool

const controllerAccount = serviceaccount.ServiceAccountUsernamePrefix + "kube-system:"

// DefaultControlPlane returns the users that kube-controller-manager reads every
// resource as: itself, the garbage collector, and the controllers of namespaces,
// quotas and storage migrations.
func DefaultControlPlane() []string {
	return []string{
		user.KubeControllerManager, controllerAccount + "generic-garbage-collector",
		controllerAccount + "namespace-controller", controllerAccount + "resourcequota-controller", controllerAccount + "storage-version-migrator-controller",
	}
}

func (v *View) isControlPlane(ctx context.Context) bool {
	return slices.Contains(v.controlPlane, userOf(ctx))
}

func userOf(ctx context.Context) string {
	if who, known := apirequest.UserFrom(ctx); known {
		return who.GetName()
	}
	return ""
}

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

// askAccess sets visible to what the request's user may see, or to nil for everything.
// If that can change, it only returns the question for the engine to ask.
func (v *View) askAccess(ctx context.Context, visible *func(labels.Labels, fields.Fields) bool) (*join.Question, error) {
	if v.engine != nil {
		if err := v.engine.Ready(); err != nil {
			return nil, err
		}
	}
	if v.access == nil || v.isControlPlane(ctx) {
		return nil, nil
	}
	decide := func(lookup *join.Lookup) error {
		answer, err := v.access(ctx, (*Lookup)(lookup))
		*visible = nil
		if answer != nil {
			*visible = guarded(answer)
		}
		return err
	}
	if !v.followsAccess {
		return nil, decide(nil)
	}
	who, _ := apirequest.UserFrom(ctx)
	return &join.Question{Who: who, Decide: decide}, nil
}

// guarded is for a watch, which calls the function outside the request's goroutine. A panic there would end the server.
func guarded(visible Visible) Visible {
	return func(l labels.Labels, f fields.Fields) bool {
		defer corrupt.Recover("an object that Visible was asked about", new(error)) // Reading its name would count as a question of Visible's.
		return visible(l, f)
	}
}

// shows applies the result of askAccess to an object.
func (v *View) shows(visible Visible, obj runtime.Object) (bool, error) {
	if visible == nil {
		return true, nil
	}
	theirLabels, theirFields, err := v.served.Attrs(obj)
	return err == nil && visible(theirLabels, theirFields), err
}
