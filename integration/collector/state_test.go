package collector

// This file compares a view's world with its stored twin.

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// entry is an object, as far as collection goes. A gadget has the owners of both its sides.
type entry struct {
	Owners   []string
	Deleting bool
}

// state is by name.
type state map[string]entry

// read goes past the view, so that it also finds the objects that are hidden or cannot be converted.
func (w *world) read() state {
	found := state{}
	for _, client := range []dynamic.ResourceInterface{w.things[served], w.gadgets[source]} {
		list, err := client.List(w.t.Context(), metav1.ListOptions{})
		require.NoError(w.t, err)
		for _, obj := range list.Items {
			if name := strings.TrimPrefix(obj.GetName(), gadgets.Prefix); !strings.Contains(name, markerPrefix) {
				found[name] = entry{w.ownersOf(name, &obj), obj.GetDeletionTimestamp() != nil}
			}
		}
	}
	return found
}

func (w *world) ownersOf(name string, obj *object) (owners []string) {
	var record struct{ Apart []metav1.OwnerReference }
	if text, ok := obj.GetAnnotations()[ownersAnnotation]; ok {
		require.NoError(w.t, json.Unmarshal([]byte(text), &record))
	}
	for _, reference := range append(obj.GetOwnerReferences(), record.Apart...) {
		if owner := strings.TrimPrefix(reference.Name, gadgets.Prefix); owner != name {
			owners = append(owners, owner)
		}
	}
	slices.Sort(owners)
	return slices.Compact(owners)
}

// settled reports whether a collector has nothing left to do.
func (s state) settled() bool {
	for _, e := range s {
		if e.Deleting || slices.ContainsFunc(e.Owners, func(owner string) bool { return !s.has(owner) }) {
			return false
		}
	}
	return true
}

func (s state) has(name string) bool {
	_, ok := s[name]
	return ok
}

func (s state) equal(other state) bool {
	return maps.EqualFunc(s, other, func(a, b entry) bool { return a.Deleting == b.Deleting && slices.Equal(a.Owners, b.Owners) })
}

// settle returns the state in which a world of stored gadgets ends.
func (w *world) settle() (end state) {
	w.t.Helper()
	fixture.Eventually(w.t, "the stored twin has settled", func() bool {
		// One reading is of two lists, which may not fit together.
		before := end
		end = w.read()
		return end.settled() && before != nil && end.equal(before)
	})
	return end
}

// await fails as soon as the world has lost an object.
func (w *world) await(want state) {
	w.t.Helper()
	// A collector that cannot be recognised gets some events late, and client-go pauses before each new list.
	deadline := time.Now().Add(2 * fixture.Timeout)
	for pause := time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		got := w.read()
		for name := range want {
			require.True(w.t, got.has(name) && !got[name].Deleting, "%s is lost\nstored: %v\nviewed: %v", name, want, got)
		}
		if got.equal(want) {
			return
		}
		if time.Now().After(deadline) {
			require.Equal(w.t, fmt.Sprint(want), fmt.Sprint(got), "the collection has not ended as the stored one has")
		}
		time.Sleep(pause)
	}
}
