package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/view/internal/api"
	"github.com/freshet-io/freshet/view/internal/source"
)

// Writes is the way back, from a view to its source. Both fields are required.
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
	v, err := newView(config, true)
	if err != nil {
		return nil, err
	}
	// A registry answers for a strategy that has no such fields.
	resets, _ := writes.Strategy.(rest.ResetFieldsStrategy)
	return &Writable{View: v, resetFields: &registry.Store{ResetFieldsStrategy: resets}, writes: writes, api: v.remote}, nil
}

// Watch implements rest.Watcher. Its receiver is a value, as that of the promoted methods can be.
func (w Writable) Watch(ctx context.Context, options *metainternal.ListOptions) (watch.Interface, error) {
	events, err := w.View.Watch(ctx, options)
	if err != nil || w.served.SourceUIDs || !w.isCollector(ctx) {
		return events, err
	}
	return delayOrphanings(ctx, events), nil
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
	t, err := w.target(ctx, source.MetadataOf(obj).GetName())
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
	t, err := w.target(ctx, name)
	if err != nil {
		return nil, false, err
	}
	t.byCollector = w.isCollector(ctx)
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
	if err := t.check(change.Preconditions(), current.served); err != nil {
		return nil, err
	}
	obj, err := change.UpdatedObject(ctx, current.served.DeepCopyObject())
	if err != nil {
		return nil, err
	}
	asked := source.MetadataOf(obj)
	t.adopt(asked.GetResourceVersion(), current.served)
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
	if err := rest.BeforeUpdate(w.writes.Strategy, ctx, obj, current.served); err != nil {
		return nil, err
	}
	if admit != nil {
		if err := admit(ctx, obj.DeepCopyObject(), current.served.DeepCopyObject()); err != nil {
			return nil, err
		}
	}
	return t.write(ctx, obj, current, dryRun)
}
