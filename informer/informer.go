// Package informer is client-go's shared informer, with its objects held packed.
//
// For controller-runtime, use the module github.com/freshet-io/freshet/controllercache.
// Packages dynamicinformer and metadatainformer replace client-go's of the same names.
package informer

import (
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/packed"
	"github.com/freshet-io/freshet/internal/packed/split"
)

// New is cache.NewSharedIndexInformer for a packed informer. It also fits controller-runtime's cache.Options.NewInformer.
func New(source cache.ListerWatcher, example runtime.Object, resync time.Duration, indexers cache.Indexers) cache.SharedIndexInformer {
	return packed.Pack(cache.NewSharedIndexInformer(source, example, resync, packed.Own(indexers)), example)
}

// SplitLists lets the packed informers of a client decode a LIST in up to eight parts. That lowers the peak
// of a sync from a server without watch-list. Call it before you make the client:
//
//	config.Wrap(informer.SplitLists)
//
// The server gets the same requests. The informer calls its list function once for each part, with the same options.
// Each call counts at the client's rate limiter and in its metrics, as a page would. There are no more parts than pages of 500 objects.
// JSON and protobuf are split, from 1 MiB on.
//
// The list functions of client-go's factories and of controller-runtime all fit. Wrap the client of a hand-written one only if that
// passes its context on, uses no other client, and treats each item by itself. If it makes several requests,
// it is called a second time for whole answers, and the server may get those requests twice.
func SplitLists(next http.RoundTripper) http.RoundTripper { return split.Transport{Next: next} }
