package split

import (
	"net/http"
	"sync"
)

// session tracks one LIST, for which the list function is called once for each part. The function may make requests from any
// goroutine. All requests go to the server, except for repeats of the request whose response is held.
type session struct {
	mu       sync.Mutex
	requests int
	// held is nil unless the answer to the first request has several parts.
	held *answer
	// due is the part that the next repeat gets. Zero means that no part is due, because the first request gets part 0.
	due            int
	firstCallEnded bool
}

func (s *session) roundTrip(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	part, isFirst := s.receive(req)
	if part != nil {
		return part, nil
	}
	response, err := next.RoundTrip(req)
	if err != nil || !isFirst {
		return response, err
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

// receive returns the part that is due, if the request is a repeat.
func (s *session) receive(req *http.Request) (part *http.Response, isFirst bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	if s.due > 0 && req.URL.Path == s.held.url.Path {
		part, s.due = s.held.respond(req, s.held.part(s.due)), 0
	}
	return part, s.requests == 1
}

// hold reports whether the answer will be handed out in parts.
func (s *session) hold(a *answer) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.firstCallEnded || s.requests > 1 || a.count() == 1 {
		return false
	}
	s.held = a
	return true
}

func (s *session) endFirstCall() (held *answer, requests int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.firstCallEnded = true
	return s.held, s.requests
}

// offer makes a part due, and frees the previous part.
func (s *session) offer(part int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held.drop(part - 1)
	s.due = part
}

// withdraw ends the offer, and reports whether the list function left the part unread.
func (s *session) withdraw() (wasLeft bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	wasLeft, s.due = s.due > 0, 0
	return wasLeft
}
