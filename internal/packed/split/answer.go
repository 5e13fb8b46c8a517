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

// answer is the server's response to a LIST, read in full and compressed.
type answer struct {
	url    *url.URL
	header http.Header
	*parts
	// warned is true once a part has carried the server's warnings. The client would log them again for each part.
	warned atomic.Bool
}

// readAnswer reads a response into parts. It returns nil if the client should get the response unsplit.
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
		// Report the error through the body. client-go would retry a round trip's error at once, and add load to the server.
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

// replay returns a route that gives the whole answer to one repeat of its request. Other requests go to the server.
func (a *answer) replay() route {
	var replayed atomic.Bool
	return func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
		if *req.URL != *a.url || replayed.Swap(true) {
			return next.RoundTrip(req)
		}
		return a.respond(req, a.whole()), nil
	}
}
