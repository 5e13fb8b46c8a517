package owners

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/metadata/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/freshet-io/freshet/internal/base/ownerrecord"
	"github.com/freshet-io/freshet/view"
)

const stored types.UID = "0b5e9a3c-7d1f-4c2a-9e8b-6f4d2a1c3b5e"

var (
	gadgets    = target{resource: schema.GroupResource{Group: "example.com", Resource: "gadgets"}, kind: "Gadget"}
	derived    = view.UID(gadgets.resource, stored)
	configMaps = schema.GroupVersionResource{Version: "v1", Resource: "configmaps"}
)

func gadget(uid types.UID) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: "example.com/v1", Kind: "Gadget", Name: "a", UID: uid}
}

// widget is the source of the gadget with the UID stored.
var widget = metav1.OwnerReference{APIVersion: "example.com/v1", Kind: "Widget", Name: "a", UID: stored}

func ownedBy(owners ...metav1.OwnerReference) dependent {
	return dependent{configMaps, &metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "map", OwnerReferences: owners},
	}}
}

func managedBy(manager string, uid types.UID, d dependent) dependent {
	fields := fmt.Sprintf(`{"f:metadata":{"f:ownerReferences":{"k:{\"uid\":\"%s\"}":{}}}}`, uid)
	d.object.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: manager, FieldsV1: metav1.NewFieldsV1(fields)}}
	return d
}

func serverWith(t *testing.T, d dependent) *fake.FakeMetadataClient {
	scheme := fake.NewTestScheme()
	require.NoError(t, metav1.AddMetaToScheme(scheme))
	return fake.NewSimpleMetadataClient(scheme, d.object.DeepCopy())
}

// moveOn moves a dependent that the search found as d, and returns the output.
func moveOn(t *testing.T, server *fake.FakeMetadataClient, d dependent, listed sets.Set[types.UID]) string {
	var output strings.Builder
	out := &report{out: &output}
	mover{client: server, rule: newRule(gadgets, listed, []dependent{d}), out: out}.moveAll(t.Context(), []dependent{d})
	out.finish()
	return output.String()
}

func current(t *testing.T, server *fake.FakeMetadataClient) *metav1.PartialObjectMetadata {
	object, err := server.Resource(configMaps).Namespace("ns").Get(t.Context(), "map", metav1.GetOptions{})
	require.NoError(t, err)
	return object
}

func TestWhichUIDsAreMoved(t *testing.T) {
	const moved, already, left = "1 moved, 0 already moved, 0 left", "0 moved, 1 already moved, 0 left", "0 moved, 0 already moved, 1 left"
	lowerCase := gadget(stored)
	lowerCase.Kind = "gadget"
	for name, c := range map[string]struct {
		dependent dependent
		listed    sets.Set[types.UID]
		want      string
	}{
		"version 4":                  {ownedBy(gadget(stored)), nil, moved},
		"a kind in lower case":       {ownedBy(lowerCase), nil, moved},
		"version 4, not listed":      {ownedBy(gadget(stored)), sets.New[types.UID]("i-1"), left},
		"a hash like version 4":      {ownedBy(gadget("0b5e9a3c7d1f4c2a9e8b6f4d2a1c3b5e")), nil, left},
		"no UUID":                    {ownedBy(gadget("i-1")), nil, left},
		"no UUID, listed":            {ownedBy(gadget("i-1")), sets.New[types.UID]("i-1"), moved},
		"derived, without proof":     {ownedBy(gadget(derived)), nil, left},
		"derived from one listed":    {ownedBy(gadget(derived)), sets.New(stored), already},
		"written by the command":     {managedBy(fieldManager, derived, ownedBy(gadget(derived))), nil, already},
		"written by it, and listed":  {managedBy(fieldManager, derived, ownedBy(gadget(derived))), sets.New(derived), already},
		"written by another":         {managedBy("kubectl", derived, ownedBy(gadget(derived))), nil, left},
		"beside one that it wrote":   {managedBy(fieldManager, "other", ownedBy(gadget(derived))), nil, left},
		"managed by it, not derived": {managedBy(fieldManager, stored, ownedBy(gadget(stored))), nil, moved},
	} {
		t.Run(name, func(t *testing.T) {
			server := serverWith(t, c.dependent)
			require.Contains(t, moveOn(t, server, c.dependent, c.listed), c.want)
			uid := c.dependent.object.OwnerReferences[0].UID
			if c.want == moved {
				uid = view.UID(gadgets.resource, uid)
			}
			require.Equal(t, uid, current(t, server).OwnerReferences[0].UID)
		})
	}
}

func TestAViewsRecordsFollow(t *testing.T) {
	const apart, carried, damaged = "a.example.com.owners.freshet.io/things", "owners.freshet.io/things", "b.owners.freshet.io/things"
	for name, c := range map[string]struct {
		owners      []metav1.OwnerReference
		wantCarried []types.UID
	}{
		"alone":             {[]metav1.OwnerReference{gadget(stored)}, []types.UID{derived}},
		"beside the source": {[]metav1.OwnerReference{widget, gadget(stored)}, []types.UID{stored, derived}},
	} {
		t.Run(name, func(t *testing.T) {
			d := ownedBy(c.owners...)
			d.object.Annotations = map[string]string{
				apart:   string(encode(ownerrecord.Record{Apart: []metav1.OwnerReference{widget, gadget(stored), gadget("i-1")}})),
				carried: string(encode(ownerrecord.Record{Carried: []types.UID{stored}})),
				damaged: "{",
			}
			server := serverWith(t, d)
			output := moveOn(t, server, d, nil)
			require.Contains(t, output, "left configmaps ns/map (annotation "+apart+"): owner a, UID i-1: ")
			require.Contains(t, output, "2 moved, 0 already moved, 1 left")
			d.object = current(t, server)
			require.Equal(t, map[string]string{
				apart:   string(encode(ownerrecord.Record{Apart: []metav1.OwnerReference{widget, gadget(derived), gadget("i-1")}, Moved: []types.UID{derived}})),
				carried: string(encode(ownerrecord.Record{Carried: c.wantCarried})),
				damaged: "{",
			}, d.object.Annotations)
			require.Contains(t, moveOn(t, server, d, nil), "0 moved, 2 already moved, 1 left")
		})
	}
}

// A view would otherwise show those owners again, and the collector would delete the object for one that has gone.
func TestARecordKeepsItsDroppedOwners(t *testing.T) {
	const key, dropped = "a.example.com.owners.freshet.io/things", `"dropped":["gone"]`
	d := ownedBy()
	d.object.Annotations = map[string]string{key: `{"apart":[` + string(encode(gadget(stored))) + `],` + dropped + `}`}
	server := serverWith(t, d)
	require.Contains(t, moveOn(t, server, d, nil), "1 moved, 0 already moved, 0 left")
	require.Contains(t, current(t, server).Annotations[key], dropped)
}

func TestAnObjectThatChangedSinceTheSearch(t *testing.T) {
	found := ownedBy(gadget(stored), widget)
	server := serverWith(t, ownedBy(widget, gadget(stored)))
	require.Contains(t, moveOn(t, server, found, nil), "1 moved, 0 already moved, 0 left")
	require.Equal(t, []metav1.OwnerReference{widget, gadget(derived)}, current(t, server).OwnerReferences)

	require.Equal(t, "0 moved, 1 already moved, 0 left\n", moveOn(t, server, found, nil))

	require.NoError(t, server.Tracker().Delete(configMaps, "ns", "map"))
	require.Equal(t, "0 moved, 0 already moved, 0 left\n", moveOn(t, server, found, nil))
}

func TestAPatchThatFailsLeavesTheReference(t *testing.T) {
	d := ownedBy(gadget(stored))
	for why, answer := range map[string]error{
		"denied\\nby a webhook":                              errors.New("denied\nby a webhook"),
		"the server accepted the patch, but kept an old UID": nil,
	} {
		server := serverWith(t, d)
		server.PrependReactor("patch", "*", func(clienttesting.Action) (bool, runtime.Object, error) { return true, d.object, answer })
		want := fmt.Sprintf("left configmaps ns/map: owner a, UID %s: %s\n0 moved, 0 already moved, 1 left\n", stored, why)
		require.Equal(t, want, moveOn(t, server, d, nil))
	}
}
