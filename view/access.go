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

// visibleTo returns what the request's user may see, or nil for everything. The grant is nil if that cannot change.
func (v *View) visibleTo(ctx context.Context) (visible Visible, grant *join.Grant, err error) {
	if v.engine != nil {
		if err := v.engine.Ready(); err != nil {
			return nil, nil, err
		}
	}
	if v.access == nil || v.isControlPlane(ctx) {
		return nil, nil, nil
	}
	decide := func(lookup *join.Lookup) (err error) {
		visible, err = v.access(ctx, (*Lookup)(lookup))
		return err
	}
	if v.followsAccess {
		who, _ := apirequest.UserFrom(ctx)
		grant, err = v.engine.Grant(who, decide)
	} else {
		err = decide(nil)
	}
	if visible == nil || err != nil {
		return nil, grant, err
	}
	return guarded(visible), grant, nil
}

// guarded is for a watch, which calls the function outside the request's goroutine. A panic there would end the server.
func guarded(visible Visible) Visible {
	return func(l labels.Labels, f fields.Fields) bool {
		defer corrupt.Recover("an object that Visible was asked about", new(error)) // Reading its name would count as a question of Visible's.
		return visible(l, f)
	}
}

// shows applies the result of visibleTo to an object.
func (v *View) shows(visible Visible, obj runtime.Object) (bool, error) {
	if visible == nil {
		return true, nil
	}
	theirLabels, theirFields, err := v.served.Attrs(obj)
	return err == nil && visible(theirLabels, theirFields), err
}
