package split

import (
	"errors"
	"net/http"
	"sync"
)

var errNotRepeated = errors.New("a list function did not repeat its one request, so its client must not split lists")

// session is one LIST: the calls of a list function, one for each part. The function may make requests on any goroutine.
type session struct {
	mu sync.Mutex
	// requests counts those of the current call, whose part has that number.
	requests, part int
	// held is nil unless the answer to the first request has several parts.
	held *answer
	// mayNotHold says that the first call is over, or has made a second request.
	mayNotHold bool
}

func (s *session) roundTrip(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	s.mu.Lock()
	s.requests++
	s.mayNotHold = s.mayNotHold || s.requests > 1
	held, part, isFirst, mayHold := s.held, s.part, s.requests == 1, !s.mayNotHold
	s.mu.Unlock()
	switch {
	case held != nil && isFirst && req.URL.Path == held.url.Path:
		return held.respond(req, held.part(part)), nil
	case held != nil:
		// This call's result will be dropped, so the server is spared its other requests.
		return nil, errNotRepeated
	case !mayHold:
		return next.RoundTrip(req)
	}
	response, err := next.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	fetched := readAnswer(req, response)
	switch {
	case fetched == nil:
		return response, nil
	case s.hold(fetched):
		return fetched.respond(req, fetched.part(0)), nil
	}
	return fetched.respond(req, fetched.whole()), nil
}

// hold reports whether the answer will be handed out in parts.
func (s *session) hold(a *answer) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mayNotHold || a.count() == 1 {
		return false
	}
	s.held = a
	return true
}

// endCall returns the answer that is held, and the number of the call's requests.
func (s *session) endCall() (held *answer, requests int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mayNotHold = true
	return s.held, s.requests
}

// repeat prepares the call for a part, and lets go of the one before.
func (s *session) repeat(part int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held.drop(part - 1)
	s.requests, s.part = 0, part
}

// end sends any later request to the server.
func (s *session) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held, s.mayNotHold = nil, true
}
