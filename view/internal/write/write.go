// Package write makes a view's creates, updates and deletes at its source, which is another Kubernetes API.
//
// Each write reads the source object, converts it, and runs the strategy and admission on the served object, as a
// registry does. It then builds a draft of the new source object with the author's Back, and replaces exactly the
// version that it has read. After a conflict it starts again.
//
// A stub is the metadata of an object that cannot be converted. Deletions and the control plane can work with a stub.
package write

import (
	"cmp"
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/warning"

	"github.com/freshet-io/freshet/view/internal/access"
	"github.com/freshet-io/freshet/view/internal/api"
	"github.com/freshet-io/freshet/view/internal/collector"
	"github.com/freshet-io/freshet/view/internal/join"
	"github.com/freshet-io/freshet/view/internal/read"
	"github.com/freshet-io/freshet/view/internal/source"
)

// Strategy prepares and validates the served objects.
type Strategy interface {
	rest.RESTCreateStrategy
	rest.RESTUpdateStrategy
}

// Writer makes the writes of one view. It never changes, so any goroutine may use it.
type Writer struct {
	Served *source.Served
	// Strategy and Back are the author's: see view.Writes.
	Strategy Strategy
	Back     func(served runtime.Object, current *unstructured.Unstructured) (*unstructured.Unstructured, error)

	API *api.Source
	// Mapper returns the view's conversion, with its look-ups bound to a Lookup. That is nil without an Engine.
	Mapper func(*join.Lookup) *api.Mapper
	// Engine is nil unless the view has joins, or access that can change.
	Engine *join.Engine
	Access *access.Policy
	Reader *read.Reader

	Collectors collector.Placement
	Orphanings *collector.Orphanings
}

// Get is the Reader's Get, and notices when a collector has finished an orphan deletion.
func (w *Writer) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	obj, err := w.Reader.Get(ctx, name, options)
	// A collector's last step in an orphan deletion is to read the owner, so as to remove its finalizer.
	if apierrors.IsNotFound(err) && w.Access.ControlPlane.Includes(ctx) {
		w.Orphanings.MarkSafe(types.NamespacedName{Namespace: apirequest.NamespaceValue(ctx), Name: name})
	}
	return obj, err
}

// generatedNames is how many generated names a create tries before it gives up.
const generatedNames = 8

// Create implements rest.Creater.
func (w *Writer) Create(ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	options = cmp.Or(options, &metav1.CreateOptions{})
	asked, err := meta.Accessor(obj)
	if err != nil {
		return nil, err
	}
	if asked.GetName() != "" || asked.GetGenerateName() == "" {
		created, err := w.create(ctx, obj, admit, options.DryRun)
		return created, w.explainExisting(ctx, err, obj)
	}
	for tries := 1; ; tries++ {
		named := obj.DeepCopyObject()
		source.MetadataOf(named).SetName(w.Strategy.GenerateName(asked.GetGenerateName()))
		created, err := w.create(ctx, named, admit, options.DryRun)
		if !apierrors.IsAlreadyExists(err) {
			return created, err
		}
		if tries == generatedNames {
			return nil, apierrors.NewGenerateNameConflict(w.Served.Resource, source.MetadataOf(named).GetName(), 1)
		}
	}
}

// explainExisting words an AlreadyExists as a registry does, and leaves any other error alone.
func (w *Writer) explainExisting(ctx context.Context, err error, obj runtime.Object) error {
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	err = rest.CheckGeneratedNameError(ctx, w.Strategy, err, obj)
	status, isStatus := errors.AsType[*apierrors.StatusError](err)
	existing, getErr := w.Get(ctx, source.MetadataOf(obj).GetName(), nil)
	if isStatus && getErr == nil && source.MetadataOf(existing).GetDeletionTimestamp() != nil {
		status.ErrStatus.Message = "object is being deleted: " + status.ErrStatus.Message
	}
	return err
}

func (w *Writer) create(ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, dryRun []string) (runtime.Object, error) {
	rest.FillObjectMetaSystemFields(source.MetadataOf(obj))
	if err := rest.BeforeCreate(w.Strategy, ctx, obj); err != nil {
		return nil, err
	}
	if admit != nil {
		if err := admit(ctx, obj.DeepCopyObject()); err != nil {
			return nil, err
		}
	}
	if source.MetadataOf(obj).GetResourceVersion() != "" {
		return nil, apierrors.NewBadRequest(apistorage.ErrResourceVersionSetOnCreate.Error())
	}
	t, err := w.target(ctx, source.MetadataOf(obj).GetName(), true)
	if err != nil {
		return nil, err
	}
	return t.write(ctx, obj, nil, dryRun)
}

// Update implements rest.Updater. Patches and server-side applies come through it too.
func (w *Writer) Update(ctx context.Context, name string, change rest.UpdatedObjectInfo, admitCreate rest.ValidateObjectFunc,
	admitUpdate rest.ValidateObjectUpdateFunc, forceAllowCreate bool, options *metav1.UpdateOptions,
) (result runtime.Object, created bool, err error) {
	options = cmp.Or(options, &metav1.UpdateOptions{})
	t, err := w.target(ctx, name, true)
	if err != nil {
		return nil, false, err
	}
	t.takesStubs = w.Access.ControlPlane.Includes(ctx)
	mayCreate := forceAllowCreate || w.Strategy.AllowCreateOnUpdate(ctx)
	err = t.retry(ctx, func(current *existing) (err error) {
		created = current == nil
		switch {
		case current != nil:
			result, err = w.update(ctx, t, current, change, admitUpdate, options.DryRun)
			return err
		case !mayCreate:
			return t.notFound()
		}
		if err := t.check(change.Preconditions(), w.Served.New()); err != nil {
			return err
		}
		obj, err := change.UpdatedObject(ctx, w.Served.New())
		if err != nil {
			return err
		}
		rest.WipeObjectMetaSystemFields(source.MetadataOf(obj))
		source.MetadataOf(obj).SetResourceVersion("")
		result, err = w.create(ctx, obj, admitCreate, options.DryRun)
		return err
	})
	return result, created && err == nil, err
}

func (w *Writer) update(ctx context.Context, t target, current *existing, change rest.UpdatedObjectInfo,
	admit rest.ValidateObjectUpdateFunc, dryRun []string,
) (runtime.Object, error) {
	if err := t.adoptFrom(ctx, change.Preconditions(), current); err != nil {
		return nil, err
	}
	if err := t.check(change.Preconditions(), current.served); err != nil {
		return nil, err
	}
	obj, err := change.UpdatedObject(ctx, current.served.DeepCopyObject())
	if err != nil {
		return nil, err
	}
	asked := source.MetadataOf(obj)
	if err := t.adopt(ctx, asked.GetResourceVersion(), current); err != nil {
		return nil, err
	}
	now := source.MetadataOf(current.served).GetResourceVersion()
	unconditional := asked.GetResourceVersion() == "" || asked.GetResourceVersion() == "0"
	switch {
	case unconditional && !w.Strategy.AllowUnconditionalUpdate(ctx):
		missing := field.Invalid(field.NewPath("metadata", "resourceVersion"), 0, "must be specified for an update")
		// A registry names the resource here, and not the kind.
		return nil, apierrors.NewInvalid(schema.GroupKind{Group: w.Served.Resource.Group, Kind: w.Served.Resource.Resource}, t.id.Name, field.ErrorList{missing})
	case !unconditional && asked.GetResourceVersion() != now:
		return nil, apierrors.NewConflict(w.Served.Resource, t.id.Name, errors.New(registry.OptimisticLockErrorMsg))
	}
	asked.SetResourceVersion(now)
	if err := w.beforeUpdate(ctx, obj, current); err != nil {
		return nil, err
	}
	if admit != nil {
		if err := admit(ctx, obj.DeepCopyObject(), current.served.DeepCopyObject()); err != nil {
			return nil, err
		}
	}
	result, err := t.write(ctx, obj, current, dryRun)
	if err == nil && len(dryRun) == 0 && collector.IsOrphaning(source.MetadataOf(current.served)) && !collector.IsOrphaning(asked) {
		w.Orphanings.MarkSafe(t.id)
	}
	return result, err
}

// beforeUpdate runs the strategy. For a stub it validates only the metadata, since the strategy would refuse the
// missing content.
func (w *Writer) beforeUpdate(ctx context.Context, obj runtime.Object, current *existing) error {
	if !current.isStub {
		return rest.BeforeUpdate(w.Strategy, ctx, obj, current.served)
	}
	warning.AddWarning(ctx, "", "the object cannot be converted, so only its owners and finalizers can be changed")
	asked, old := source.MetadataOf(obj), source.MetadataOf(current.served)
	if problems := validation.ValidateObjectMetaAccessorUpdate(asked, old, field.NewPath("metadata")); len(problems) > 0 {
		return apierrors.NewInvalid(w.kind(), old.GetName(), problems)
	}
	return nil
}
