package view

import (
	"context"
	"fmt"

	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/freshet-io/freshet/view/internal/api"
	"github.com/freshet-io/freshet/view/internal/collector"
	"github.com/freshet-io/freshet/view/internal/write"
)

// Writes says how a write to a view becomes a write to its source. Strategy and Back are required.
type Writes struct {
	// Strategy prepares and validates the served objects, as that of a registry does.
	Strategy interface {
		rest.RESTCreateStrategy
		rest.RESTUpdateStrategy
	}
	// Back returns the source object for a served object. current is the current source object, or nil for a create. Back
	// may change current and return it, which keeps the fields that the view does not show. It may be called again after a
	// conflict.
	//
	// The view then sets the name, the namespace and the resource version, and keeps the served object's managed fields in
	// an annotation. It copies owner references, finalizers and generateName, unless Back has changed them in its own way.
	// Back must copy labels and annotations itself, as Convert must.
	Back func(served runtime.Object, current *unstructured.Unstructured) (*unstructured.Unstructured, error)
	// Collectors says which deletions can wait for a garbage collector.
	Collectors Collectors
}

// Collectors says where Kubernetes' garbage collector runs, which a view cannot find out.
//
// The zero value stands for OnBothSides if the source is in the same cluster. Otherwise an orphan deletion waits for a
// collector on each side. A foreground deletion does not wait for the served object's dependents, which are deleted
// afterwards.
//
// With OnBothSides, a source object with the finalizer "orphan" gets the view's own orphan finalizer at once. The
// served object's dependents then survive any deletion at the source, whatever its policy. Only a write or a deletion
// through the view removes the view's finalizer again.
type Collectors int

const (
	// OnBothSides is for a view behind an APIService whose source is in a cluster, whether the same cluster or another.
	OnBothSides = Collectors(collector.OnBothSides)
	// NoneAtView is for a view that no collector sees. No deletion waits for a collector at the view.
	NoneAtView = Collectors(collector.NoneAtView)
	// OnlyAtView is for a source that no collector sees. The view's collector then finishes the source's deletion too.
	OnlyAtView = Collectors(collector.OnlyAtView)
)

// Writable is a View that also takes creates, updates, patches and deletes, and makes them at its source.
//
// Each write reads its source object, and replaces only that version. After a conflict it starts again, up to 8 times
// if the object has not changed. It does not retry a 429. A write that changes nothing is not sent, even if Back or
// the source drops one of its fields.
//
// An object that the view or the user does not see is NotFound to a write too, and a write whose result would be such
// an object is Forbidden. Only a create can tell that a hidden object has its name: it gets AlreadyExists. A write
// whose result Convert refuses is Invalid.
//
// These things differ from a stored resource. Delete and DeleteCollection list a few more.
//   - There are no subresources.
//   - The source's refusals keep their code, text, causes, field paths and Retry-After, and its warnings are passed on.
//     A 401 for the view's own credentials becomes a 500.
//   - metadata.generation is the source's, unless Convert sets it.
//   - The UID that admission sees in a create is not the final UID.
//   - A page that the source had to answer may have no remainingItemCount.
//   - An apply conflicts with a change at the source only if the served type has JSON tags. A value that the source
//     has defaulted or mutated counts as changed by the next manager who writes beside it.
//   - Managed fields share the 256 KiB limit of the source object's annotations. If room is short, conflicts with
//     changes at the source go unnoticed. With no room at all, the managed fields are dropped with a warning.
type Writable struct {
	*View
	resetFields
	writer *write.Writer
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

// NewWritable returns a view that takes writes. Its Source must come from FromAPI, and it cannot have ConvertMany.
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
	collectors := collector.Placement(writes.Collectors)
	orphanings, repairs := collector.NewOrphanings(collectors, config.controlPlane(), config.ControlPlane != nil), collector.NewRepairs()
	v, err := newView(config, &api.Writer{
		Kind: servedKind(config, writes.Strategy), HoldsEarly: writes.Collectors == OnBothSides, EndsSource: writes.Collectors == OnlyAtView,
		Observe: func(found api.Conversion) {
			orphanings.Observe(found)
			repairs.Observe(found)
		},
	})
	if err != nil {
		repairs.Close()
		return nil, err
	}
	writer := &write.Writer{
		Served: v.served, Strategy: writes.Strategy, Back: writes.Back,
		API: v.pipeline.remote, Mapper: v.pipeline.apiMapper, Engine: v.pipeline.engine, Access: v.reader.Access, Reader: v.reader,
		Collectors: collectors, Orphanings: orphanings,
	}
	v.running.Go(func(ctx context.Context) { repairs.Run(ctx, writer.Repair) })
	// A registry.Store gives the right answer for a strategy without reset fields too.
	resets, _ := writes.Strategy.(rest.ResetFieldsStrategy)
	return &Writable{View: v, resetFields: &registry.Store{ResetFieldsStrategy: resets}, writer: writer}, nil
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

// Get implements rest.Getter. Its receiver is a value, so that it overrides View.Get for a Writable value too.
func (w Writable) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	return w.writer.Get(ctx, name, options)
}

// Watch implements rest.Watcher. Its receiver is a value, like that of Get.
//
// After an orphan deletion that began at the source, a watch that may be the garbage collector's pauses before the
// DELETED event, until this replica sees that the collector is done. It pauses for at most 10 s, and half as long each
// further time in a row, down to 1 s. That applies to the control plane and, unless Config.ControlPlane is set, to any
// watch of the whole view.
func (w Writable) Watch(ctx context.Context, options *metainternal.ListOptions) (watch.Interface, error) {
	events, err := w.View.Watch(ctx, options)
	if err != nil {
		return nil, err
	}
	return w.writer.Orphanings.Delay(ctx, options, events), nil
}

// Create implements rest.Creater.
func (w *Writable) Create(ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	return w.writer.Create(ctx, obj, admit, options)
}

// Update implements rest.Updater. Patches and server-side applies come through it too.
func (w *Writable) Update(ctx context.Context, name string, change rest.UpdatedObjectInfo, admitCreate rest.ValidateObjectFunc,
	admitUpdate rest.ValidateObjectUpdateFunc, forceAllowCreate bool, options *metav1.UpdateOptions,
) (result runtime.Object, created bool, err error) {
	return w.writer.Update(ctx, name, change, admitCreate, admitUpdate, forceAllowCreate, options)
}

// Delete implements rest.GracefulDeleter. The source decides whether the object lingers. Three things differ from a
// stored resource.
//
// With a propagation policy, watchers may get one more MODIFIED event, and the policy's finalizer may be shown after
// the other finalizers.
//
// A delete that removes the last finalizer accepts a current resource version as its precondition, and its dry run
// answers with a status. A stored resource answers with 409, and with an empty object.
//
// If a client removes "orphan" or "foregroundDeletion" from a deleted object, the source's finalizer stays until the
// source's collector is done, and the client gets a warning. To end that wait, delete again with --cascade=background.
func (w *Writable) Delete(ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions) (result runtime.Object, gone bool, err error) {
	return w.writer.Delete(ctx, name, admit, options)
}

// DeleteCollection implements rest.CollectionDeleter. It deletes what the same list would show to the user. The
// control plane gets a status in place of the list, because it asks for protobuf, which many served types lack.
func (w *Writable) DeleteCollection(ctx context.Context, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions, selected *metainternal.ListOptions) (runtime.Object, error) {
	return w.writer.DeleteCollection(ctx, admit, options, selected)
}
