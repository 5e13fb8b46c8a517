package owners

// This file reads and rewrites the references of one object: those in its metadata, and those that views keep in its annotations.

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/freshet-io/freshet/internal/base/ownerrecord"
)

type reference struct {
	metav1.OwnerReference
	// annotation is the key of the annotation that holds the reference, or empty for a reference in the metadata.
	// index is the reference's position there.
	annotation string
	index      int
	// marked is set if the object shows that this command wrote the UID.
	marked bool
}

// recordsOf returns an object's owner records, by annotation key.
func recordsOf(object metav1.Object) map[string]*ownerrecord.Record {
	records := map[string]*ownerrecord.Record{}
	for key, text := range object.GetAnnotations() {
		if !ownerrecord.IsKey(key) {
			continue
		}
		record := &ownerrecord.Record{}
		_ = json.Unmarshal([]byte(text), record) // As for a view, a damaged one has no owners.
		records[key] = record
	}
	return records
}

// referencesOf returns an object's references to owners of any kind in a group.
func referencesOf(object metav1.Object, group string) (found []reference) {
	inGroup := func(owner metav1.OwnerReference) bool {
		return schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).Group == group
	}
	for i, owner := range object.GetOwnerReferences() {
		if inGroup(owner) {
			found = append(found, reference{OwnerReference: owner, index: i, marked: managesReference(object, owner.UID)})
		}
	}
	records := recordsOf(object)
	for _, key := range slices.Sorted(maps.Keys(records)) {
		for i, owner := range records[key].Apart {
			if inGroup(owner) {
				found = append(found, reference{OwnerReference: owner, annotation: key, index: i, marked: slices.Contains(records[key].Moved, owner.UID)})
			}
		}
	}
	return found
}

func managesReference(object metav1.Object, uid types.UID) bool {
	return slices.ContainsFunc(object.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		if entry.Manager != fieldManager || entry.FieldsV1 == nil {
			return false
		}
		var fields fieldpath.Set
		err := fields.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes()))
		return err == nil && fields.Has(fieldpath.MakePathOrDie("metadata", "ownerReferences", fieldpath.KeyByFields("uid", string(uid))))
	})
}

// operation is one of a JSON patch.
type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value string `json:"value"`
}

// patchFor gives each of refs its new UID. The patch fails if what it replaces has changed since the object was read.
func patchFor(object metav1.Object, refs []reference, newUID func(types.UID) types.UID) []byte {
	var operations []operation
	records := recordsOf(object)
	changed := map[string]*ownerrecord.Record{}
	owners := slices.Clone(object.GetOwnerReferences())
	for _, ref := range refs {
		uid := newUID(ref.UID)
		if record := records[ref.annotation]; record != nil {
			record.Apart[ref.index].UID = uid
			record.Moved = append(record.Moved, uid)
			changed[ref.annotation] = record
			continue
		}
		// The UID alone is not enough: a reference to the source has the same.
		path := fmt.Sprint("/metadata/ownerReferences/", ref.index)
		operations = append(operations,
			operation{"test", path + "/apiVersion", ref.APIVersion},
			operation{"test", path + "/kind", ref.Kind},
			operation{"test", path + "/uid", string(ref.UID)},
			operation{"replace", path + "/uid", string(uid)})
		owners[ref.index].UID = uid
		for key, record := range records {
			if followCarried(record, ref.UID, uid, owners) {
				changed[key] = record
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(changed)) {
		path := "/metadata/annotations/" + strings.ReplaceAll(key, "/", "~1")
		operations = append(operations,
			operation{"test", path, object.GetAnnotations()[key]},
			operation{"replace", path, string(encode(changed[key]))})
	}
	return encode(operations)
}

// followCarried updates Carried after a move, and reports whether it had the old UID. The old UID stays in Carried
// while another owner reference still has it.
func followCarried(r *ownerrecord.Record, old, moved types.UID, owners []metav1.OwnerReference) bool {
	i := slices.Index(r.Carried, old)
	if i < 0 {
		return false
	}
	if slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool { return owner.UID == old }) {
		r.Carried = append(r.Carried, moved)
	} else {
		r.Carried[i] = moved
	}
	return true
}

// encode is for values that have only strings and flags, and so cannot fail.
func encode(value any) []byte {
	text, _ := json.Marshal(value)
	return text
}
