package api

// This file relates the selectors of the source to those of the view.

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	selectionop "k8s.io/apimachinery/pkg/selection"
)

// passDown returns the parts of a selector that mean the same to the source.
func (s *Source) passDown(selector string) labels.Requirements {
	requirements, _ := labels.ParseToRequirements(selector) // After an error there are none.
	return slices.DeleteFunc(requirements, func(r labels.Requirement) bool {
		return !s.mapper.Verbatim && !slices.Contains(s.mapper.CopiedLabels, r.Key())
	})
}

// checkCopiedLabels fails for a served object that a list by one of those would miss. served may be nil.
func (s *Source) checkCopiedLabels(served runtime.Object, original metav1.Object) error {
	if served == nil || len(s.mapper.CopiedLabels) == 0 {
		return nil
	}
	shown, _, err := s.mapper.Attrs(served)
	if err != nil {
		return err
	}
	given := labels.Set(original.GetLabels())
	for _, key := range s.mapper.CopiedLabels {
		if shown.Has(key) != given.Has(key) || shown[key] != given[key] {
			return fmt.Errorf("the label %s is among CopiedLabels, but differs from the source's", key)
		}
	}
	return nil
}

// Selects foresees whether the source's selectors will match next. They do match before, unless that is nil.
func (s *Source) Selects(next, before *unstructured.Unstructured) bool {
	for _, wanted := range s.fields.Requirements() {
		value := fieldOf(next, wanted.Field)
		unchanged := before != nil && value == fieldOf(before, wanted.Field)
		if !unchanged && !meets(value, wanted) {
			return false
		}
	}
	return s.labels.Matches(labels.Set(next.GetLabels()))
}

// fieldsSurelyMatch is false where only the source can tell: it may have a default for a field that is not there.
func (s *Source) fieldsSurelyMatch(original *unstructured.Unstructured) bool {
	return !slices.ContainsFunc(s.fields.Requirements(), func(wanted fields.Requirement) bool {
		value := fieldOf(original, wanted.Field)
		return value == "" || !meets(value, wanted)
	})
}

func meets(value string, wanted fields.Requirement) bool {
	return (value == wanted.Value) != (wanted.Operator == selectionop.NotEquals)
}

// fieldOf reads a field's name as its path. It is empty unless that leads to a plain value.
func fieldOf(original *unstructured.Unstructured, name string) string {
	switch value, _, _ := unstructured.NestedFieldNoCopy(original.Object, strings.Split(name, ".")...); value.(type) {
	case string, bool, int64:
		return fmt.Sprint(value)
	}
	return ""
}
