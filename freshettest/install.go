package freshettest

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"
)

// installable returns the last CRD of each name, without the status and metadata that another cluster has set.
func installable(t testing.TB, crds []*apiextensionsv1.CustomResourceDefinition) map[string]*apiextensionsv1.CustomResourceDefinition {
	byName := map[string]*apiextensionsv1.CustomResourceDefinition{}
	for _, given := range crds {
		crd := &apiextensionsv1.CustomResourceDefinition{Spec: *given.Spec.DeepCopy()}
		crd.Name, crd.Labels, crd.Annotations = given.Name, given.Labels, given.Annotations
		// This server has no Services, and must not look one up in the DNS.
		if c := crd.Spec.Conversion; c != nil && c.Webhook != nil && c.Webhook.ClientConfig != nil && c.Webhook.ClientConfig.Service != nil {
			t.Logf("freshettest: the conversion webhook of %s names a Service, so only the apiVersion is converted", crd.Name)
			crd.Spec.Conversion = nil
		}
		byName[crd.Name] = crd
	}
	return byName
}

// install creates or replaces the CRDs. It reports whether it changed the spec of an existing CRD.
func install(t testing.TB, config *rest.Config, crds map[string]*apiextensionsv1.CustomResourceDefinition) (changed bool) {
	t.Helper()
	ctx, client := context.Background(), crdclient.NewForConfigOrDie(config).CustomResourceDefinitions()
	for name, crd := range crds {
		_, err := client.Create(ctx, crd, metav1.CreateOptions{})
		if apierrors.IsAlreadyExists(err) {
			err = retry.RetryOnConflict(retry.DefaultBackoff, func() error {
				stored, err := client.Get(ctx, name, metav1.GetOptions{})
				if err != nil {
					return err
				}
				stored.Spec, stored.Labels, stored.Annotations = crd.Spec, crd.Labels, crd.Annotations
				replaced, err := client.Update(ctx, stored, metav1.UpdateOptions{})
				changed = changed || err == nil && replaced.Generation != stored.Generation
				return err
			})
		}
		if err != nil {
			t.Fatalf("freshettest: installing the CRD %s: %v", name, err)
		}
	}
	return changed
}

// awaitUsable waits until each CRD is established and served.
func awaitUsable(t testing.TB, config *rest.Config, crds map[string]*apiextensionsv1.CustomResourceDefinition) {
	t.Helper()
	client := crdclient.NewForConfigOrDie(config).CustomResourceDefinitions()
	for name := range crds {
		await(t, "establishing "+name, func(ctx context.Context) error { return backdate(ctx, client, name) })
	}
	for name, crd := range crds {
		await(t, "serving "+name, func(ctx context.Context) error { return served(ctx, config, crd) })
	}
}

// backdate moves a CRD's Established condition into the past, and fails if the CRD is not established yet. While the
// condition is recent, the apiserver delays each create by two seconds, so that other replicas can catch up.
func backdate(ctx context.Context, client crdclient.CustomResourceDefinitionInterface, name string) error {
	crd, err := client.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if !apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
		return fmt.Errorf("its conditions are %+v", crd.Status.Conditions)
	}
	apihelpers.FindCRDCondition(crd, apiextensionsv1.Established).LastTransitionTime = metav1.NewTime(time.Now().Add(-time.Minute))
	_, err = client.UpdateStatus(ctx, crd, metav1.UpdateOptions{})
	return err
}

// served fails until each version is in discovery and its cache is filled.
func served(ctx context.Context, config *rest.Config, crd *apiextensionsv1.CustomResourceDefinition) error {
	_, known, err := discovery.NewDiscoveryClientForConfigOrDie(config).ServerGroupsAndResources()
	if err != nil {
		return err
	}
	for _, version := range crd.Spec.Versions {
		if !version.Served {
			continue
		}
		resource := schema.GroupVersionResource{Group: crd.Spec.Group, Version: version.Name, Resource: crd.Spec.Names.Plural}
		discovered, err := discovery.GroupVersionResources(known)
		if _, ok := discovered[resource]; err != nil || !ok {
			return errors.Join(fmt.Errorf("%s is not in discovery", resource), err)
		}
		if _, err := dynamic.NewForConfigOrDie(config).Resource(resource).List(ctx, metav1.ListOptions{ResourceVersion: "0"}); err != nil {
			return err
		}
	}
	return nil
}
