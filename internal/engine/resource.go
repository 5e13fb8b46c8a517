package engine

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/internal/engine/metrics"
	"github.com/freshet-io/freshet/internal/engine/shared"
	"github.com/freshet-io/freshet/storage"
)

// resource is what an engine caches, and where that comes from. It never changes.
type resource struct {
	name    schema.GroupResource
	root    storage.Range
	source  Source
	attrs   apistorage.AttrFunc
	pool    *shared.Pool
	metrics *metrics.Cache
}

// entry takes an item over, for the cache's state. It must be retired when it leaves that.
func (r *resource) entry(item storage.Item) *index.Entry {
	return index.NewEntry(item, r.attrs, r.pool)
}

// retire drops the copies of an entry, which may be nil.
func (r *resource) retire(e *index.Entry) {
	if e != nil {
		r.pool.Retire(e.Key, &e.Value)
	}
}

// passingEntry is entry for an item that never enters the cache's state.
func (r *resource) passingEntry(item storage.Item) *index.Entry {
	e := r.entry(item)
	r.retire(e)
	return e
}
