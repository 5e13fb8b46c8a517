package main

import (
	"cmp"
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/freshet-io/freshet/view"
)

var roleBindings = rbacv1.SchemeGroupVersion.WithResource("rolebindings")

// memberRole, bound in a namespace, shows all applications there.
const memberRole = "applications:tenant"

func member(kind, name string) string { return kind + "/" + name }

// members returns those whom a RoleBinding makes members of its namespace.
func members(obj *unstructured.Unstructured) (all []string) {
	var binding rbacv1.RoleBinding
	err := runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, &binding)
	if err != nil || binding.RoleRef.Kind != "ClusterRole" || binding.RoleRef.Name != memberRole {
		return nil
	}
	for _, subject := range binding.Subjects {
		if subject.Kind == rbacv1.ServiceAccountKind {
			subject.Kind = rbacv1.UserKind
			subject.Name = serviceaccount.MakeUsername(cmp.Or(subject.Namespace, binding.Namespace), subject.Name)
		}
		all = append(all, member(subject.Kind, subject.Name))
	}
	return all
}

// visibleTo shows a tenant its own applications and those of the namespaces that it is a
// member of, and an administrator all. The view does not ask it about the control plane.
func visibleTo(ctx context.Context, lookup *view.Lookup, byMember *view.Index[*unstructured.Unstructured]) (view.Visible, error) {
	who, known := apirequest.UserFrom(ctx)
	if !known {
		return nil, apierrors.NewUnauthorized("the request has no user")
	}
	if slices.Contains(who.GetGroups(), user.SystemPrivilegedGroup) {
		return nil, nil
	}
	// With Names, a binding that gains or loses another subject leaves this user's watches alone.
	bindings := byMember.Names(lookup, "", member(rbacv1.UserKind, who.GetName()))
	for _, group := range who.GetGroups() {
		bindings = append(bindings, byMember.Names(lookup, "", member(rbacv1.GroupKind, group))...)
	}
	namespaces := sets.New[string]()
	for _, binding := range bindings {
		namespaces.Insert(binding.Namespace)
	}
	return func(l labels.Labels, f fields.Fields) bool {
		return namespaces.Has(f.Get("metadata.namespace")) || l.Get(tenantLabel) == who.GetName()
	}, nil
}
