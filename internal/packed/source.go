package packed

// This file packs a LIST page by page. client-go would decode all pages before it calls the transform.

import (
	"context"

	"k8s.io/apimachinery/pkg/api/meta"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/watchlist"

	"github.com/freshet-io/freshet/internal/packed/split"
)

// packingSource wraps the user's ListerWatcher, and packs the items of each list.
type packingSource struct {
	cache.ListerWatcher
	cache.WatcherWithContext
	toStored cache.TransformFunc
}

func newPackingSource(source cache.ListerWatcher, toStored cache.TransformFunc) cache.ListerWatcher {
	return &packingSource{source, cache.ToWatcherWithContext(source), toStored}
}

// IsWatchListSemanticsUnSupported is how a fake client tells the informer to use LIST.
func (s *packingSource) IsWatchListSemanticsUnSupported() bool {
	return watchlist.DoesClientNotSupportWatchListSemantics(s.ListerWatcher)
}

// ListWithContext returns one page from the server, with its items already transformed and packed.
func (s *packingSource) ListWithContext(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	list := func(ctx context.Context) (runtime.Object, error) {
		return cache.ToListerWithContext(s.ListerWatcher).ListWithContext(ctx, options)
	}
	page := &metainternal.List{}
	var empty runtime.Object
	for part, err := range split.Parts(ctx, list) {
		if err != nil {
			return nil, err
		}
		if meta.LenList(part) == 0 {
			empty = part
		} else if err := s.add(page, part); err != nil {
			return nil, err
		}
	}
	// Pass on a result without items unchanged, because client-go checks its type. It may be a Table, for example.
	if len(page.Items) == 0 {
		return empty, nil
	}
	return page, nil
}

func (s *packingSource) add(page *metainternal.List, part runtime.Object) error {
	metadata, err := meta.ListAccessor(part)
	if err != nil {
		return err
	}
	page.ResourceVersion, page.Continue = metadata.GetResourceVersion(), metadata.GetContinue()
	return meta.EachListItemWithAlloc(part, func(obj runtime.Object) error {
		stored, err := s.toStored(obj)
		page.Items = append(page.Items, &listedItem{stored: stored})
		return err
	})
}

// listedItem carries a transformed object through client-go's pager, which accepts only a runtime.Object.
type listedItem struct {
	metav1.TypeMeta
	stored any
}

// DeepCopyObject implements runtime.Object. Nothing changes an item.
func (i *listedItem) DeepCopyObject() runtime.Object { return i }

// GetObjectMeta implements metav1.ObjectMetaAccessor. A queue may ask for an item's key before it transforms the item.
func (i *listedItem) GetObjectMeta() metav1.Object {
	metadata, _ := meta.Accessor(i.stored) // Without metadata, the item has no key either.
	return metadata
}
