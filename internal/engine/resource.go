package engine

import (
	"errors"

	"k8s.io/apimachinery/pkg/runtime/schema"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/klog/v2"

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
	// These two have the meaning that they have in Config.
	upserts, hideKeys bool
}

// entry takes an item over, for the cache's state. It must be retired when it leaves that.
func (r *resource) entry(item storage.Item) *index.Entry {
	e := index.NewEntry(item, r.attrs, r.pool)
	if e.Fault != nil && r.hideKeys {
		klog.ErrorS(e.Fault.Err, "An object cannot be read", "resource", r.name, "key", e.Key)
		e.Fault.Err = errHidden
	}
	return e
}

var errHidden = errors.New("an object cannot be read; the server's log names it")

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
