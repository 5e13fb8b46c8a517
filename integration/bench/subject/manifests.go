package main

import (
	"os"
	"path/filepath"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// manifests returns the objects in the modules' test data. Many files repeat
// another in a second format or release. Those are left out, since they would flatter a compressor.
var manifests = sync.OnceValue(func() (all []*unstructured.Unstructured) {
	seen := map[string]bool{}
	for _, path := range testFiles() {
		obj, ok := readManifest(path)
		if !ok {
			continue
		}
		content := string(must(obj.MarshalJSON()))
		if !seen[content] {
			seen[content] = true
			all = append(all, obj)
		}
	}
	expect("the modules have manifests", len(all) > 0, true)
	return all
})

// readManifest reports false for a file that does not hold one named object.
func readManifest(path string) (*unstructured.Unstructured, bool) {
	if !slices.Contains([]string{".json", ".yaml", ".yml"}, filepath.Ext(path)) {
		return nil, false
	}
	text, err := yaml.ToJSON(must(os.ReadFile(path)))
	if err != nil {
		return nil, false
	}
	decoded, err := runtime.Decode(unstructured.UnstructuredJSONScheme, text)
	obj, single := decoded.(*unstructured.Unstructured)
	return obj, err == nil && single && obj.GetName() != ""
}

// manifest is one of them, under a key of its own.
func manifest(i, _ int) runtime.Object {
	obj := manifests()[i].DeepCopy()
	obj.SetName(name(i))
	obj.SetNamespace(namespace(i))
	obj.SetUID(uid("object", i))
	obj.SetResourceVersion("")
	return obj
}
