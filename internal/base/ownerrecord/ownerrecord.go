// Package ownerrecord defines the annotation GROUP.owners.freshet.io/RESOURCE, in which a view keeps the owners of a
// served object that its source object cannot have. Views write it, and freshet migrate-owners rewrites it.
package ownerrecord

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Record is the annotation's value, as JSON.
type Record struct {
	// Apart are the owners of the served object that Convert does not show.
	Apart []metav1.OwnerReference `json:"apart,omitempty"`
	// Carried are the UIDs of further owners, which are in the source's metadata. Only views of earlier releases write it.
	Carried []types.UID `json:"carried,omitempty"`
	// Dropped are the UIDs of owners that a client has removed, and that Convert still gives.
	Dropped []types.UID `json:"dropped,omitempty"`
	// Moved are the UIDs that migrate-owners wrote to Apart, since managed fields do not look into an annotation.
	// A view ignores them, and drops them at its next write.
	Moved []types.UID `json:"moved,omitempty"`
}

// IsKey reports whether an annotation is the record of any view.
func IsKey(key string) bool { return strings.Contains("."+key, ".owners.freshet.io/") }
