package freshettest_test

import (
	"fmt"
	"os"
	"path/filepath"
	goruntime "runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	restclient "k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/freshettest"
)

// failure is a test that records why it fails.
type failure struct {
	testing.TB
	message string
}

func (f *failure) Fatalf(format string, args ...any) {
	f.message = fmt.Sprintf(format, args...)
	goruntime.Goexit()
}

// gadgets is a CRD in JSON, with one field in its schema.
func gadgets(field string) string {
	return fmt.Sprintf(`{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition","metadata":{"name":"gadgets.example.com"},
"spec":{"group":"example.com","scope":"Cluster","names":{"kind":"Gadget","plural":"gadgets"},"versions":[{"name":"v1","served":true,"storage":true,
"schema":{"openAPIV3Schema":{"type":"object","description":"caf\u00e9 \ud83d\ude00","properties":{%q:{"type":"string"}}}}}]}}`, field)
}

func readText(t *testing.T, text string) (crds []*apiextensionsv1.CustomResourceDefinition, fault string) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "crd.YML"), []byte(text), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "README"), []byte("a: ["), 0o600))
	recorder := &failure{TB: t}
	var reading sync.WaitGroup
	reading.Go(func() { crds = freshettest.ReadCRDs(recorder, dir) })
	reading.Wait()
	return crds, recorder.message
}

func mustRead(t *testing.T, text string) []*apiextensionsv1.CustomResourceDefinition {
	crds, fault := readText(t, text)
	require.Empty(t, fault)
	return crds
}

func TestReadCRDs(t *testing.T) {
	t.Parallel()
	file, err := os.ReadFile("../testdata/crd.yaml")
	require.NoError(t, err)
	crd := string(file)
	two := crd + "---\n" + crd
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) string {
		text, err := unicode.UTF16(order, mark).NewEncoder().String(strings.ReplaceAll(two, "\n", "\r\n"))
		require.NoError(t, err)
		return text
	}
	const patch = "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nmetadata: {name: a.example.com}\nspec: {conversion: {strategy: Webhook}}\n"
	untyped := strings.Replace(gadgets("a"), `"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition",`, "", 1)
	for name, test := range map[string]struct {
		text  string
		count int
		fault string
	}{
		"several documents":     {text: "---\n" + crd + "---\n# nothing\n---\nkind: ConfigMap\nspec: 1\n---\n- a\n---\n" + crd, count: 2},
		"a mark and CRLF":       {text: "\ufeff" + strings.ReplaceAll(two, "\n", "\r\n"), count: 2},
		"UTF-16, little-endian": {text: utf16(unicode.LittleEndian, unicode.UseBOM), count: 2},
		"UTF-16, big-endian":    {text: utf16(unicode.BigEndian, unicode.UseBOM), count: 2},
		"lone CRs":              {text: strings.ReplaceAll(two, "\n", "\r"), count: 2},
		"a stream of JSON":      {text: gadgets("a") + gadgets("b"), count: 2},
		"a List":                {text: `{"kind":"List","items":[` + gadgets("a") + `,{"kind":"Secret"},` + gadgets("b") + `]}`, count: 2},
		"a server's list":       {text: `{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinitionList","items":[` + untyped + `]}`, count: 1},
		"a patch":               {text: patch + "---\n" + crd, count: 1},
		"only a patch":          {text: patch, fault: "has no CustomResourceDefinition"},
		"v1beta1":               {text: strings.Replace(two, "k8s.io/v1", "k8s.io/v1beta1", 1), fault: `crd.YML: the CRD widgets.example.com has the apiVersion "apiextensions.k8s.io/v1beta1"`},
		"Latin-1":               {text: "# caf\xe9\n" + crd, fault: "crd.YML: it is neither UTF-8"},
		"UTF-16 without a mark": {text: utf16(unicode.LittleEndian, unicode.IgnoreBOM), fault: "crd.YML"},
		"an empty file":         {fault: "has no CustomResourceDefinition"},
		"broken YAML":           {text: "a: [", fault: "crd.YML"},
		"a CRD of wrong types":  {text: "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\nspec: 1\n", fault: "crd.YML"},
	} {
		t.Run(name, func(t *testing.T) {
			crds, fault := readText(t, test.text)
			require.Len(t, crds, test.count, fault)
			require.Contains(t, fault, test.fault)
		})
	}
	require.Equal(t, "café 😀", mustRead(t, gadgets("a"))[0].Spec.Versions[0].Schema.OpenAPIV3Schema.Description)
}

func gadgetsAt(config *restclient.Config, version string) dynamic.ResourceInterface {
	return dynamic.NewForConfigOrDie(config).Resource(schema.GroupVersionResource{Group: "example.com", Version: version, Resource: "gadgets"})
}

// keptFields creates a gadget with the fields a, b and c, and returns those that the schema has left.
func keptFields(t *testing.T, config *restclient.Config) (kept []string) {
	gadget := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "example.com/v1", "kind": "Gadget", "a": "1", "b": "2", "c": "3"}}
	gadget.SetGenerateName("gadget-")
	gadget, err := gadgetsAt(config, "v1").Create(t.Context(), gadget, metav1.CreateOptions{})
	require.NoError(t, err)
	for _, field := range []string{"a", "b", "c"} {
		if gadget.Object[field] != nil {
			kept = append(kept, field)
		}
	}
	return kept
}

func TestTheLaterCRDCounts(t *testing.T) {
	t.Parallel()
	etcd := freshettest.StartEtcd(t)
	require.Equal(t, []string{"b"}, keptFields(t, etcd.StartServer(t, mustRead(t, gadgets("a")+gadgets("b"))...)))
	require.Equal(t, []string{"c"}, keptFields(t, etcd.StartServer(t, mustRead(t, gadgets("c"))...)))
}

func TestCRDsFromAnotherClusterAreInstalled(t *testing.T) {
	t.Parallel()
	crd := mustRead(t, gadgets("a"))[0]
	second := crd.Spec.Versions[0]
	second.Name, second.Storage = "v2", false
	crd.Spec.Versions = append(crd.Spec.Versions, second)
	dump, err := crdclient.NewForConfigOrDie(freshettest.StartEtcd(t).StartServer(t, crd)).RESTClient().Get().Resource("customresourcedefinitions").DoRaw(t.Context())
	require.NoError(t, err)

	crd = mustRead(t, string(dump))[0]
	require.NotEmpty(t, crd.ResourceVersion)
	crd.Spec.Conversion = &apiextensionsv1.CustomResourceConversion{Strategy: apiextensionsv1.WebhookConverter, Webhook: &apiextensionsv1.WebhookConversion{
		ConversionReviewVersions: []string{"v1"},
		ClientConfig:             &apiextensionsv1.WebhookClientConfig{Service: &apiextensionsv1.ServiceReference{Namespace: "system", Name: "webhook"}},
	}}
	config := freshettest.StartEtcd(t).StartServer(t, crd)
	require.NotNil(t, crd.Spec.Conversion.Webhook, "the caller's CRD is left as it is")
	installed, err := crdclient.NewForConfigOrDie(config).CustomResourceDefinitions().Get(t.Context(), crd.Name, metav1.GetOptions{})
	require.NoError(t, err)
	require.Equal(t, apiextensionsv1.NoneConverter, installed.Spec.Conversion.Strategy)
	require.Equal(t, []string{"a"}, keptFields(t, config))
	converted, err := gadgetsAt(config, "v2").List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Len(t, converted.Items, 1)
}
