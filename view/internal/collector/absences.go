package collector

import (
	"cmp"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/lru"

	"github.com/freshet-io/freshet/view/internal/join"
	"github.com/freshet-io/freshet/view/internal/memstore"
	"github.com/freshet-io/freshet/view/internal/source"
)

// maxAbsences bounds how many names are remembered. A get of a forgotten name only has to wait again.
const maxAbsences = 100_000

// Absences answers the control plane's get with 503 where a NotFound could be wrong or early.
// At a NotFound, the collector deletes the object's dependents. It is safe for concurrent use.
type Absences struct {
	resource schema.GroupResource
	// engine is nil for a view without one.
	engine *join.Engine
	// store is nil if the view's cache follows its source directly.
	store *memstore.Store
	// maxLag bounds how far a get can be behind the source.
	maxLag time.Duration
	// firstMissed has the time at which the control plane first missed each name. It is nil if a get is never behind.
	firstMissed *lru.Cache
}

// NewAbsences takes a nil maxLag for a view whose gets have every earlier write.
func NewAbsences(resource schema.GroupResource, from source.Opened, engine *join.Engine, maxLag *time.Duration) *Absences {
	a := &Absences{resource: resource, engine: engine}
	a.store, _ = from.Source.(*memstore.Store)
	if maxLag != nil {
		a.maxLag, a.firstMissed = *maxLag, lru.New(maxAbsences)
	}
	return a
}

// Get calls get, and replaces a NotFound that the collector must not act on yet.
func (a *Absences) Get(id types.NamespacedName, get func() (runtime.Object, error)) (runtime.Object, error) {
	// An event that the collector has not got yet may say that the dependents are to be orphaned.
	holdsEvents := func() bool { return a.engine != nil && a.engine.HoldsEventsOf(id) }
	held := holdsEvents()
	obj, err := get()
	if apierrors.IsNotFound(err) && (held || holdsEvents()) {
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("the view of %s has not sent the last events of %s yet", a.resource, id))
	}
	if a.firstMissed == nil {
		return obj, err
	}
	if apierrors.IsNotFound(err) {
		return nil, cmp.Or(a.doubt(id), err)
	}
	if err == nil {
		a.firstMissed.Remove(id)
	}
	return obj, err
}

// doubt returns an error until the view's state is newer than the first get that missed the name. Until then, another
// replica may be serving an object that this replica has not seen yet.
func (a *Absences) doubt(id types.NamespacedName) error {
	if a.store != nil && a.store.HasSkipped.Load() {
		return apierrors.NewServiceUnavailable(fmt.Sprintf("%s may be an item of the poll that cannot be converted", id))
	}
	first, asked := a.firstMissed.Get(id)
	if !asked {
		a.firstMissed.Add(id, time.Now())
	}
	if !asked || time.Since(first.(time.Time)) <= a.maxLag {
		return apierrors.NewServiceUnavailable(fmt.Sprintf("the source of %s may not have shown %s yet", a.resource, id))
	}
	// The next question may be about another object of that name.
	a.firstMissed.Remove(id)
	return nil
}
