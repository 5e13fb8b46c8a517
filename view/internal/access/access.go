// Package access decides which objects of a view a request's user may see, and ends a watch when that changes. Reads
// and writes ask the same Policy, so an object that is hidden from one verb is hidden from all.
package access

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/view/internal/join"
)

// Visible reports whether a user may see the object with these labels and fields. Nil allows every object.
type Visible = func(labels.Labels, fields.Fields) bool

// ControlPlane names the users who see every object.
type ControlPlane []string

const controllerAccount = serviceaccount.ServiceAccountUsernamePrefix + "kube-system:"

// DefaultControlPlane returns the users as which kube-controller-manager reads every resource.
func DefaultControlPlane() ControlPlane {
	return ControlPlane{
		user.KubeControllerManager, controllerAccount + "generic-garbage-collector",
		controllerAccount + "namespace-controller", controllerAccount + "resourcequota-controller", controllerAccount + "storage-version-migrator-controller",
	}
}

// Includes reports whether a request's user belongs to the control plane.
func (c ControlPlane) Includes(ctx context.Context) bool {
	who, known := apirequest.UserFrom(ctx)
	return known && slices.Contains(c, who.GetName())
}

// Policy is one view's rule for who sees what. It never changes, so any goroutine may use it.
type Policy struct {
	ControlPlane ControlPlane
	// Decide is the author's function. If it is nil, every user sees every object.
	Decide func(context.Context, *join.Lookup) (Visible, error)
	// CanChange says that an answer of Decide can become outdated, so the engine must track it.
	CanChange bool
	// Engine is nil unless the view has joins, or access that can change.
	Engine *join.Engine
}

// Ask sets *visible to what the request's user may see, and leaves it nil for everything. If access can change, Ask
// returns a question instead, and *visible is set each time that the engine asks the question.
func (p *Policy) Ask(ctx context.Context, visible *Visible) (*join.Question, error) {
	if p.Engine != nil {
		if err := p.Engine.Ready(); err != nil {
			return nil, err
		}
	}
	if p.Decide == nil || p.ControlPlane.Includes(ctx) {
		return nil, nil
	}
	decide := func(lookup *join.Lookup) error {
		answer, err := p.Decide(ctx, lookup)
		*visible = nil
		if answer != nil {
			*visible = guarded(answer)
		}
		return err
	}
	if !p.CanChange {
		return nil, decide(nil)
	}
	who, _ := apirequest.UserFrom(ctx)
	return &join.Question{Who: who, Decide: decide}, nil
}

// guarded turns a panic into "not visible". A watch calls the function outside the request's goroutine, where a panic
// would end the server.
func guarded(visible Visible) Visible {
	return func(l labels.Labels, f fields.Fields) bool {
		defer corrupt.Recover("an object that Visible was asked about", new(error)) // Reading its name would count as a question of Visible's.
		return visible(l, f)
	}
}
