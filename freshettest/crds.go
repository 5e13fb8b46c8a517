package freshettest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
)

const crdKind = "CustomResourceDefinition"

// lineEnds turns CRLF and CR into LF. YAML allows all three, but apimachinery splits documents only at LF.
var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// ReadCRDs reads CRDs from files, or from the files directly in a directory.
//
// It accepts what kubectl does: YAML or JSON, with several documents or a list, in UTF-8 or in UTF-16 with a byte order
// mark. It skips objects of other kinds, and kustomize patches. It fails the test if a path has no CRD, or if a CRD is not
// apiextensions.k8s.io/v1.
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
		return []string{path} // Treat it as a file. Reading the file reports any error.
	}
	for _, entry := range entries {
		if !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(entry.Name()))) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	return files
}

func readFile(file string) (crds []*apiextensionsv1.CustomResourceDefinition, err error) {
	saved, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	text, _, err := transform.String(unicode.BOMOverride(encoding.UTF8Validator), string(saved))
	if err != nil {
		return nil, fmt.Errorf("it is neither UTF-8, nor UTF-16 with a byte order mark: %w", err)
	}
	documents := yaml.NewYAMLOrJSONDecoder(strings.NewReader(lineEnds.Replace(text)), len(text)+1)
	for {
		var document runtime.RawExtension
		err := documents.Decode(&document)
		if errors.Is(err, io.EOF) {
			return crds, nil
		}
		if err == nil {
			crds, err = appendCRDs(crds, document.Raw, metav1.TypeMeta{})
		}
		if err != nil {
			return nil, err
		}
	}
}

// appendCRDs appends the CRDs in one JSON value. implied is the value's type if it has no kind, as with the items of a list
// from a server.
func appendCRDs(crds []*apiextensionsv1.CustomResourceDefinition, value []byte, implied metav1.TypeMeta) (_ []*apiextensionsv1.CustomResourceDefinition, err error) {
	object := struct {
		metav1.TypeMeta
		Items []json.RawMessage
	}{TypeMeta: implied}
	_ = json.Unmarshal(value, &object) // A value that is not an object has no kind, and is skipped.
	if itemKind, isList := strings.CutSuffix(object.Kind, "List"); isList {
		for _, item := range object.Items {
			if crds, err = appendCRDs(crds, item, metav1.TypeMeta{APIVersion: object.APIVersion, Kind: itemKind}); err != nil {
				return nil, err
			}
		}
	}
	if object.Kind != crdKind {
		return crds, nil
	}
	crd := &apiextensionsv1.CustomResourceDefinition{}
	if err := json.Unmarshal(value, crd); err != nil {
		return nil, err
	}
	switch {
	case crd.Spec.Group == "" && crd.Spec.Names.Kind == "":
		return crds, nil // It is a patch.
	case object.APIVersion != apiextensionsv1.SchemeGroupVersion.String():
		return nil, fmt.Errorf("the CRD %s has the apiVersion %q, and only %s is served", crd.Name, object.APIVersion, apiextensionsv1.SchemeGroupVersion)
	}
	return append(crds, crd), nil
}
