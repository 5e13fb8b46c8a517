// Package split lets a client decode the answer to one LIST a part at a time.
//
// An informer lists at resourceVersion=0, where a server ignores the limit and answers from its cache. To ask
// for pages would have an older server read etcd in full, for each client. So the request stays as it is.
// A transport keeps the answer compressed, and hands out one part for each repeat of the request.
package split

import (
	"context"
	"errors"
	"iter"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime"
)

var errNotRepeated = errors.New("a list function did not repeat its request, so its client must not split lists")

// route takes the requests that have it in their context. next leads to the server.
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
			// The function makes one result of several answers, and would do that for each part.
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

// Transport splits the answers to the requests that Parts makes. It leaves all others alone.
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
