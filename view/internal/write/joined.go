package write

// This file has the further steps of a write in a view that has a join engine.

import (
	"context"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/api"
	"github.com/freshet-io/freshet/view/internal/collector"
	"github.com/freshet-io/freshet/view/internal/join"
	"github.com/freshet-io/freshet/view/internal/memstore"
	"github.com/freshet-io/freshet/view/internal/read"
	"github.com/freshet-io/freshet/view/internal/source"
)

// writeJoins is what one write knows of the joined sources. It is nil for a view without an engine.
type writeJoins struct {
	*join.Write
	// away is nil, or the error for which the write had to take the joined sources as they were last known.
	away error
}

// beginJoins decides the user's access, always on current data. current says whether conversions need current joined
// objects too.
func (w *Writer) beginJoins(ctx context.Context, question *join.Question, current bool) (*writeJoins, error) {
	if w.Engine == nil {
		return nil, nil
	}
	write, err := w.Engine.NewWrite()
	if err != nil {
		return nil, err
	}
	j := &writeJoins{Write: write}
	if !current && question == nil {
		return j, nil
	}
	if err := j.Sync(ctx); err != nil {
		return nil, err
	}
	return j, j.Ask(ctx, question)
}

func (j *writeJoins) failure() error {
	if j == nil {
		return nil
	}
	return j.away
}

// revisionOf is zero for the result of a create's dry run.
func revisionOf(obj metav1.Object) int64 {
	revision, _ := strconv.ParseInt(obj.GetResourceVersion(), 10, 64)
	return revision
}

// look calls the conversion of a source object, on current joined objects if it can.
func (t target) look(ctx context.Context, convert func(*api.Mapper)) {
	if t.joins == nil {
		convert(t.Mapper(nil))
		return
	}
	withLookup := func(lookup *join.Lookup) { convert(t.Mapper(lookup)) }
	if err := t.joins.Look(ctx, withLookup); err != nil {
		t.joins.away, t.joins.Unsure = err, true
		_ = t.joins.Look(ctx, withLookup) // It asks no one now.
	}
	if err := t.joins.AskAgain(ctx); err != nil {
		t.joins.away, t.joins.Unsure = err, true
		*t.visible = func(labels.Labels, fields.Fields) bool { return false }
	}
}

// get reads the source object, which may be missing.
func (t target) get(ctx context.Context) (*unstructured.Unstructured, error) {
	original, err := t.API.Get(ctx, t.id)
	if original != nil && t.joins != nil {
		t.joins.Read(revisionOf(original))
	}
	return original, err
}

// serveWritten is serve for the source's answer to a write. If another's change has hidden the object
// since the write was checked, the user gets the object as it would have been without that change.
func (t target) serveWritten(ctx context.Context, written *unstructured.Unstructured, dryRun []string) (runtime.Object, error) {
	if t.joins == nil {
		return t.serve(ctx, written)
	}
	earlier, visible := t.joins.Earlier(), *t.visible
	t.joins.Unsure = t.joins.away != nil
	if len(dryRun) == 0 {
		t.joins.Wrote(ctx, revisionOf(written))
	}
	served, err := t.serve(ctx, written)
	if served == nil && err == nil {
		*t.visible = visible
		item, ok := t.API.Convert(t.Mapper(earlier()), written.DeepCopy())
		served, err = t.shown(ctx, written, item, ok)
	}
	if t.joins.away != nil {
		read.WarnOfJoins(ctx)
	}
	return served, err
}

// awaitNewOwners holds a write's answer back until its event is out, if the write adds an owner that the source object lacks.
// Only that event tells the collector of the dependent, and an orphan deletion of the owner would otherwise miss it.
func (t target) awaitNewOwners(ctx context.Context, old, served metav1.Object, written *unstructured.Unstructured) {
	known := slices.Concat(old.GetOwnerReferences(), written.GetOwnerReferences())
	isNew := func(owner metav1.OwnerReference) bool {
		return !slices.ContainsFunc(known, func(other metav1.OwnerReference) bool { return other.UID == owner.UID })
	}
	if t.joins != nil && t.Collectors != collector.NoneAtView && slices.ContainsFunc(served.GetOwnerReferences(), isNew) {
		t.joins.AwaitEvent(ctx, revisionOf(written))
	}
}

// stamp gives a converted object the resource version that reads would give it.
func (t target) stamp(ctx context.Context, original *unstructured.Unstructured, item storage.Item) {
	obj := source.Shown(item)
	if t.joins == nil || obj == nil || item.Revision == 0 {
		return
	}
	if item.Key = source.Key(memstore.Prefix, t.id); item.Object != nil {
		item.Object = obj.DeepCopyObject()
	}
	source.MetadataOf(obj).SetResourceVersion(strconv.FormatInt(t.joins.Version(ctx, source.IDOf(original), item), 10))
}

// adopt gives the current object the client's resource version, if the client has seen the current source object. So a
// change of a joined object causes no conflict. That is safe, because a write cannot undo such a change.
func (t target) adopt(ctx context.Context, resourceVersion string, current *existing) error {
	version, err := strconv.ParseInt(resourceVersion, 10, 64)
	if t.joins == nil || err != nil || version == revisionOf(source.MetadataOf(current.served)) {
		return nil //nolint:nilerr // Such a version is a conflict.
	}
	covers, err := t.joins.Covers(ctx, t.id, version, revisionOf(current.original))
	if covers {
		source.MetadataOf(current.served).SetResourceVersion(resourceVersion)
	}
	return err
}

// adoptFrom is adopt for preconditions, which may be nil.
func (t target) adoptFrom(ctx context.Context, wanted *metav1.Preconditions, current *existing) error {
	if wanted == nil || wanted.ResourceVersion == nil {
		return nil
	}
	return t.adopt(ctx, *wanted.ResourceVersion, current)
}
