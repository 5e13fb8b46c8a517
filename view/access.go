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
)

// Visible reports whether one user may see the served object that has these
// labels and fields. It is called for each object of a list and each event of a
// watch, so it must be quick, and never wait.
type Visible func(labels.Labels, fields.Fields) bool

const controllerAccount = serviceaccount.ServiceAccountUsernamePrefix + "kube-system:"

// The collector has an account of its own only with --use-service-account-credentials. Its watches never use that.
var collectorUsers = []string{user.KubeControllerManager, controllerAccount + "generic-garbage-collector"}

// DefaultControlPlane returns the users that kube-controller-manager reads every
// resource as: itself, the garbage collector, and the controllers of namespaces,
// quotas and storage migrations.
func DefaultControlPlane() []string {
	return append(slices.Clone(collectorUsers),
		controllerAccount+"namespace-controller", controllerAccount+"resourcequota-controller", controllerAccount+"storage-version-migrator-controller")
}

// isCollector reports whether a request may be the garbage collector's. Any user whom the author has added to the control plane may be.
func (v *View) isCollector(ctx context.Context) bool {
	who := userOf(ctx)
	return slices.Contains(collectorUsers, who) || v.isControlPlane(ctx) && !slices.Contains(DefaultControlPlane(), who)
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

// visibleTo returns what the request's user may see, or nil for everything.
func (v *View) visibleTo(ctx context.Context) (Visible, error) {
	if v.access == nil || v.isControlPlane(ctx) {
		return nil, nil
	}
	visible, err := v.access(ctx)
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
func (v *View) shows(visible Visible, obj runtime.Object) (bool, error) {
	if visible == nil {
		return true, nil
	}
	theirLabels, theirFields, err := v.served.Attrs(obj)
	return err == nil && visible(theirLabels, theirFields), err
}
