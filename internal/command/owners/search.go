package owners

// This file finds the objects that refer to the view's group.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
)

type dependent struct {
	resource schema.GroupVersionResource
	object   *metav1.PartialObjectMetadata
}

func (d dependent) String() string {
	return fmt.Sprint(d.resource.GroupResource(), " ", cache.MetaObjectToName(d.object))
}

// search goes on past a failure. With an error, it returns the dependents that it did find.
func (c cluster) search(ctx context.Context, view target, skip []string, out *report) ([]dependent, error) {
	mayBeDown := sets.New(skip...)
	for _, service := range view.services {
		mayBeDown.Insert(service.version.String())
	}
	resources, err := c.patchableResources(mayBeDown)
	failures := []error{err}
	// The references of the view's own objects are found in their sources.
	resources = slices.DeleteFunc(resources, func(r schema.GroupVersionResource) bool { return r.GroupResource() == view.resource })

	var dependents []dependent
	objects := 0
	for i, resource := range resources {
		out.searched(i, len(resources), objects)
		err := c.eachObject(ctx, resource, func(object *metav1.PartialObjectMetadata) {
			if len(referencesOf(object, view.resource.Group)) > 0 {
				dependents = append(dependents, dependent{resource, object})
			}
			objects++
			out.searched(i, len(resources), objects)
		})
		// Discovery keeps a server's resources for a while after it has stopped.
		excused := apierrors.IsServiceUnavailable(err) && mayBeDown.Has(resource.GroupVersion().String())
		if err != nil && !excused {
			failures = append(failures, fmt.Errorf("listing %s: %w", resource.GroupResource(), err))
		}
	}
	out.searched(len(resources), len(resources), objects)
	return dependents, errors.Join(failures...)
}

// patchableResources returns, with an error, those that it did find.
func (c cluster) patchableResources(mayBeDown sets.Set[string]) ([]schema.GroupVersionResource, error) {
	lists, err := c.discovery.ServerPreferredResources()
	if failed, ok := errors.AsType[*discovery.ErrGroupDiscoveryFailed](err); ok {
		maps.DeleteFunc(failed.Groups, func(version schema.GroupVersion, _ error) bool { return mayBeDown.Has(version.String()) })
		err = nil
		if len(failed.Groups) > 0 {
			err = fmt.Errorf("%w (name a group version in --skip if it has no dependents)", failed)
		}
	}
	lists = discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "patch"}}, lists)
	resources, parseErr := discovery.GroupVersionResources(lists)
	sorted := slices.SortedFunc(maps.Keys(resources), func(a, b schema.GroupVersionResource) int { return cmp.Compare(a.String(), b.String()) })
	return sorted, errors.Join(err, parseErr)
}

func (c cluster) eachObject(ctx context.Context, resource schema.GroupVersionResource, visit func(*metav1.PartialObjectMetadata)) error {
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.metadata.Resource(resource).List(ctx, options)
	}
	// Without "Alloc", an object that is kept would keep its whole page.
	return pager.New(list).EachListItemWithAlloc(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		visit(item.(*metav1.PartialObjectMetadata))
		return nil
	})
}
