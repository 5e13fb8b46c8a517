package request

import (
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"
)

// Restricted is a field selector for a reader who may see only some objects. It
// is never empty, so nothing that counts all objects is reported to that reader.
type Restricted struct {
	fields.Selector
	Visible func(labels.Labels, fields.Fields) bool
}

// Empty implements fields.Selector.
func (Restricted) Empty() bool { return false }

// IsRestricted reports whether a predicate has such a selector.
func IsRestricted(pred apistorage.SelectionPredicate) bool {
	_, restricted := pred.Field.(Restricted)
	return restricted
}

// Matches is pred.Matches, and also honours a restriction.
func Matches(pred apistorage.SelectionPredicate, obj runtime.Object) (bool, error) {
	matches, err := pred.Matches(obj)
	r, restricted := pred.Field.(Restricted)
	if !matches || err != nil || !restricted {
		return matches, err
	}
	theirLabels, theirFields, err := pred.GetAttrs(obj)
	return err == nil && r.Visible(theirLabels, theirFields), err
}
