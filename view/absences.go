package view

import (
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"github.com/freshet-io/freshet/view/internal/memstore"
)

// maxAbsences bounds the names that are remembered. A forgotten one only waits again.
const maxAbsences = 100_000

// absences is for a source whose reads can be behind. Another replica may already serve an object that
// this one lacks, and at a NotFound the collector would delete its dependents. It is safe for concurrent use.
type absences struct {
	// maxLag bounds how old a consistent read is.
	maxLag time.Duration
	// since has when the control plane first missed each name.
	since *lru.Cache
}

// doubtAbsence returns an error in place of a NotFound, until the view's state is from after the first such question.
func (v *View) doubtAbsence(id types.NamespacedName) error {
	if store, ok := v.opened.Source.(*memstore.Store); ok && store.HasSkipped.Load() {
		return apierrors.NewServiceUnavailable(fmt.Sprintf("%s may be an item of the poll that cannot be converted", id))
	}
	first, asked := v.absences.since.Get(id)
	if !asked {
		v.absences.since.Add(id, time.Now())
	}
	if !asked || time.Since(first.(time.Time)) <= v.absences.maxLag {
		return apierrors.NewServiceUnavailable(fmt.Sprintf("the source of %s may not have shown %s yet", v.served.Resource, id))
	}
	// The next question may be about another object of that name.
	v.absences.since.Remove(id)
	return nil
}

func newAbsences[S any](c *Config[S], v *View) *absences {
	if c.Source.maxLag == nil || c.Source.looksUp && c.ConvertMany == nil {
		return nil
	}
	return &absences{maxLag: c.Source.maxLag(v.served), since: lru.New(maxAbsences)}
}
