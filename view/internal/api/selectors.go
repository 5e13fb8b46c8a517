package api

// This file relates the selectors of the source to those of the view.

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	selectionop "k8s.io/apimachinery/pkg/selection"

	"github.com/freshet-io/freshet/storage"
)

// maxLabelKeys bounds those that are tracked. Any other is never passed down.
const maxLabelKeys = 1024

// copiedLabels learns which labels Convert copies from the source as they are.
// A selector on those means the same to the source. It is safe for concurrent use.
type copiedLabels struct {
	mu   sync.Mutex
	keys map[string]labelUse
	// mistake is set when Convert changes a label that has been passed down.
	mistake error
}

type labelUse int

const (
	labelCopied labelUse = iota + 1
	labelPassedDown
	labelChanged
)

// observe takes the labels of one conversion.
func (c *copiedLabels) observe(original, served map[string]string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, side := range []map[string]string{original, served} {
		for key := range side {
			before, inSource := original[key]
			after, inServed := served[key]
			c.record(key, inSource && inServed && before == after)
		}
	}
}

func (c *copiedLabels) record(key string, copied bool) {
	switch use := c.keys[key]; {
	case use == 0 && len(c.keys) == maxLabelKeys:
	case use == 0 && copied:
		c.keys[key] = labelCopied
	case !copied:
		c.keys[key] = labelChanged
		if use == labelPassedDown {
			c.mistake = fmt.Errorf("%w: Convert has changed the label %s, by which the source had been asked to select", storage.ErrWithdrawn, key)
		}
	}
}

// takeMistake returns an error, once, if a list may have missed an object. The cache must then be rebuilt.
func (c *copiedLabels) takeMistake() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	mistake := c.mistake
	c.mistake = nil
	return mistake
}

// passDown returns the parts of a selector that the source can apply.
func (c *copiedLabels) passDown(selector string) labels.Requirements {
	requirements, _ := labels.ParseToRequirements(selector) // After an error there are none.
	c.mu.Lock()
	defer c.mu.Unlock()
	requirements = slices.DeleteFunc(requirements, func(r labels.Requirement) bool {
		return c.keys[r.Key()] != labelCopied && c.keys[r.Key()] != labelPassedDown
	})
	for _, r := range requirements {
		c.keys[r.Key()] = labelPassedDown
	}
	return requirements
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
