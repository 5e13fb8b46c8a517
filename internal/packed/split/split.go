// Package split lets a client decode the answer to one LIST a part at a time.
//
// An informer lists at resourceVersion=0, where a server ignores the limit and answers from its cache. Asking for real pages
// would make an older server read the whole resource from etcd for each client. So the request stays unchanged. Transport
// keeps the response compressed, and returns one part each time the list function repeats the request.
package split

import (
	"context"
	"errors"
	"iter"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime"
)

var errNotRepeated = errors.New("a list function did not repeat its request, so its client must not split lists")

// route handles a request that carries the route in its context. next sends a request to the server.
type route func(req *http.Request, next http.RoundTripper) (*http.Response, error)

type routeKey struct{}

func withRoute(ctx context.Context, r route) context.Context {
	return context.WithValue(ctx, routeKey{}, r)
}

// Parts yields the result of a list function in parts, each with the list's metadata.
// There is one part, unless the function passes its context to a client with a Transport.
func Parts(ctx context.Context, list func(context.Context) (runtime.Object, error)) iter.Seq2[runtime.Object, error] {
	return func(yield func(runtime.Object, error) bool) {
		s := &session{}
		repeatable := withRoute(ctx, s.roundTrip)
		part, err := list(repeatable)
		held, requests := s.endFirstCall()
		switch {
		case held == nil:
			yield(part, err)
			return
		case requests > 1:
			// The function combines several responses, and would repeat the others for each part. Give it the whole
			// response.
			yield(list(withRoute(ctx, held.replay())))
			return
		}
		for number := 1; yield(part, err) && err == nil && number < held.count(); number++ {
			s.offer(number)
			part, err = list(repeatable)
			if s.withdraw() && err == nil {
				part, err = nil, errNotRepeated
			}
		}
	}
}

// Transport splits the responses to the requests that Parts makes. It passes other requests on unchanged.
type Transport struct{ Next http.RoundTripper }

// WrappedRoundTripper lets client-go reach the connections.
func (t Transport) WrappedRoundTripper() http.RoundTripper { return t.Next }

// RoundTrip implements http.RoundTripper.
func (t Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	r, _ := req.Context().Value(routeKey{}).(route)
	if r == nil {
		return t.Next.RoundTrip(req)
	}
	// A client may have been wrapped twice.
	return r(req.WithContext(withRoute(req.Context(), nil)), t.Next)
}
