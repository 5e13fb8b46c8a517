package view

import (
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/memstore"
	"github.com/freshet-io/freshet/view/internal/source"
)

const tagDigits = 19

// noTag ends the resource version of a list, a bookmark or a deletion. No object of that revision has a greater one.
var noTag = strings.Repeat("9", tagDigits)

// versions makes the resource versions of a writable view that has revisions of its own.
//
// Each is a revision, which only this replica knows, and then a tag, which any replica can work out
// for the current object. Reads go by the revision, and the preconditions of writes by the tag.
// A nil versions is that of any other view.
type versions struct {
	store *memstore.Store
	// consistent says that the replicas can agree on the joined objects. If not, a tag covers only the first source.
	consistent bool
}

func newVersions(store *memstore.Store, consistent bool) *versions {
	v := &versions{store, consistent}
	store.Suffix = v.tagOf
	return v
}

// tagOf takes a record that still has the revision of its source object.
func (v *versions) tagOf(proposed *memstore.Record) string {
	tag := uint64(proposed.Revision)
	if v.consistent {
		tag = binary.BigEndian.Uint64(proposed.Digest[:]) >> 1
	}
	return fmt.Sprintf("%0*d", tagDigits, tag)
}

// split gives no tag for a text that is too short to have one.
func (v *versions) split(resourceVersion string) (revision, tag string) {
	cut := len(resourceVersion) - tagDigits
	if v == nil || cut <= 0 {
		return resourceVersion, ""
	}
	return resourceVersion[:cut], resourceVersion[cut:]
}

// versioned is an object's or a list's metadata.
type versioned interface {
	GetResourceVersion() string
	SetResourceVersion(string)
}

// complete adds noTag to a bare revision.
func (v *versions) complete(metadata versioned) {
	if revision, tag := v.split(metadata.GetResourceVersion()); v != nil && tag == "" {
		metadata.SetResourceVersion(revision + noTag)
	}
}

// same reports whether two resource versions, of any replicas, stand for one version of an object.
func (v *versions) same(a, b string) bool {
	_, first := v.split(a)
	_, second := v.split(b)
	return a == b || first != "" && first == second
}

// stamp gives a resource version to an item that a write has read or made. If the store has another
// version, the revision is one from before the write, so that a watch from there misses nothing.
func (v *versions) stamp(key string, item storage.Item, before int64) {
	obj := source.Shown(item)
	if obj == nil || source.MetadataOf(obj).GetResourceVersion() == "" {
		return
	}
	if item.Object != nil {
		item.Object = obj.DeepCopyObject()
	}
	proposed := memstore.Propose(nil, item).To
	resourceVersion := strconv.FormatInt(before, 10) + v.tagOf(&proposed)
	if stored := v.store.Get(key); stored != nil && stored.Digest == proposed.Digest {
		resourceVersion = stored.ResourceVersion()
	}
	source.MetadataOf(obj).SetResourceVersion(resourceVersion)
}
