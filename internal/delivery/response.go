package delivery

import (
	"bytes"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/freshet-io/freshet/internal/monitor"
)

const (
	// largestPlainList is upstream's limit: a list up to this size is not compressed.
	largestPlainList = 128 << 10
	// longestHold bounds how long initial events wait for the next ones, which a registry may delay or drop.
	longestHold = 5 * time.Millisecond
)

// state says what becomes of the handler's next write.
type state uint8

const (
	// In unclaimed and passing, writes go straight to the client. Only an unclaimed response can still be claimed.
	unclaimed state = iota
	passing
	// claimed has no status yet.
	claimed
	// undecided is a list that may turn out large enough to compress. Its status is held back.
	undecided
	gathering
	compressing
	closed
)

// response is the handler's http.ResponseWriter. The handler and flushTimer use it, under mu.
type response struct {
	http.ResponseWriter
	isWatch     bool
	moreFollows atomic.Bool

	mu    sync.Mutex
	state state
	// acceptEncoding is the value in the handler's request. It is nil if the response must not be compressed.
	acceptEncoding []string
	// hasBody says that the handler has written to a claimed response.
	hasBody bool
	// head has all of an undecided list. The last write began at lastWrite.
	head      []byte
	lastWrite int
	// live says that a watch is past its initial events.
	live       bool
	flushTimer *time.Timer
	gzip       member
	out        gatherer
}

// Unwrap implements responsewriter.UserProvidedDecorator.
func (r *response) Unwrap() http.ResponseWriter { return r.ResponseWriter }

func (r *response) claim(compressible bool, sent *monitor.Counter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state != unclaimed {
		return
	}
	r.state, r.out.sent = claimed, sent
	if !compressible {
		r.acceptEncoding = nil
	} else if r.acceptEncoding != nil {
		// The handler reads this after storage has answered, and so leaves compression to the filter.
		r.acceptEncoding[0] = "identity"
	}
}

func (r *response) WriteHeader(status int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.start(status)
	if r.state == passing {
		r.ResponseWriter.WriteHeader(status)
	}
}

// start acts on the first status.
func (r *response) start(status int) {
	if r.state == unclaimed {
		r.state = passing
	}
	if r.state != claimed {
		return
	}
	header := r.Header()
	switch {
	case r.acceptEncoding == nil || status != http.StatusOK || header.Get("Content-Encoding") != "" || header.Get("Content-Length") != "":
		r.startPlain(status)
	case r.isWatch:
		r.startGzip()
	default:
		r.state = undecided
	}
}

func (r *response) startPlain(status int) {
	r.state = gathering
	r.ResponseWriter.WriteHeader(status)
	_, _ = r.out.Write(r.head) // The gatherer keeps its error.
	r.head = nil
}

func (r *response) startGzip() {
	r.state = compressing
	r.Header().Set("Content-Encoding", "gzip")
	r.Header().Add("Vary", "Accept-Encoding")
	r.ResponseWriter.WriteHeader(http.StatusOK)
	r.gzip.start(&r.out)
	r.gzip.write(r.head)
	r.head = nil
}

func (r *response) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.start(http.StatusOK)
	if r.state == undecided && len(r.head)+len(p) > largestPlainList && lateFailure(len(r.head), p) == nil {
		r.startGzip()
	}
	switch {
	case r.state == closed:
		return 0, http.ErrAbortHandler
	case r.state == passing:
		return r.ResponseWriter.Write(p)
	case r.state == undecided:
		r.lastWrite = len(r.head)
		r.head = append(r.head, p...)
	case r.state == gathering:
		_, _ = r.out.Write(p)
	case r.live:
		r.gzip.writeShared(p)
	default:
		r.gzip.write(p)
	}
	if r.out.err != nil {
		return 0, r.out.err
	}
	r.hasBody = r.hasBody || len(p) > 0
	return len(p), nil
}

// Flush is called whenever the watch's channel is empty, which happens again and again during initial events.
func (r *response) Flush() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.start(http.StatusOK)
	switch {
	case !r.hasBody:
		r.flush() // The client waits for the header.
	case !r.moreFollows.Load():
		r.live = r.isWatch
		r.flush()
	case r.flushTimer == nil:
		r.flushTimer = time.AfterFunc(longestHold, r.flushHeld)
	}
}

func (r *response) flushHeld() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.flush()
}

// flush sends all that has been written, and gives the buffer and the compressor back.
func (r *response) flush() {
	if r.state == closed {
		return
	}
	if r.state == undecided {
		r.startPlain(http.StatusOK)
	}
	r.stopTimer()
	r.gzip.flush()
	r.out.flush()
	_ = http.NewResponseController(r.ResponseWriter).Flush()
}

func (r *response) stopTimer() {
	if r.flushTimer != nil {
		r.flushTimer.Stop()
		r.flushTimer = nil
	}
}

// finish ends a response whose handler has returned.
func (r *response) finish() {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch r.state {
	case compressing:
		r.gzip.end()
	case undecided:
		status := http.StatusOK
		// If a list fails to encode while upstream still holds all of it back, the client gets only the error.
		if failure := lateFailure(r.lastWrite, r.head[r.lastWrite:]); failure != nil {
			status = int(failure.Code)
			r.head = r.head[r.lastWrite:]
		}
		r.startPlain(status)
	}
	r.out.flush()
	r.state = closed
}

// lateFailure returns nil, unless a write at an offset is a Status that follows a part of a list.
func lateFailure(offset int, written []byte) *metav1.Status {
	if offset == 0 || !bytes.Contains(written, []byte(metav1.StatusFailure)) {
		return nil
	}
	decoded, _ := runtime.Decode(scheme.Codecs.UniversalDeserializer(), written)
	status, _ := decoded.(*metav1.Status)
	return status
}

// close also runs if the handler panics. What it has not sent by then is dropped.
func (r *response) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state = closed
	r.stopTimer()
}
