// Package delivery sends lists and watches to their clients for less CPU than upstream's handler does.
//
// Once objects are encoded, the cost is in small HTTP/2 frames and in gzip. So the filter gathers the handler's
// writes, and compresses them in the handler's place. It sees only bytes, and so can neither add nor drop an object.
//
// The filter passes a response through until a store or a view claims it. That leaves
// proxied APIs, and the resources on upstream's storage, as they are.
package delivery

import (
	"context"
	"maps"
	"net/http"
	"slices"

	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/server/routine"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/freshet-io/freshet/internal/monitor"
)

type responseKey struct{}

// Filter returns the response filter. It belongs directly around the API handler,
// so that audit, timeouts, and priority and fairness cover its work.
func Filter(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		info, _ := apirequest.RequestInfoFrom(req.Context())
		if !applies(req, info) {
			next.ServeHTTP(w, req)
			return
		}
		r := &response{ResponseWriter: w, isWatch: info.Verb == "watch", out: gatherer{client: w}}
		req = req.WithContext(context.WithValue(req.Context(), responseKey{}, r))
		if takesOverGzip(req, info) {
			// Outer filters may read the request's header at any time, so a claim changes a copy.
			r.acceptEncoding = slices.Clone(req.Header.Values("Accept-Encoding"))
			req.Header = maps.Clone(req.Header)
			req.Header["Accept-Encoding"] = r.acceptEncoding
		}
		defer r.close()
		next.ServeHTTP(responsewriter.WrapForHTTP1Or2(r), req)
		r.finish()
	})
}

func applies(req *http.Request, info *apirequest.RequestInfo) bool {
	if info == nil || !info.IsResourceRequest || info.Subresource != "" || req.Method != http.MethodGet {
		return false
	}
	// With the gate APIServingWithRoutine, a watch is served after the filters have returned.
	if httpstream.IsUpgradeRequest(req) || routine.TaskFrom(req.Context()) != nil {
		return false
	}
	return info.Verb == "list" || info.Verb == "watch"
}

func takesOverGzip(req *http.Request, info *apirequest.RequestInfo) bool {
	if info.Verb == "watch" {
		return responsewriters.ContentEncodingSupported(req, features.WatchListCompression) == "gzip"
	}
	return responsewriters.ContentEncodingSupported(req, features.APIResponseCompression) == "gzip"
}

// responseOf returns nil unless the request has passed the filter.
func responseOf(ctx context.Context) *response {
	r, _ := ctx.Value(responseKey{}).(*response)
	return r
}

// ClaimList has the filter deliver the request's list, and count the bytes that it sends.
func ClaimList(ctx context.Context, sent *monitor.Counter) {
	if r := responseOf(ctx); r != nil && !r.isWatch {
		r.claim(true, sent)
	}
}

// ClaimWatch is ClaimList for a watch. Like upstream, the filter compresses only a watch-list.
// The returned function tells the filter whether initial events are being sent, which it may then gather.
func ClaimWatch(ctx context.Context, watchList bool, sent *monitor.Counter) (sendingInitial func(bool)) {
	r := responseOf(ctx)
	if r == nil || !r.isWatch {
		return func(bool) {}
	}
	r.claim(watchList, sent)
	return r.moreFollows.Store
}
