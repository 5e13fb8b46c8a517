package engine

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/engine/index"
	"github.com/freshet-io/freshet/internal/engine/intern"
	"github.com/freshet-io/freshet/internal/engine/metrics"
	"github.com/freshet-io/freshet/storage"
)

// resource is what an engine caches, and where that comes from. It never changes.
type resource struct {
	name    schema.GroupResource
	root    storage.Range
	source  Source
	attrs   apistorage.AttrFunc
	metrics *metrics.Cache
}

// entry takes an item over.
func (r *resource) entry(item storage.Item) *index.Entry { return index.NewEntry(item, r.attrs) }

// share saves memory by rewriting an item's object, where that is allowed.
func share(item storage.Item, like runtime.Object) {
	if !item.Shared {
		intern.Share(item.Object, item.Size, like)
	}
}
