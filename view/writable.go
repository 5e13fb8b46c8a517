package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/client-go/util/workqueue"

	"github.com/freshet-io/freshet/view/internal/api"
	"github.com/freshet-io/freshet/view/internal/source"
)

// Writes is the way back, from a view to its source. Strategy and Back are required.
type Writes struct {
	// Strategy prepares and validates the served objects, as that of a registry does.
	Strategy interface {
		rest.RESTCreateStrategy
		rest.RESTUpdateStrategy
	}
	// Back returns the source object that a served one stands for. current is the
	// source's now, or nil for a create. Back may change it and return it, which keeps
	// what the view does not show. It may be called again, after a conflict.
	//
	// The view then sets the name, the namespace and the resource version, and keeps
	// the served object's managed fields in an annotation. It carries owner references,
	// finalizers and generateName over, unless Back has changed them in a way of its own.
	// Labels and annotations are Back's to carry, as they are Convert's on the way here.
	Back func(served runtime.Object, current *unstructured.Unstructured) (*unstructured.Unstructured, error)
	// Collectors says which deletions can wait for a garbage collector.
	Collectors Collectors
}

// Writable is a View that also takes creates, updates, patches and deletes, and makes them at its source.
//
// An object that the view or the user does not see is NotFound to a write too,
// and a write whose result would be such an object is Forbidden. Only a create
// can tell that a hidden object has its name: it gets AlreadyExists.
type Writable struct {
	*View
	resetFields
	writes Writes
	api    *api.Source
	// repairs has the served names of the source objects that may need one.
	repairs    workqueue.TypedRateLimitingInterface[types.NamespacedName]
	orphanings *orphanings
	// namesCollector says that the author has set ControlPlane.
	namesCollector bool
}

// resetFields passes GetResetFields on from the strategy. It is embedded because
// its result has another type in each release of k8s.io/apiserver.
type resetFields = rest.ResetFieldsStrategy

var _ interface {
	rest.Creater
	rest.Patcher
	rest.GracefulDeleter
	rest.CollectionDeleter
	rest.ResetFieldsStrategy
} = (*Writable)(nil)

// NewWritable is New for a config whose Source is from FromAPI.
func NewWritable(config Config[*unstructured.Unstructured], writes Writes) (*Writable, error) {
	if writes.Strategy == nil || writes.Back == nil {
		return nil, fmt.Errorf("the writes of %s need Strategy and Back", config.Resource)
	}
	if writes.Strategy.NamespaceScoped() != config.Namespaced {
		return nil, fmt.Errorf("the view of %s and its Strategy differ on whether it is namespaced", config.Resource)
	}
	if config.Source.open != nil && !config.Source.isAPI || config.ConvertMany != nil {
		return nil, fmt.Errorf("the view of %s can be written to only if its Source is from FromAPI, and it has no ConvertMany", config.Resource)
	}
	if writes.Collectors < 0 || writes.Collectors > OnlyAtView {
		return nil, fmt.Errorf("the writes of %s have no valid Collectors", config.Resource)
	}
	if writes.Collectors == 0 && config.Source.sameCluster {
		writes.Collectors = OnBothSides
	}
	// A registry answers for a strategy that has no such fields.
	resets, _ := writes.Strategy.(rest.ResetFieldsStrategy)
	w := &Writable{
		resetFields: &registry.Store{ResetFieldsStrategy: resets}, writes: writes,
		repairs: newRepairQueue(), orphanings: newOrphanings(), namesCollector: config.ControlPlane != nil,
	}
	writer := &api.Writer{
		Kind: servedKind(config, writes.Strategy), Observe: w.observe,
		HoldsEarly: writes.Collectors == OnBothSides, EndsSource: writes.Collectors == OnlyAtView,
	}
	var err error
	if w.View, err = newView(config, writer); err != nil {
		w.repairs.ShutDown()
		return nil, err
	}
	w.api = w.remote
	w.running.Go(w.repairAll)
	return w, nil
}

// servedKind prefers the view's own group, and a version that clients know.
func servedKind(config Config[*unstructured.Unstructured], typer runtime.ObjectTyper) schema.GroupVersionKind {
	best := schema.GroupVersionKind{Group: config.Resource.Group, Version: runtime.APIVersionInternal, Kind: config.Resource.Resource}
	if config.New == nil {
		return best
	}
	kinds, _, _ := typer.ObjectKinds(config.New()) // No write passes a strategy that fails here.
	for _, kind := range kinds {
		if kind.Group == best.Group && best.Version == runtime.APIVersionInternal {
			best = kind
		}
	}
	return best
}

// generatedNames is how many are tried before a create gives up.
const generatedNames = 8

// Create implements rest.Creater.
func (w *Writable) Create(ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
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
		source.MetadataOf(named).SetName(w.writes.Strategy.GenerateName(asked.GetGenerateName()))
		created, err := w.create(ctx, named, admit, options.DryRun)
		if !apierrors.IsAlreadyExists(err) {
			return created, err
		}
		if tries == generatedNames {
			return nil, apierrors.NewGenerateNameConflict(w.served.Resource, source.MetadataOf(named).GetName(), 1)
		}
	}
}

// explainExisting words an AlreadyExists as a registry does, and leaves any other error alone.
func (w *Writable) explainExisting(ctx context.Context, err error, obj runtime.Object) error {
	if !apierrors.IsAlreadyExists(err) {
		return err
	}
	err = rest.CheckGeneratedNameError(ctx, w.writes.Strategy, err, obj)
	status, isStatus := errors.AsType[*apierrors.StatusError](err)
	existing, getErr := w.Get(ctx, source.MetadataOf(obj).GetName(), nil)
	if isStatus && getErr == nil && source.MetadataOf(existing).GetDeletionTimestamp() != nil {
		status.ErrStatus.Message = "object is being deleted: " + status.ErrStatus.Message
	}
	return err
}

func (w *Writable) create(ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, dryRun []string) (runtime.Object, error) {
	rest.FillObjectMetaSystemFields(source.MetadataOf(obj))
	if err := rest.BeforeCreate(w.writes.Strategy, ctx, obj); err != nil {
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
func (w *Writable) Update(ctx context.Context, name string, change rest.UpdatedObjectInfo, admitCreate rest.ValidateObjectFunc,
	admitUpdate rest.ValidateObjectUpdateFunc, forceAllowCreate bool, options *metav1.UpdateOptions,
) (result runtime.Object, created bool, err error) {
	options = cmp.Or(options, &metav1.UpdateOptions{})
	t, err := w.target(ctx, name, true)
	if err != nil {
		return nil, false, err
	}
	t.takesStubs = w.isControlPlane(ctx)
	mayCreate := forceAllowCreate || w.writes.Strategy.AllowCreateOnUpdate(ctx)
	err = t.retry(ctx, func(current *existing) (err error) {
		created = current == nil
		switch {
		case current != nil:
			result, err = w.update(ctx, t, current, change, admitUpdate, options.DryRun)
			return err
		case !mayCreate:
			return t.notFound()
		}
		if err := t.check(change.Preconditions(), w.served.New()); err != nil {
			return err
		}
		obj, err := change.UpdatedObject(ctx, w.served.New())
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

func (w *Writable) update(ctx context.Context, t target, current *existing, change rest.UpdatedObjectInfo,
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
	case unconditional && !w.writes.Strategy.AllowUnconditionalUpdate(ctx):
		missing := field.Invalid(field.NewPath("metadata", "resourceVersion"), 0, "must be specified for an update")
		// A registry names the resource here, and not the kind.
		return nil, apierrors.NewInvalid(schema.GroupKind{Group: w.served.Resource.Group, Kind: w.served.Resource.Resource}, t.id.Name, field.ErrorList{missing})
	case !unconditional && asked.GetResourceVersion() != now:
		return nil, apierrors.NewConflict(w.served.Resource, t.id.Name, errors.New(registry.OptimisticLockErrorMsg))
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
	if err == nil && len(dryRun) == 0 && isOrphaning(source.MetadataOf(current.served)) && !isOrphaning(asked) {
		w.orphanings.markSafe(t.id)
	}
	return result, err
}

// beforeUpdate keeps a stub from the strategy, which would miss its content.
func (w *Writable) beforeUpdate(ctx context.Context, obj runtime.Object, current *existing) error {
	if !current.isStub {
		return rest.BeforeUpdate(w.writes.Strategy, ctx, obj, current.served)
	}
	warning.AddWarning(ctx, "", "the object cannot be converted, so only its owners and finalizers can be changed")
	asked, old := source.MetadataOf(obj), source.MetadataOf(current.served)
	if problems := validation.ValidateObjectMetaAccessorUpdate(asked, old, field.NewPath("metadata")); len(problems) > 0 {
		return apierrors.NewInvalid(w.kind(), old.GetName(), problems)
	}
	return nil
}
