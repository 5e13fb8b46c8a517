package api

// This file turns a source object into what the view serves.

import (
	"cmp"
	"errors"
	"hash/crc32"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/managed"
	"github.com/freshet-io/freshet/view/internal/source"
)

// Mapper converts the objects of an API.
type Mapper = source.Mapper[*unstructured.Unstructured]

// Writer is what conversions need of a writable view, whose objects a collector can delete.
type Writer struct {
	// Kind is the kind of the served objects.
	Kind schema.GroupVersionKind
	// Observe is told of each conversion for a read or a cache, on any goroutine. It must not wait.
	Observe func(Conversion)
	// HoldsEarly says that each side has a collector. EndsSource says that only the view has one, which then finishes the
	// source's deletion too.
	HoldsEarly, EndsSource bool
}

// Conversion is what converting one object has found out about its garbage collection.
type Conversion struct {
	// ID is the object's name in the view.
	ID       types.NamespacedName
	Deleting bool
	// Served is the object or its stub, and nil if that is not in the view. It must not be kept.
	Served metav1.Object
	// Holds has the holds that a collector can still remove.
	Holds []string
	// NeedsRepair says that the source object has a hold that no collector will remove, lacks its early hold, or has a
	// missing or needless anchor.
	NeedsRepair bool
}

// item converts a source object. The item is an absence if the view excludes the object, and the result is false if
// the object has no name in the view. The caller must not use the object afterwards.
func (s *Source) item(original *unstructured.Unstructured) (storage.Item, bool) {
	if original.GetNamespace() != "" {
		s.hasNamespaces.Store(true)
	}
	text, _ := original.MarshalJSON() // It has come from JSON.
	item, ok := s.ConvertWith(s.mapper, original)
	item.Size, item.Checksum = len(text), crc32.ChecksumIEEE(text)
	return s.mapper.Admit(item), ok
}

// ConvertWith converts a source object for a read or a cache, and tells the Writer. m may differ from the source's own
// mapper only in its Convert.
func (s *Source) ConvertWith(m *Mapper, original *unstructured.Unstructured) (storage.Item, bool) {
	item, found := s.convert(m, original)
	if s.Writer != nil {
		s.Writer.Observe(found)
	}
	return item, item.Key != ""
}

// Convert is ConvertWith without telling the Writer. It is for a write, whose object may never be stored.
func (s *Source) Convert(m *Mapper, original *unstructured.Unstructured) (storage.Item, bool) {
	item, _ := s.convert(m, original)
	return item, item.Key != ""
}

// convert gives no key for an object that has none in the view.
func (s *Source) convert(m *Mapper, original *unstructured.Unstructured) (item storage.Item, found Conversion) {
	id, ok := m.ServedID(source.IDOf(original))
	switch {
	case !ok:
		return item, found
	case m.Verbatim:
		item = m.ServeAt(Prefix, id, original)
	default:
		item, found = s.convertAt(m, id, original)
	}
	item.Revision, _ = strconv.ParseInt(original.GetResourceVersion(), 10, 64) // A dry run has none.
	return item, found
}

func (s *Source) convertAt(m *Mapper, id types.NamespacedName, original *unstructured.Unstructured) (storage.Item, Conversion) {
	own, apart := original.GetOwnerReferences(), allApart(original)
	wrongAnchor := len(apart) > 0 && hasAnchor(original, apart) != needsAnchor(original, apart)
	private := s.takePrivate(original, apart)
	item := s.serve(m, id, original, private.Holds)
	if fault, ok := errors.AsType[*index.ConversionError](item.Err); ok {
		fault.Stub = m.Stub(id, original)
	}
	found := Conversion{ID: id, Deleting: original.GetDeletionTimestamp() != nil, Holds: private.Holds}
	if obj := source.Shown(item); obj != nil {
		found.Served = source.MetadataOf(obj)
		s.showOwners(found.Served, shownOwners(found.Served.GetOwnerReferences(), original, private.Owners), own, apart)
		s.showFinalizers(found.Served, original, private.Holds, item.Err != nil)
		s.complete(obj, original, private.ManagedFields)
	}
	if found.Deleting {
		found.Holds = s.removableHolds(item, private.Holds)
		found.NeedsRepair = len(found.Holds) < len(private.Holds)
	} else {
		found.NeedsRepair = (wrongAnchor || s.lacksEarlyHold(original, private.Holds)) && source.Present(item)
	}
	return item, found
}

// serve converts a source object. If only the object's deletion would take it out of the view, it stays while a
// collector must see the deletion's policy.
func (s *Source) serve(m *Mapper, id types.NamespacedName, original *unstructured.Unstructured, holds []string) storage.Item {
	item := m.ServeAt(Prefix, id, original)
	hasPolicy := len(holds) > 0 || slices.ContainsFunc(original.GetFinalizers(), IsCollectors)
	if !source.Present(item) && hasPolicy && original.GetDeletionTimestamp() != nil && s.Writer != nil {
		alive := original.DeepCopy()
		alive.SetDeletionTimestamp(nil)
		item = m.ServeAt(Prefix, id, alive)
	}
	if err := s.checkCopiedLabels(item.Object, original); err != nil {
		return m.Bad(Prefix, id, original, err)
	}
	return item
}

// complete gives a served object the rest of the metadata that only an API's source object has.
func (s *Source) complete(obj runtime.Object, original metav1.Object, managedFields string) {
	served := source.MetadataOf(obj)
	served.SetResourceVersion(original.GetResourceVersion())
	served.SetGeneration(cmp.Or(served.GetGeneration(), original.GetGeneration()))
	served.SetCreationTimestamp(cmp.Or(served.GetCreationTimestamp(), original.GetCreationTimestamp()))
	if served.GetDeletionTimestamp() == nil {
		served.SetDeletionTimestamp(original.GetDeletionTimestamp())
		served.SetDeletionGracePeriodSeconds(original.GetDeletionGracePeriodSeconds())
	}
	served.SetManagedFields(nil)
	if managedFields != "" {
		served.SetManagedFields(managed.Decode(managedFields, obj, original.GetManagedFields(), s.mapper.Resource.String()))
	}
}

// Repaired returns a source object as it should be, or nil if it is so already.
func (s *Source) Repaired(m *Mapper, original *unstructured.Unstructured) *unstructured.Unstructured {
	_, found := s.convert(m, original.DeepCopy())
	if !found.NeedsRepair {
		return nil
	}
	repaired := original.DeepCopy()
	private := s.TakePrivate(repaired)
	for _, name := range private.Holds {
		if s.Writer.EndsSource && !slices.Contains(found.Holds, name) {
			repaired.SetFinalizers(Without(repaired.GetFinalizers(), name))
		}
	}
	private.Holds = found.Holds
	s.PutPrivate(repaired, private)
	return repaired
}
