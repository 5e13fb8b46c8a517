package views

// This file sets a writable view beside a stored resource with the same strategy.

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	restclient "k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/view"
)

// side is one of the two.
type side struct {
	t      *testing.T
	group  string
	client restclient.Interface
	// first has each name's first version, for requests that must be out of date.
	first map[string]gadgets.Gadget
}

func sides(t *testing.T, h *host) (viewed, stored side) { return adjustedSides(t, h, nil) }

func adjustedSides(t *testing.T, h *host, adjust func(*gadgets.Config, *view.Writes)) (viewed, stored side) {
	group := gadgets.View(t, "viewed.example.com", h.spied(), func(c *gadgets.Config, w *view.Writes) {
		w.Collectors = view.OnlyAtView // The test removes a collector's finalizers, and only through the view.
		if adjust != nil {
			adjust(c, w)
		}
	})
	server := gadgets.Serve(t, group, gadgets.Stored(t, "stored.example.com", h.etcdURL))
	config := dynamic.ConfigFor(server.Config)
	config.WarningHandler = restclient.NoWarnings{}
	client, err := restclient.UnversionedRESTClientFor(config)
	require.NoError(t, err)
	return side{t, "viewed.example.com", client, map[string]gadgets.Gadget{}}, side{t, "stored.example.com", client, map[string]gadgets.Gadget{}}
}

// call is a request in terms that both sides understand.
type call struct {
	Method, Name, Query, ContentType string
	Gadget                           gadgets.Gadget
	Patch                            string
	Delete                           metav1.DeleteOptions
	// Version and UID say which ones to send: "current", "first" or none.
	Version, UID string
}

type answer struct {
	code     int
	body     []byte
	warnings []string
}

func (s side) send(c call) (a answer) {
	g := c.Gadget
	g.APIVersion, g.Kind, g.Name = s.group+"/v1", "Gadget", c.Name
	known := map[string]gadgets.Gadget{"first": s.first[c.Name]}
	if c.Version == "current" || c.UID == "current" {
		known["current"] = s.send(call{Method: http.MethodGet, Name: c.Name}).gadget()
	}
	g.ResourceVersion, g.UID = known[c.Version].ResourceVersion, known[c.UID].UID
	body, err := json.Marshal(g)
	require.NoError(s.t, err)
	name := c.Name
	switch {
	case c.Method == http.MethodPost:
		name = ""
	case c.Patch != "":
		body = []byte(c.Patch)
	case c.Method == http.MethodDelete:
		c.Delete.Preconditions = &metav1.Preconditions{}
		if g.UID != "" {
			c.Delete.Preconditions.UID = &g.UID
		}
		if g.ResourceVersion != "" {
			c.Delete.Preconditions.ResourceVersion = &g.ResourceVersion
		}
		body, err = json.Marshal(c.Delete)
		require.NoError(s.t, err)
	}
	uri := strings.TrimSuffix(fmt.Sprintf("/apis/%s/v1/namespaces/ns/gadgets/%s", s.group, name), "/") + "?" + c.Query
	request := s.client.Verb(c.Method).RequestURI(uri).MaxRetries(0)
	if c.Method != http.MethodGet {
		request.SetHeader("Content-Type", cmp.Or(c.ContentType, runtime.ContentTypeJSON)).Body(body)
	}
	result := request.Do(context.Background()).StatusCode(&a.code)
	a.body, _ = result.Raw() // The code tells.
	for _, warning := range result.Warnings() {
		a.warnings = append(a.warnings, warning.Text)
	}
	if got := a.gadget(); got.UID != "" && s.first[c.Name].UID == "" {
		s.first[c.Name] = got
	}
	return a
}

func (a answer) gadget() (g gadgets.Gadget) {
	if a.code < http.StatusMultipleChoices {
		_ = json.Unmarshal(a.body, &g) // A list or a status gives little.
	}
	return g
}

var variable = regexp.MustCompile(`Key: [^,]+|(viewed|stored)\.example\.com|\w{8}(-\w{4}){3}-\w{12}|\d{4}-\d\d-\d\dT[\d:]{8}Z|"(resourceVersion|continue)":"[^"]+"|precondition \(\d+\)|record \(\d+\)`)

// text leaves out groups, storage keys, UIDs, revisions and times, and the order of managers, which goes by time.
func (a answer) text(t *testing.T) string {
	var body any
	masked := variable.ReplaceAllStringFunc(string(a.body), func(found string) string {
		if name, _, isField := strings.Cut(found, `":"`); isField {
			return name + `":"X"`
		}
		return "X"
	})
	require.NoError(t, json.Unmarshal([]byte(masked), &body), masked)
	sortManagers(body)
	text, err := json.MarshalIndent(body, "", " ")
	require.NoError(t, err)
	return fmt.Sprint(a.code, a.warnings, string(text))
}

func sortManagers(value any) {
	switch typed := value.(type) {
	case []any:
		for _, item := range typed {
			sortManagers(item)
		}
	case map[string]any:
		for name, child := range typed {
			if list, isList := child.([]any); isList && (name == "managedFields" || name == "causes") {
				slices.SortFunc(list, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
			}
			sortManagers(child)
		}
	}
}

type dice struct{ *rand.Rand }

func newDice(t *testing.T) dice {
	chosen := cmp.Or(*seed, rand.Uint64())
	t.Logf("-seed %d", chosen)
	return dice{rand.New(rand.NewPCG(chosen, 0))}
}

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }

func (d dice) gadget() (g gadgets.Gadget) {
	someOf := func() map[string]string {
		return pick(d, nil, map[string]string{"x": pick(d, "1", "2")}, map[string]string{"x": "1", "y": pick(d, "1", "2")})
	}
	g.Labels, g.Annotations, g.Spec.Data = someOf(), someOf(), someOf()
	g.Finalizers = pick(d, nil, nil, nil, []string{"example.com/a"}, []string{"example.com/b", "example.com/a"})
	g.OwnerReferences = pick(d, nil, nil, []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: "owner", UID: pick[types.UID](d, "one", "two")}})
	g.GenerateName = pick(d, "", "", "made-")
	g.Spec.Color, g.Spec.Size = pick(d, "", "red", "red", "blue", "blue", "pink", "invalid"), d.Int64N(3)
	g.Spec.Parts = pick(d, nil, []gadgets.Part{{Name: "p", Value: pick(d, "1", "2")}}, []gadgets.Part{{Name: "q"}, {Name: "p", Value: "1"}})
	return g
}

func (d dice) call() call {
	c := call{Name: pick(d, "a", "b", "c"), Gadget: d.gadget(), Query: "fieldManager=" + pick(d, "ann", "bob") + pick(d, "", "", "", "", "&dryRun=All")}
	selectors := pick(d, "", "labelSelector=x%3D1", "labelSelector=y", "fieldSelector=metadata.name%3Da")
	switch d.IntN(12) {
	case 0, 1:
		c.Method = http.MethodPost
	case 2, 3:
		c.Method, c.Version, c.UID = http.MethodPut, pick(d, "current", "current", "current", "first", ""), pick(d, "", "", "current", "first")
	case 4, 5, 6:
		c.Method, c.ContentType, c.Query = http.MethodPatch, string(types.ApplyYAMLPatchType), c.Query+pick(d, "", "&force=true")
	case 7:
		c.Method, c.ContentType = http.MethodPatch, string(types.MergePatchType)
		c.Patch = pick(d, `{"metadata":{"finalizers":null}}`, `{"metadata":{"finalizers":null}}`, `{"metadata":{"ownerReferences":null}}`, `{"spec":{"size":7}}`, `{}`)
	case 8:
		c.Method, c.Query, c.Version, c.UID = http.MethodDelete, "", pick(d, "", "", "current", "first"), pick(d, "", "", "current", "first")
		c.Delete.DryRun = pick(d, nil, nil, nil, []string{metav1.DryRunAll})
		c.Delete.PropagationPolicy = pick(d, nil, new(metav1.DeletePropagationBackground), new(metav1.DeletePropagationForeground), new(metav1.DeletePropagationOrphan))
		// Where this takes the last finalizer away, a registry refuses any version, and answers a dry run with an empty object.
		if policy := c.Delete.PropagationPolicy; policy != nil && *policy == metav1.DeletePropagationBackground {
			c.Version, c.Delete.DryRun = "", nil
		}
	case 9:
		c = call{Method: http.MethodGet, Name: c.Name}
	case 10:
		c = call{Method: http.MethodGet, Query: selectors + pick(d, "", "&limit=1")}
	case 11:
		c = call{Method: http.MethodDelete, Query: selectors}
	}
	return c
}

func TestAViewAnswersAsAStoredResourceDoes(t *testing.T) {
	t.Parallel()
	d := newDice(t)
	viewed, stored := sides(t, startStockHost(t))
	codes := map[int]int{}
	for step := range 1500 {
		c := d.call()
		want, got := stored.send(c), viewed.send(c)
		require.Equal(t, stored.withoutHints(c, want).text(t), viewed.withoutHints(c, got).text(t), "step %d: %+v", step, c)
		codes[want.code]++
	}
	for _, code := range []int{http.StatusOK, http.StatusCreated, http.StatusNotFound, http.StatusConflict, http.StatusUnprocessableEntity} {
		require.Greater(t, codes[code], 20, code)
	}
}

// withoutHints removes what any server may leave out of a page: the count of the rest, and a token that leads to nothing.
func (s side) withoutHints(c call, a answer) answer {
	var page, next gadgets.List
	require.NoError(s.t, json.Unmarshal(a.body, &page))
	if page.Continue == "" {
		return a
	}
	c.Query += "&continue=" + page.Continue
	require.NoError(s.t, json.Unmarshal(s.send(c).body, &next))
	if len(next.Items) == 0 {
		page.Continue = ""
	}
	page.RemainingItemCount = nil
	var err error
	a.body, err = json.Marshal(page)
	require.NoError(s.t, err)
	return a
}
