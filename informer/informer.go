// Package informer is client-go's shared informer, with its objects held packed: as compressed bytes, which a read unpacks.
// Use [Register] with a generated factory, or [New] for a single informer.
//
// For controller-runtime, use the module github.com/freshet-io/freshet/controllercache. Packages dynamicinformer and
// metadatainformer replace client-go's packages of the same names.
//
// The package builds with client-go v0.37 and v0.38, and links neither etcd nor k8s.io/apiserver. Watch-list and the
// fallback to LIST work as in client-go.
//
// # Decoded objects
//
// An object stays decoded while a handler, an index function or a reader holds it, and all of them get the same pointer. A
// resync and a slow handler's queue unpack one object at a time. The informer also keeps the objects of one list that is
// repeated within 10 s, and each object that reads and resyncs have unpacked a dozen times, more often than once in 4 s. It
// drops such a copy 10 to 15 s after the last read.
//
// # Differences from client-go
//
// Handlers get the first sync, each resync, and the unchanged packed objects of a relist in the order of namespace and name.
// client-go promises no order between keys. With client-go's AtomicFIFO feature gate off, the order is client-go's, and a
// controller that lists by label may save no memory during a sync.
//
// client-go runs a transform twice on each object of a watch-list. This informer skips the second run if the object is
// packed. It transforms a LIST page by page, as the pages arrive.
//
// If a transform makes objects share maps or slices to save memory, unpacked copies do not share them.
//
// A relist and AddIndexers unpack each object for your own index functions while they hold the store's lock. Reads wait
// during that time.
//
// In client-go's logs, every handler is named unpackingHandler.
//
// If KUBE_CACHE_MUTATION_DETECTOR or KUBE_WATCHLIST_INCONSISTENCY_DETECTOR is set, nothing is packed, because those
// detectors compare whole objects.
package informer

import (
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/packed"
	"github.com/freshet-io/freshet/internal/packed/split"
)

// New is like cache.NewSharedIndexInformer, but returns a packed informer. It can also be used as controller-runtime's
// cache.Options.NewInformer.
func New(source cache.ListerWatcher, example runtime.Object, resync time.Duration, indexers cache.Indexers) cache.SharedIndexInformer {
	return packed.Pack(cache.NewSharedIndexInformer(source, example, resync, packed.CloneIndexers(indexers)), example)
}

// SplitLists lets a client's packed informers decode a LIST response in up to eight parts. Without it, a sync from a server
// without watch-list decodes all objects at once, as in client-go. Call it before you create the client:
//
//	config.Wrap(informer.SplitLists)
//
// The server gets the same requests. The informer calls its list function once for each part, with the same options. Each
// call counts against the client's rate limiter and in its metrics, as a page would. There is at most one part for each 500
// objects. Only JSON and protobuf responses of over 1 MiB are split.
//
// SplitLists is safe with the list functions of client-go's factories and of controller-runtime. Your own list function must
// pass its context to the client, use no other client, and process each item independently of the others. If the function
// makes several requests, the informer calls it a second time without splitting, and the server may get those requests
// twice.
func SplitLists(next http.RoundTripper) http.RoundTripper { return split.Transport{Next: next} }
