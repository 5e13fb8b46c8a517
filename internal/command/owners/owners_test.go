package owners

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/freshet-io/freshet/view"
)

func TestOnlyTheUIDOfAStoredObjectIsRewritten(t *testing.T) {
	m := Migration{Resource: schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "gadgets"}, Kind: "Gadget"}
	patch := func(uid types.UID) string {
		return string(m.patchFor([]metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "Gadget", UID: uid}}))
	}
	stored := uuid.NewUUID()
	derived := view.UID(m.Resource.GroupResource(), stored)
	require.Contains(t, patch(stored), derived)
	require.Empty(t, patch(derived))
	require.Empty(t, patch("own-"+stored))
}
