package collector

import (
	"encoding/json"
	"maps"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// collectReleased has a source without a collector, as that of the samples was.
func (f fleet) collectReleased(t *testing.T) {
	text, err := os.ReadFile(rig.Path("testdata", "views", "1dd6a90.json"))
	require.NoError(t, err)
	var release struct {
		Gadgets map[string]struct {
			Stored json.RawMessage
			Served metav1.ObjectMeta
		}
	}
	require.NoError(t, json.Unmarshal(text, &release))
	w := f.startView(t, setup{Source: otherCluster, Collector: stranger})
	w.stopCollectors()
	// The API would give an object another UID, and no deletion timestamp.
	put := func(c cluster, name, value string) {
		_, err := fixture.Client(t, c.etcd).Put(t.Context(), "/registry/example.com/widgets/"+w.namespace+"/"+name, value)
		require.NoError(t, err)
	}
	owner := rig.Widget("owner")
	owner.SetNamespace(w.namespace)
	owner.SetUID(release.Gadgets["owner-apart"].Served.OwnerReferences[0].UID)
	ownerText, err := owner.MarshalJSON()
	require.NoError(t, err)
	put(f.home, "owner", string(ownerText))
	for name, sample := range release.Gadgets {
		widget := &object{}
		require.NoError(t, widget.UnmarshalJSON(sample.Stored))
		widget.SetNamespace(w.namespace)
		widgetText, err := widget.MarshalJSON()
		require.NoError(t, err)
		put(f.remote, gadgets.Prefix+name, string(widgetText))

		dependent := rig.Widget("t-" + name)
		dependent.SetOwnerReferences([]metav1.OwnerReference{{APIVersion: viewed.GroupVersion().String(), Kind: "Gadget", Name: name, UID: sample.Served.UID}})
		_, err = w.things[served].Create(t.Context(), dependent, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	w.startThese(w.collectors[served])

	want := state{"t-orphaning": {}}
	for _, name := range []string{"managed-v1", "managed-v2"} {
		want[name], want["t-"+name] = entry{}, entry{Owners: []string{name}}
	}
	owned := state{"owner": {}}
	for _, name := range []string{"owner-apart", "owner-carried"} {
		owned[name], owned["t-"+name] = entry{Owners: []string{"owner"}}, entry{Owners: []string{name}}
	}
	maps.Copy(owned, want)
	w.await(owned)
	w.delete("owner", served, background)
	// The collector has only read this owner, under the samples' kind. A new one reads it again.
	w.stopCollectors()
	w.startThese(w.collectors[served])
	w.await(want)
}
