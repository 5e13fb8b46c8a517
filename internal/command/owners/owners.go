// Package owners rewrites the owner references that name a view's objects by their source's UID.
package owners

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/google/uuid"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"github.com/freshet-io/freshet/view"
)

// Migration is that of one view.
type Migration struct {
	Resource schema.GroupVersionResource
	Kind     string
	// Skip has the other group versions that are down with the view, and have no dependents of its objects.
	Skip []string
	// Out gets a line for each object that is changed.
	Out io.Writer
}

// Run may be repeated. It goes on past a failure, and returns them all.
func (m Migration) Run(ctx context.Context, config *rest.Config) error {
	objects, err := metadata.NewForConfig(config)
	if err != nil {
		return err
	}
	// While the view answers with either UID, the collector deletes the dependents that have the other.
	_, err = objects.Resource(m.Resource).List(ctx, metav1.ListOptions{Limit: 1})
	if err == nil {
		return fmt.Errorf("%s is being served: stop all its replicas first, and leave its APIService in place", m.Resource.GroupResource())
	}
	if !apierrors.IsServiceUnavailable(err) {
		return fmt.Errorf("making sure that %s is registered and stopped: %w", m.Resource.GroupResource(), err)
	}
	resources, err := m.resources(config)
	failures := []error{err}
	for resource := range resources {
		if resource.GroupResource() != m.Resource.GroupResource() {
			failures = append(failures, m.rewriteAll(ctx, objects.Resource(resource), resource.GroupResource()))
		}
	}
	return errors.Join(failures...)
}

// resources returns those that can have dependents. With an error, it has those that were found.
func (m Migration) resources(config *rest.Config) (map[schema.GroupVersionResource]struct{}, error) {
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	lists, err := client.ServerPreferredResources()
	if failed, ok := errors.AsType[*discovery.ErrGroupDiscoveryFailed](err); ok {
		for version := range failed.Groups {
			if version == m.Resource.GroupVersion() || slices.Contains(m.Skip, version.String()) {
				delete(failed.Groups, version)
			}
		}
		if len(failed.Groups) == 0 {
			err = nil
		}
	}
	resources, parseErr := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "patch"}}, lists))
	return resources, errors.Join(err, parseErr)
}

func (m Migration) rewriteAll(ctx context.Context, client metadata.Getter, resource schema.GroupResource) error {
	var failures []error
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.List(ctx, options)
	}
	err := pager.New(list).EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		obj := item.(*metav1.PartialObjectMetadata)
		patch := m.patchFor(obj.OwnerReferences)
		if patch == nil {
			return nil
		}
		id := fmt.Sprint(resource, " ", types.NamespacedName{Namespace: obj.Namespace, Name: obj.Name})
		_, err := client.Namespace(obj.Namespace).Patch(ctx, obj.Name, types.JSONPatchType, patch, metav1.PatchOptions{})
		switch {
		case err == nil:
			_, err = fmt.Fprintln(m.Out, id, "migrated")
			return err
		case !apierrors.IsNotFound(err):
			failures = append(failures, fmt.Errorf("%s: %w", id, err))
		}
		return nil
	})
	if err != nil {
		failures = append(failures, fmt.Errorf("listing %s: %w", resource, err))
	}
	return errors.Join(failures...)
}

// patchFor returns nil if no reference needs a change.
func (m Migration) patchFor(references []metav1.OwnerReference) []byte {
	type operation struct {
		Op    string    `json:"op"`
		Path  string    `json:"path"`
		Value types.UID `json:"value"`
	}
	var operations []operation
	for i, owner := range references {
		if schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind() != (schema.GroupKind{Group: m.Resource.Group, Kind: m.Kind}) || !isStored(owner.UID) {
			continue
		}
		path := fmt.Sprintf("/metadata/ownerReferences/%d/uid", i)
		operations = append(operations, operation{"test", path, owner.UID}, operation{"replace", path, view.UID(m.Resource.GroupResource(), owner.UID)})
	}
	if operations == nil {
		return nil
	}
	patch, _ := json.Marshal(operations) // It has only strings.
	return patch
}

// isStored tells the UID of a stored object, which has version 4, from one that a view has derived or made up.
func isStored(uid types.UID) bool {
	parsed, err := uuid.Parse(string(uid))
	return err == nil && parsed.Version() == 4
}
