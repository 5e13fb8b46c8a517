// Package split lets a client decode the answer to one LIST a part at a time.
//
// An informer lists at resourceVersion=0, where a server ignores the limit and answers from its cache. To ask
// for pages would have an older server read etcd in full, for each client. So the request stays as it is.
// A transport keeps the answer compressed, and hands out one part for each repeat of the request.
package split

import (
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"mime"
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
)

// session is one LIST, with its repeats.
type session struct {
	mu sync.Mutex
	// requests counts those of the first call.
	requests int
	// answer is nil unless the first request's answer has been split.
	answer *answer
	// repeating says that the first call is over. served counts the parts that have been handed out.
	repeating bool
	served    int
}

// answer is the server's.
type answer struct {
	header http.Header
	*parts
}

type sessionKey struct{}

var errNotRepeated = errors.New("a list function did not repeat its request, so its client must not split lists")

// Parts yields the result of a list function in parts, each with the list's metadata.
// There is one part, unless the function passes its context to a client with a Transport.
func Parts(ctx context.Context, list func(context.Context) (runtime.Object, error)) iter.Seq2[runtime.Object, error] {
	return func(yield func(runtime.Object, error) bool) {
		s := &session{}
		repeatable := context.WithValue(ctx, sessionKey{}, s)
		part, err := list(repeatable)
		count, sole := s.beginRepeats()
		if count > 1 && !sole {
			// The function has made one result of several answers, and would do that for each part.
			yield(list(ctx))
			return
		}
		for done := 1; yield(part, err) && err == nil && done < count; done++ {
			if part, err = list(repeatable); err == nil && s.servedParts() != done+1 {
				err = errNotRepeated
			}
		}
	}
}

// beginRepeats returns the number of parts, and whether theirs was the only request.
func (s *session) beginRepeats() (parts int, sole bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.repeating = true
	if s.answer == nil {
		return 1, true
	}
	return s.answer.count(), s.requests == 1
}

func (s *session) servedParts() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.served
}

// Transport splits the answers to the requests that Parts makes. It leaves all others alone.
type Transport struct{ Next http.RoundTripper }

// WrappedRoundTripper lets client-go reach the connections.
func (t Transport) WrappedRoundTripper() http.RoundTripper { return t.Next }

// RoundTrip implements http.RoundTripper.
func (t Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	s, _ := req.Context().Value(sessionKey{}).(*session)
	if s == nil {
		return t.Next.RoundTrip(req)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.repeating {
		return s.nextPart(req)
	}
	// A client may have been wrapped twice.
	response, err := t.Next.RoundTrip(req.WithContext(context.WithValue(req.Context(), sessionKey{}, (*session)(nil))))
	if err != nil || response.StatusCode != http.StatusOK {
		return response, err
	}
	s.requests++
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	read := readers[mediaType]
	// client-go's informer sets one of these in each LIST.
	isList := req.URL.Query().Has("limit") || req.URL.Query().Has("resourceVersion")
	if read == nil || !isList || s.requests > 1 {
		return response, nil
	}
	all, err := read(response.Body)
	_ = response.Body.Close()
	if err != nil {
		// client-go would retry an error of the round trip at once, and so cost the server more.
		response.Body = io.NopCloser(failedBody{err})
		return response, nil
	}
	s.answer = &answer{response.Header.Clone(), all}
	s.answer.header.Del("Content-Length")
	return s.nextPart(req)
}

type failedBody struct{ err error }

func (b failedBody) Read([]byte) (int, error) { return 0, b.err }

func (s *session) nextPart(req *http.Request) (*http.Response, error) {
	if s.answer == nil || s.served == s.answer.count() {
		return nil, errNotRepeated
	}
	body, err := s.answer.take(s.served)
	if err != nil {
		return nil, err
	}
	s.served++
	header := s.answer.header.Clone()
	s.answer.header.Del("Warning") // The client logs each.
	return &http.Response{StatusCode: http.StatusOK, Header: header, Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)), Request: req}, nil
}
