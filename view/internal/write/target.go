package write

// This file reads and writes the source object of one request.

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/access"
	"github.com/freshet-io/freshet/view/internal/api"
	"github.com/freshet-io/freshet/view/internal/source"
)

// maxRefusals bounds the retries of a conflict on an object that has not changed. A conflict on a quota passes within
// a few.
const maxRefusals = 8

// writeRetries spaces out the tries. Its large jitter keeps concurrent writers apart.
var writeRetries = wait.Backoff{Duration: 100 * time.Microsecond, Factor: 2, Cap: 10 * time.Millisecond, Jitter: 9, Steps: math.MaxInt}

// target is the object that one request writes. It never changes.
type target struct {
	*Writer
	id types.NamespacedName
	// visible points to the user's access, which the engine may decide again during the write.
	visible *access.Visible
	// takesStubs lets the request go on with the metadata of an object that cannot be converted.
	takesStubs bool
	// stubbed says that this write works on a stub, and so changes only owners and finalizers.
	stubbed bool
	// joins is nil for a view without an engine.
	joins *writeJoins
}

// existing is an object as the source has it, and as the user sees it.
type existing struct {
	original *unstructured.Unstructured
	served   runtime.Object
	// isStub says that served has only metadata.
	isStub bool
}

// target begins a write. showsJoins says whether the request needs current joined objects, which a deletion does not.
func (w *Writer) target(ctx context.Context, name string, showsJoins bool) (target, error) {
	t := target{Writer: w, id: types.NamespacedName{Name: name}, visible: new(access.Visible)}
	if w.Served.Namespaced {
		t.id.Namespace = apirequest.NamespaceValue(ctx)
	}
	if !source.IsName(name) || w.Served.Namespaced && !source.IsName(t.id.Namespace) {
		return t, apierrors.NewBadRequest("a valid name is required, and a namespace if the resource has those")
	}
	question, err := w.Access.Ask(ctx, t.visible)
	if err == nil {
		t.joins, err = w.beginJoins(ctx, question, showsJoins)
	}
	return t, err
}

// result converts the source's answer to a write into the object that the user sees. current is nil for a create.
func (t target) result(ctx context.Context, written *unstructured.Unstructured, current *existing, dryRun []string) (runtime.Object, error) {
	served, err := t.serveWritten(ctx, written, dryRun)
	if served != nil && current != nil && len(dryRun) > 0 {
		source.MetadataOf(served).SetResourceVersion(source.MetadataOf(current.served).GetResourceVersion())
	}
	return served, err
}

func (t target) notFound() error { return apierrors.NewNotFound(t.Served.Resource, t.id.Name) }

func (w *Writer) kind() schema.GroupKind { return w.API.Writer.Kind.GroupKind() }

// retry calls attempt with the current object, or nil if there is none. It starts again whenever the source object
// changes meanwhile.
func (t target) retry(ctx context.Context, attempt func(*existing) error) error {
	refusals, pauses := 0, writeRetries
	current, err := t.read(ctx)
	for err == nil {
		err = attempt(current)
		raced := current == nil && apierrors.IsAlreadyExists(err)
		_, moved := errors.AsType[movedError](err)
		if !raced && !moved {
			return err
		}
		refusal, tried := err, current
		group.Sleep(ctx, pauses.Step())
		current, err = t.read(ctx)
		if raced && current == nil {
			return cmp.Or(err, refusal) // The name is that of a hidden object.
		}
		if moved && current != nil && current.original.GetResourceVersion() == tried.original.GetResourceVersion() {
			refusals++
		}
		if refusals == maxRefusals {
			return apierrors.NewConflict(t.Served.Resource, t.id.Name, refusal)
		}
	}
	return err
}

// read returns nil if the user sees no such object.
func (t target) read(ctx context.Context) (*existing, error) {
	original, err := t.get(ctx)
	if original == nil {
		return nil, err
	}
	current, err := t.show(ctx, original)
	if current != nil || t.joins == nil || !t.joins.Unsure {
		return current, err
	}
	// Only a late event may be hiding the object.
	if t.joins.away != nil {
		return nil, t.joins.away
	}
	if err := t.joins.Sync(ctx); err != nil {
		return nil, err
	}
	return t.read(ctx)
}

func (t target) show(ctx context.Context, original *unstructured.Unstructured) (*existing, error) {
	served, err := t.serve(ctx, original)
	if err != nil {
		return t.readBad(ctx, original, err)
	}
	if served == nil {
		return nil, nil
	}
	return &existing{original: original, served: served}, nil
}

// readBad handles an object that cannot be converted. It returns a stub if the request takes stubs and the user is
// certainly allowed to see the object.
func (t target) readBad(ctx context.Context, original *unstructured.Unstructured, fault error) (*existing, error) {
	visible, sure := true, true
	if *t.visible != nil {
		visible, sure = index.VisibleDespite(fault, *t.visible)
	}
	mayTake := sure && t.takesStubs
	switch {
	case sure && !visible, t.Served.SkipBadObjects && !mayTake:
		return nil, nil
	case !mayTake:
		return nil, t.unconvertible(ctx, fault)
	}
	known, ok := errors.AsType[*index.ConversionError](fault)
	if !ok || known.Stub == nil {
		return nil, t.unconvertible(ctx, fault)
	}
	return &existing{original: original, served: known.Stub, isStub: true}, nil
}

// unconvertible does not quote the fault, which may be about an object that is not the user's.
func (t target) unconvertible(ctx context.Context, fault error) error {
	_ = t.Served.Report(ctx, fault)
	return apierrors.NewInternalError(errors.New("the object cannot be converted; the server's log has the cause"))
}

// serve converts a source object. It returns nil if the user would not see the result.
func (t target) serve(ctx context.Context, original *unstructured.Unstructured) (runtime.Object, error) {
	var item storage.Item
	var ok bool
	t.look(ctx, func(m *api.Mapper) { item, ok = t.API.Convert(m, original.DeepCopy()) })
	return t.shown(ctx, original, item, ok)
}

// shown returns the object of a converted item, or nil if the user would not see it. ok says whether the source object
// has a name in the view.
func (t target) shown(ctx context.Context, original *unstructured.Unstructured, item storage.Item, ok bool) (runtime.Object, error) {
	t.stamp(ctx, original, item)
	if t.stubbed {
		item.Object = source.Shown(item)
	}
	if !ok || item.Object == nil || item.Key != source.Key(api.Prefix, t.id) {
		return nil, item.Err
	}
	if visible := *t.visible; visible != nil {
		theirLabels, theirFields, err := t.Served.Attrs(item.Object)
		if err != nil || !visible(theirLabels, theirFields) {
			return nil, err
		}
	}
	return item.Object, nil
}

// check applies a request's preconditions, which may be nil.
func (t target) check(wanted *metav1.Preconditions, served runtime.Object) error {
	if wanted == nil {
		return nil
	}
	preconditions := apistorage.Preconditions{UID: wanted.UID, ResourceVersion: wanted.ResourceVersion}
	if err := preconditions.Check(t.id.String(), served); err != nil {
		return apierrors.NewConflict(t.Served.Resource, t.id.Name, err)
	}
	return nil
}

// write stores a served object at the source. It creates the source object if current is nil, and otherwise replaces
// it.
func (t target) write(ctx context.Context, served runtime.Object, current *existing, dryRun []string) (runtime.Object, error) {
	t.stubbed = current != nil && current.isStub
	d, err := t.draft(ctx, served, current)
	if err != nil {
		return nil, err
	}
	if current != nil && t.changesNothing(ctx, d, current) {
		return current.served, nil
	}
	if !t.stubbed {
		t.recordManagedFields(ctx, d)
	}
	next := t.sourceOf(d)
	if current == nil {
		options := &metav1.CreateOptions{DryRun: dryRun, FieldManager: t.Served.Resource.String()}
		next, err = t.API.Write(ctx, http.MethodPost, types.NamespacedName{Namespace: next.GetNamespace()}, options, next)
	} else {
		next, err = t.put(ctx, next, dryRun)
	}
	if err != nil {
		return nil, t.writeError(ctx, err, current)
	}
	result, err := t.result(ctx, next, current, dryRun)
	if err != nil {
		return nil, t.unconvertible(ctx, err)
	}
	if result != nil && len(dryRun) == 0 {
		t.awaitNewOwners(ctx, d.Old, source.MetadataOf(result), next)
	}
	if result == nil && next.GetDeletionTimestamp() != nil {
		return served, nil
	}
	if result == nil {
		return nil, apierrors.NewInternalError(errors.New("the source took the write, but changed the object so that it is no longer in the view"))
	}
	return result, nil
}

func (t target) put(ctx context.Context, original *unstructured.Unstructured, dryRun []string) (*unstructured.Unstructured, error) {
	options := &metav1.UpdateOptions{DryRun: dryRun, FieldManager: t.Served.Resource.String()}
	return t.API.Write(ctx, http.MethodPut, source.IDOf(original), options, original)
}
