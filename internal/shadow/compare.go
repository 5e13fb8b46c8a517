package shadow

// This file compares one object of upstream's with the cache's.

import (
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/object"
)

// These texts tell an operator how the cache differs from upstream.
const (
	missing      = "Freshet lacks it"
	extra        = "only Freshet has it"
	otherVersion = "Freshet has another version"
	otherField   = "a field differs"
	otherType    = "Freshet's event has another type"
)

// version is one version of an object, as upstream has returned it.
type version struct {
	namespace, name string
	uid             types.UID
	// revision is zero if there is no such object.
	revision int64
	// content is nil unless the object is to be compared field by field. Only the shadow reads it.
	content runtime.Object
}

func versionOf(obj runtime.Object) version {
	metadata, err := meta.Accessor(obj)
	if err != nil {
		return version{}
	}
	revision, _ := strconv.ParseInt(metadata.GetResourceVersion(), 10, 64)
	return version{namespace: metadata.GetNamespace(), name: metadata.GetName(), uid: metadata.GetUID(), revision: revision}
}

// is reports whether an entry holds this version. The entry must have no fault.
func (v *version) is(entry *index.Entry) bool {
	return entry.Revision == v.revision && entry.UID() == v.uid
}

// keyOf returns the key at which registries store the object. Upstream's answers have no keys.
func (s *Shadow) keyOf(v *version) string { return path.Join(s.cache.Root.Key, v.namespace, v.name) }

// compareContent compares field by field. It returns nil if the objects are equal, or if theirs has no content.
// goneAt is the revision of a deletion, or zero.
func (s *Shadow) compareContent(theirs *version, entry *index.Entry, goneAt int64) *report.Difference {
	content := theirs.content
	if shared, ok := content.(runtime.CacheableObject); ok {
		content = shared.GetObject()
	}
	if reflect.TypeOf(content) != s.objectType {
		return nil
	}
	s.objects.Add(1)
	field, differs := differingField(content, entry.CopyFor(object.Event{GoneAt: goneAt}))
	if !differs {
		return nil
	}
	return &report.Difference{Key: entry.Key, Revision: theirs.revision, What: otherField, Field: field}
}

// differingField returns the path of the first difference that a client could see. It may change both objects.
func differingField(a, b runtime.Object) (field string, differs bool) {
	// The encoder sets the kind of a typed object, whatever the decoder has left there.
	if _, isUnstructured := a.(runtime.Unstructured); !isUnstructured {
		a.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
		b.GetObjectKind().SetGroupVersionKind(schema.GroupVersionKind{})
	}
	if reflect.DeepEqual(a, b) {
		return "", false
	}
	treeA, errA := treeOf(a)
	treeB, errB := treeOf(b)
	if errA != nil || errB != nil {
		return "", true
	}
	field, differs = differingPath(treeA, treeB)
	return strings.TrimPrefix(field, "."), differs
}

// tree is a decoded JSON value.
type tree = any

func treeOf(obj runtime.Object) (decoded tree, _ error) {
	text, err := json.Marshal(obj)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(text, &decoded)
	return decoded, err
}

func differingPath(a, b tree) (string, bool) {
	mapA, isMapA := a.(map[string]tree)
	mapB, isMapB := b.(map[string]tree)
	if isMapA && isMapB {
		keys := slices.AppendSeq(slices.Collect(maps.Keys(mapA)), maps.Keys(mapB))
		slices.Sort(keys)
		for _, key := range slices.Compact(keys) {
			valueA, inA := mapA[key]
			valueB, inB := mapB[key]
			if rest, differs := differingPath(valueA, valueB); differs || inA != inB {
				return "." + key + rest, true
			}
		}
		return "", false
	}
	listA, isListA := a.([]tree)
	listB, isListB := b.([]tree)
	if isListA && isListB && len(listA) == len(listB) {
		for i := range listA {
			if rest, differs := differingPath(listA[i], listB[i]); differs {
				return fmt.Sprintf("[%d]%s", i, rest), true
			}
		}
		return "", false
	}
	return "", !reflect.DeepEqual(a, b)
}
