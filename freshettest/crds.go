package freshettest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

// ReadCRDs reads the CRDs in YAML or JSON files. For a directory, it reads those
// directly in it. It skips objects of other kinds, and fails if a path has no CRD.
func ReadCRDs(t testing.TB, paths ...string) (all []*apiextensionsv1.CustomResourceDefinition) {
	t.Helper()
	for _, path := range paths {
		before := len(all)
		for _, file := range manifests(path) {
			crds, err := readFile(file)
			if err != nil {
				t.Fatalf("freshettest: reading %s: %v", file, err)
			}
			all = append(all, crds...)
		}
		if len(all) == before {
			t.Fatalf("freshettest: %s has no CustomResourceDefinition of %s", path, apiextensionsv1.SchemeGroupVersion)
		}
	}
	return all
}

func manifests(path string) (files []string) {
	entries, err := os.ReadDir(path)
	if err != nil {
		return []string{path} // Reading it as a file tells what is wrong, if anything.
	}
	for _, entry := range entries {
		if !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(entry.Name()))) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	return files
}

func readFile(file string) (crds []*apiextensionsv1.CustomResourceDefinition, err error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	text = bytes.TrimPrefix(text, []byte("\ufeff"))
	documents := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), len(text)+1)
	for {
		var document runtime.RawExtension
		err := documents.Decode(&document)
		if errors.Is(err, io.EOF) {
			return crds, nil
		}
		if err != nil {
			return nil, err
		}
		// What is no object has no kind, and is skipped too.
		var kind metav1.TypeMeta
		_ = json.Unmarshal(document.Raw, &kind)
		if kind.GroupVersionKind() != apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition") {
			continue
		}
		crd := &apiextensionsv1.CustomResourceDefinition{}
		if err := yaml.Unmarshal(document.Raw, crd); err != nil {
			return nil, err
		}
		crds = append(crds, crd)
	}
}

// install creates the CRDs that do not exist yet, and waits until all can be used.
func install(t testing.TB, config *rest.Config, crds []*apiextensionsv1.CustomResourceDefinition) {
	t.Helper()
	client := crdclient.NewForConfigOrDie(config).CustomResourceDefinitions()
	for _, crd := range crds {
		_, err := client.Create(context.Background(), crd, metav1.CreateOptions{})
		if err != nil && !apierrors.IsAlreadyExists(err) {
			t.Fatalf("freshettest: creating the CRD %s: %v", crd.Name, err)
		}
	}
	for _, crd := range crds {
		await(t, "establishing "+crd.Name, func(ctx context.Context) error { return backdate(ctx, client, crd.Name) })
	}
	for _, crd := range crds {
		await(t, "serving "+crd.Name, func(ctx context.Context) error { return served(ctx, config, crd) })
	}
}

// backdate fails until a CRD is established. The apiserver delays each create by two
// seconds while that is recent, for the sake of other replicas, so it moves the time back.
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
