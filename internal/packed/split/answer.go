package split

import (
	"io"
	"mime"
	"net/http"
	"net/url"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
)

// readers has the formats that can be split.
var readers = map[string]func(io.Reader) (*parts, error){
	runtime.ContentTypeJSON:     readJSON,
	runtime.ContentTypeProtobuf: readProtobuf,
}

// answer is the server's to a LIST.
type answer struct {
	url    *url.URL
	header http.Header
	*parts
	// warned says that a response has had the server's warnings. A client logs each.
	warned atomic.Bool
}

// readAnswer returns nil if the client is to have the response itself.
func readAnswer(req *http.Request, response *http.Response) *answer {
	mediaType, _, _ := mime.ParseMediaType(response.Header.Get("Content-Type"))
	read := readers[mediaType]
	// client-go's informer sets one of these in each LIST.
	isList := req.URL.Query().Has("limit") || req.URL.Query().Has("resourceVersion")
	if !isList || read == nil || response.StatusCode != http.StatusOK || response.Header.Get("Content-Encoding") != "" {
		return nil
	}
	all, err := read(response.Body)
	_ = response.Body.Close()
	if err != nil {
		// client-go would retry an error of the round trip at once, and so cost the server more.
		response.Body = io.NopCloser(failedBody{err})
		return nil
	}
	all.endBlock()
	response.Header.Del("Content-Length")
	return &answer{url: req.URL, header: response.Header, parts: all}
}

type failedBody struct{ err error }

func (b failedBody) Read([]byte) (int, error) { return 0, b.err }

func (a *answer) respond(req *http.Request, body io.Reader) *http.Response {
	header := a.header.Clone()
	if a.warned.Swap(true) {
		header.Del("Warning")
	}
	return &http.Response{Status: "200 OK", StatusCode: http.StatusOK, Header: header, Body: io.NopCloser(body), ContentLength: -1, Request: req}
}

// replay gives the whole answer to one repeat of its request. All else goes to the server.
func (a *answer) replay() route {
	var replayed atomic.Bool
	return func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if *req.URL != *a.url || replayed.Swap(true) {
			return next.RoundTrip(req)
		}
		return a.respond(req, a.whole()), nil
	}
}
