package managed

// This file finds the served fields that someone has changed at the source, so that an apply conflicts with them.

import (
	"encoding/binary"
	"encoding/json"
	"hash/fnv"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

const hashBytes = 4

// visitValues visits the leaves that two managers can conflict on.
func visitValues(content map[string]any, entries []metav1.ManagedFieldsEntry, visit func(path []string, absent bool, hash uint32)) {
	if content == nil {
		return
	}
	owned := fieldSet{}
	for _, entry := range entries {
		owned.add(fieldsOf(entry))
	}
	content = maps.Clone(content)
	metadata, _ := content["metadata"].(map[string]any)
	content["metadata"] = map[string]any{"labels": metadata["labels"], "annotations": metadata["annotations"]}
	for _, name := range []string{"apiVersion", "kind", "status"} {
		delete(content, name)
	}
	owned.visitLeaves(content, nil, func(path []string, value any) {
		hash := fnv.New32a()
		_ = json.NewEncoder(hash).Encode([]any{path, value}) // It has come from JSON.
		visit(path, value == nil, hash.Sum32())
	})
}

func hashValues(content map[string]any, entries []metav1.ManagedFieldsEntry) (values []byte) {
	hashes := sets.New[uint32]()
	visitValues(content, entries, func(_ []string, _ bool, hash uint32) { hashes.Insert(hash) })
	for _, hash := range sets.List(hashes) {
		values = binary.BigEndian.AppendUint32(values, hash)
	}
	return values
}

// writesSince returns the source's other managers that may have written after the view. Times have only seconds.
func writesSince(atSource []metav1.ManagedFieldsEntry, writer string) []metav1.ManagedFieldsEntry {
	var last *metav1.Time
	for _, entry := range atSource {
		if entry.Manager == writer && (last == nil || last.Before(entry.Time)) {
			last = entry.Time
		}
	}
	return slices.DeleteFunc(slices.Clone(atSource), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == writer || entry.Subresource == "status" || entry.Time.Before(last)
	})
}

// reassign gives each value that is not as it was written to the last of the others who can have changed it.
// A removed value belongs to no one.
func reassign(r record, content map[string]any, others []metav1.ManagedFieldsEntry) []metav1.ManagedFieldsEntry {
	written := sets.New[uint32]()
	for hash := range slices.Chunk(r.Values[:len(r.Values)/hashBytes*hashBytes], hashBytes) {
		written.Insert(binary.BigEndian.Uint32(hash))
	}
	changed := map[bool]fieldSet{true: {}, false: {}}
	var removed [][]string
	visitValues(content, r.Entries, func(path []string, absent bool, hash uint32) {
		switch {
		case written.Has(hash):
		case absent:
			removed = append(removed, path)
		default:
			changed[path[0] == metadataStep].insert(path)
		}
	})
	entries := r.Entries
	if len(removed) > 0 {
		entries = rewrite(entries, func(owned fieldSet) {
			for _, path := range removed {
				owned.remove(path)
			}
		})
	}
	for _, inMetadata := range []bool{true, false} {
		// Without such a manager, the change is the source's own doing: a default, or a webhook.
		if author := lastToWrite(others, inMetadata); author != nil && len(changed[inMetadata]) > 0 {
			owner := metav1.ManagedFieldsEntry{
				Manager: author.Manager, Operation: metav1.ManagedFieldsOperationUpdate, Time: author.Time,
				APIVersion: r.Entries[0].APIVersion, FieldsType: r.Entries[0].FieldsType,
			}
			entries = give(entries, owner, changed[inMetadata])
		}
	}
	return entries
}

const metadataStep = fieldPrefix + "metadata"

// lastToWrite returns the last manager who has a field in the metadata or, if that is not asked for, beside it and the status.
func lastToWrite(managers []metav1.ManagedFieldsEntry, inMetadata bool) (last *metav1.ManagedFieldsEntry) {
	for i, entry := range managers {
		owned := fieldsOf(entry)
		hasMetadata := owned[metadataStep] != nil
		delete(owned, metadataStep)
		delete(owned, fieldPrefix+"status")
		// A served label may come from anywhere in the source.
		if (len(owned) > 0 || inMetadata && hasMetadata) && (last == nil || last.Time.Before(entry.Time)) {
			last = &managers[i]
		}
	}
	return last
}

// give moves fields from all entries to one, which may be new.
func give(entries []metav1.ManagedFieldsEntry, owner metav1.ManagedFieldsEntry, fields fieldSet) []metav1.ManagedFieldsEntry {
	entries = rewrite(entries, func(owned fieldSet) { owned.subtract(fields) })
	if at := slices.IndexFunc(entries, func(entry metav1.ManagedFieldsEntry) bool { return sameManager(entry, owner) }); at >= 0 {
		fields.add(fieldsOf(entries[at]))
		entries = slices.Delete(entries, at, at+1)
	}
	owner.FieldsV1 = fields.encode()
	return append(entries, owner)
}
