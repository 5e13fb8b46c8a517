// Package dump reads the objects of a real cluster for the benchmarks.
package dump

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/managedfields/managedfieldstest"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/applyconfigurations"
	"k8s.io/client-go/kubernetes/scheme"
)

// Read reads a stream of objects in JSON or YAML. It leaves out Events, which kube-apiserver does not cache.
func Read(path string) (objects []*unstructured.Unstructured, _ error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	for decoder := yaml.NewYAMLOrJSONDecoder(file, 4096); ; {
		obj := &unstructured.Unstructured{}
		if err := decoder.Decode(obj); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, fmt.Errorf("reading %s: %w", path, err)
		}
		if obj.GetKind() != "Event" {
			objects = append(objects, obj)
		}
	}
}

var builtInSchemas = sync.OnceValue(func() managedfields.TypeConverter { return applyconfigurations.NewTypeConverter(scheme.Scheme) })

// AddManagedFields gives an object that has none those of two writes: its creation, and then its status.
func AddManagedFields(obj *unstructured.Unstructured) error {
	if obj.GetManagedFields() != nil {
		return nil
	}
	schemas := builtInSchemas()
	if _, err := schemas.ObjectToTyped(obj); err != nil {
		schemas = managedfields.NewDeducedTypeConverter() // It is a custom resource, or has a field of another release.
	}
	manager := managedfieldstest.NewFakeFieldManager(schemas, obj.GroupVersionKind())

	withoutStatus := obj.DeepCopy()
	delete(withoutStatus.Object, "status")
	created, err := manager.Update(obj.NewEmptyInstance(), withoutStatus, "creator")
	if err != nil {
		return err
	}
	updated, err := manager.Update(created, obj.DeepCopy(), "controller")
	if err != nil {
		return err
	}
	entries := updated.(*unstructured.Unstructured).GetManagedFields()
	for i := range entries {
		entries[i].Time = new(obj.GetCreationTimestamp())
	}
	obj.SetManagedFields(entries)
	return nil
}
