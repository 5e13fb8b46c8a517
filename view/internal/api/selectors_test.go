package api

import (
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
)

func TestAWriteIsJudgedByTheFieldsThatItChanges(t *testing.T) {
	omitted, cordoned := &unstructured.Unstructured{}, &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"unschedulable": true}}}
	for _, selector := range []string{"spec.unschedulable=false", "spec.unschedulable!=true"} {
		s := &Source{labels: labels.Everything(), fields: fields.ParseSelectorOrDie(selector)}
		require.True(t, s.Selects(omitted, omitted), selector)
		require.False(t, s.Selects(cordoned, omitted), selector)
		require.False(t, s.Selects(cordoned, nil), selector)
	}
}
