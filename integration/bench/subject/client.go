package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/watch"
)

// response takes the place of an HTTP response in JSON. It asks of each event
// what the watch handler asks: one cacheable encoding of the whole frame.
type response struct {
	objects, frames runtime.Encoder
	object          runtime.Splice
	bytes           int
	// least is a size that every whole object exceeds.
	least int
}

func newResponse(k *kind) *response {
	info, _ := runtime.SerializerInfoForMediaType(codecs.SupportedMediaTypes(), runtime.ContentTypeJSON)
	return &response{
		objects: k.versioned(info.Serializer),
		least:   k.least,
		frames:  codecs.EncoderForVersion(info.StreamSerializer.Serializer, corev1.SchemeGroupVersion),
		object:  runtime.NewSpliceBuffer(),
	}
}

func (r *response) Write(p []byte) (int, error) {
	r.bytes += len(p)
	return len(p), nil
}

func (r *response) send(event watch.Event) {
	frame := func(obj runtime.Object, w io.Writer) error {
		defer r.object.Reset()
		if err := r.objects.Encode(obj, r.object); err != nil {
			return err
		}
		return r.frames.Encode(&metav1.WatchEvent{Type: string(event.Type), Object: runtime.RawExtension{Raw: r.object.Bytes()}}, w)
	}
	before := r.bytes
	if cacheable, ok := event.Object.(runtime.CacheableObject); ok {
		check(cacheable.CacheEncode(runtime.Identifier(event.Type), frame, r))
	} else {
		check(frame(event.Object, r))
	}
	expect("a whole object was sent", event.Type == watch.Bookmark || r.bytes-before > r.least, true)
}

// sendList lists every object, and encodes them one at a time as the list handler does.
func (e *env) sendList(q query) {
	listed := e.list(q)
	expect("objects listed", meta.LenList(listed), e.size)
	streaming := json.NewSerializerWithOptions(json.DefaultMetaFactory, scheme, scheme, json.SerializerOptions{StreamingCollectionsEncoding: true})
	out := newResponse(e.kind)
	check(e.kind.versioned(streaming).Encode(listed, out))
	expect("whole objects were sent", out.bytes > e.size*e.kind.least, true)
}

// sync gets the current objects as an informer does: by watch-list or, if that
// is refused, by a list.
func (e *env) sync(q query, want int) {
	ctx, key, opts := e.options(q)
	opts.SendInitialEvents = new(true)
	opts.ResourceVersionMatch = metav1.ResourceVersionMatchNotOlderThan
	opts.Predicate.AllowWatchBookmarks = true
	w := must(e.store.Watch(ctx, key, opts))
	out := newResponse(e.kind)
	got := 0
	defer w.Stop()
	for event := range w.ResultChan() {
		if status, ok := event.Object.(*metav1.Status); ok {
			expect("the code of "+status.Message, status.Code, http.StatusInternalServerError)
			listed := e.list(q)
			check(out.objects.Encode(listed, out))
			expect("objects listed", meta.LenList(listed), want)
			return
		}
		out.send(event)
		if event.Type == watch.Added {
			got++
		} else if event.Object.(metav1.Object).GetAnnotations()[metav1.InitialEventsAnnotationKey] == "true" {
			expect("initial events", got, want)
			return
		}
	}
	check(errors.New("a watch-list ended early"))
}

func (e *env) watch(q query) watch.Interface {
	ctx, key, opts := e.options(q)
	opts.ResourceVersionMatch = ""
	opts.Predicate.AllowWatchBookmarks = true
	return must(e.store.Watch(ctx, key, opts))
}

// follow opens a watch, and returns the function that reads a number of updates
// from it. Like an informer, that resumes if the server closes the watch.
func (e *env) follow(q query, want int) func() {
	w := e.watch(q)
	out := newResponse(e.kind)
	return func() {
		for last := uint64(0); want > 0; {
			event, open := <-w.ResultChan()
			switch {
			case !open:
				if last > 0 {
					q.version = strconv.FormatUint(last, 10)
				}
				w = e.watch(q)
			case event.Type == watch.Modified:
				next := revision(event.Object)
				expect("revisions grow", next > last, true)
				last = next
				want--
				out.send(event)
			case event.Type != watch.Bookmark:
				check(fmt.Errorf("unexpected event after revision %d: %v", last, event))
			}
		}
		w.Stop()
	}
}
