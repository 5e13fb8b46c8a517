package owners

// The aggregator drops a stopped view's resources from discovery, and references can be moved only
// while it is stopped. So a run that finds the view served copies its names to its APIService.

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
)

// namesAnnotation has the names of all the resources of an APIService, as JSON.
const namesAnnotation = "migrate-owners.freshet.io/resources"

var apiServiceResource = schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}

// apiService is an aggregated group version.
type apiService struct {
	version schema.GroupVersion
	served  bool
	// resources are from discovery if it is served, and otherwise from namesAnnotation, if that is there.
	resources []names
}

// names are the names of one resource.
type names struct {
	Plural   string   `json:"plural"`
	Singular string   `json:"singular,omitempty"`
	Short    []string `json:"shortNames,omitempty"`
	Kind     string   `json:"kind"`
}

func (s apiService) name() string { return s.version.Version + "." + s.version.Group }

// apiServices returns the aggregated APIServices of the wanted groups.
func (c cluster) apiServices(ctx context.Context, wanted func(group string) bool) ([]apiService, error) {
	list, err := c.dynamic.Resource(apiServiceResource).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, fmt.Errorf("listing APIServices: %w", err)
	}
	var services []apiService
	for _, item := range list.Items {
		version, group, _ := strings.Cut(item.GetName(), ".")
		backend, _, _ := unstructured.NestedString(item.Object, "spec", "service", "name")
		if backend == "" || !wanted(group) {
			continue
		}
		service := apiService{version: schema.GroupVersion{Group: group, Version: version}}
		service.resources, service.served, err = c.discover(ctx, service.version)
		if err != nil {
			return nil, err
		}
		if recorded, found := item.GetAnnotations()[namesAnnotation]; found && !service.served {
			if err := json.Unmarshal([]byte(recorded), &service.resources); err != nil {
				return nil, fmt.Errorf("reading the annotation %s of APIService %s: %w", namesAnnotation, item.GetName(), err)
			}
		}
		services = append(services, service)
	}
	return services, nil
}

// discover asks the server itself. The aggregator's summary of all groups lags behind a start or a stop.
func (c cluster) discover(ctx context.Context, version schema.GroupVersion) (resources []names, served bool, err error) {
	var list metav1.APIResourceList
	err = c.discovery.RESTClient().Get().AbsPath("/apis", version.Group, version.Version).Do(ctx).Into(&list)
	if apierrors.IsServiceUnavailable(err) {
		return nil, false, nil
	}
	if err != nil {
		return nil, false, fmt.Errorf("finding out whether %s is served: %w", version, err)
	}
	for _, r := range list.APIResources {
		if isSubresource := strings.Contains(r.Name, "/"); !isSubresource {
			resources = append(resources, names{Plural: r.Name, Singular: r.SingularName, Short: r.ShortNames, Kind: r.Kind})
		}
	}
	return resources, true, nil
}

func (c cluster) recordNames(ctx context.Context, services []apiService) error {
	for _, service := range services {
		if !service.served {
			continue
		}
		annotations := map[string]string{namesAnnotation: string(encode(service.resources))}
		patch := encode(map[string]metav1.ObjectMeta{"metadata": {Annotations: annotations}})
		_, err := c.metadata.Resource(apiServiceResource).Patch(ctx, service.name(), types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
		if err != nil {
			return fmt.Errorf("recording the names of %s, which is being served, on its APIService: %w", service.version, err)
		}
	}
	return nil
}
