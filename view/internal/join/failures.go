package join

// This file decides which reads must fail when ConvertMany has failed for an origin.

import (
	"errors"
	"fmt"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/memstore"
	"github.com/freshet-io/freshet/view/internal/source"
)

// failure is an origin whose objects are unknown.
type failure struct {
	err       error
	namespace string
	// labels are the best guess at who may see the objects: the origin's labels, and the labels that all its last objects
	// shared.
	labels labels.Set
}

// fail returns a bad item for each key that an origin gave before. Leaving the keys out would look like a deletion.
// original may be nil.
func (e *Engine) fail(key string, original runtime.Object, gave []string, cause error) (bad []storage.Item) {
	id := source.IDOfKey(e.first.Prefix, key)
	f := failure{err: fmt.Errorf("unable to convert %q for %s: %w", id, e.Served.Resource, cause), namespace: id.Namespace, labels: labels.Set{}}
	e.Served.Metrics.SourceFailed(f.err)
	for i, served := range gave {
		fault := &index.ConversionError{Err: f.err}
		fault.Labels, fault.Fields = e.lastAttributes(served)
		if i == 0 {
			maps.Copy(f.labels, fault.Labels)
		}
		maps.DeleteFunc(f.labels, func(key, value string) bool { return !fault.Labels.Has(key) || fault.Labels[key] != value })
		bad = append(bad, storage.Item{Stamp: storage.Stamp{Key: served}, Err: fault})
	}
	if original != nil {
		maps.Copy(f.labels, source.MetadataOf(original).GetLabels())
	}
	e.failed[key] = f
	e.failures.Store(new(append(*e.failures.Load(), f)))
	return bad
}

// lastAttributes returns the labels and fields with which a key was last served.
func (e *Engine) lastAttributes(key string) (labels.Set, fields.Set) {
	record := e.Store.Get(key)
	if !record.Exists() {
		return nil, nil
	}
	if fault, ok := errors.AsType[*index.ConversionError](record.Err); ok {
		return fault.Labels, fault.Fields
	}
	if record.Object == nil {
		return nil, nil
	}
	theirLabels, theirFields, _ := e.Served.Attrs(record.Object) // After an error, no reader is sure.
	return theirLabels, theirFields
}

// noteNamespaces widens the reach of all failures, once any origin has given an object outside its namespace.
func (e *Engine) noteNamespaces(origin types.NamespacedName, served string) {
	if source.IDOfKey(memstore.Prefix, served).Namespace != origin.Namespace {
		e.crossesNamespaces.Store(true)
	}
}

// Incomplete returns an error if a failed conversion may have left out objects that the reader could see. An empty
// namespace stands for all.
func (e *Engine) Incomplete(namespace string, access index.Access) error {
	for _, f := range *e.failures.Load() {
		where := f.namespace
		if e.AnyNamespace || e.crossesNamespaces.Load() || where == "" {
			where = namespace
		}
		if namespace != "" && where != namespace {
			continue
		}
		fault := &index.ConversionError{Err: f.err, Labels: f.labels}
		if where != "" {
			fault.Fields = fields.Set{"metadata.namespace": where}
		}
		switch {
		case access.Judge(fault) == nil:
		case access.Visible != nil:
			// The origin may not be the reader's, even if some of its objects are.
			return apierrors.NewInternalError(errors.New("an object cannot be converted; the server's log names it"))
		default:
			return apierrors.NewInternalError(f.err)
		}
	}
	return nil
}
