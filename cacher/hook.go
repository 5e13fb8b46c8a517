package cacher

import (
	"context"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/internal/kube"
	"github.com/freshet-io/freshet/internal/object"
)

// relayBuffer lets the handler, which flushes whenever the channel is empty, send several events at once.
const relayBuffer = 10

// hookAwareWatch is a watch of shared objects. A registry's Decorator hook may look
// at the type of each object, and skip a handle where upstream shows it a plain object.
// So if a hook reads the watch, the events are relayed in the forms that upstream has.
type hookAwareWatch struct {
	watch.Interface
	// request is the client's context. It outlasts the end of the inner watch.
	request context.Context

	asked atomic.Bool
	// relay is nil unless a hook reads the watch.
	relay atomic.Pointer[watch.ProxyWatcher]
}

// newHookAwareWatch must be called on the goroutine that has asked for the watch.
func newHookAwareWatch(request context.Context, inner watch.Interface) *hookAwareWatch {
	h := &hookAwareWatch{Interface: inner, request: request}
	// Code between the registry and the cache may hide a hook, or act as one.
	if kube.CalledThroughOtherStorage() {
		h.asked.Store(true)
		h.startRelay()
	}
	return h
}

// ResultChan implements watch.Interface.
func (h *hookAwareWatch) ResultChan() <-chan watch.Event {
	if !h.asked.Load() && !h.asked.Swap(true) && kube.CalledByHookReader() {
		h.startRelay()
	}
	if relay := h.relay.Load(); relay != nil {
		return relay.ResultChan()
	}
	return h.Interface.ResultChan()
}

// Stop implements watch.Interface.
func (h *hookAwareWatch) Stop() {
	h.Interface.Stop()
	if relay := h.relay.Load(); relay != nil {
		relay.Stop()
	}
}

// startRelay passes the events on until they or the request end, or Stop is called.
// A hook's reader calls Stop whenever it gives up early.
func (h *hookAwareWatch) startRelay() {
	events := make(chan watch.Event, relayBuffer)
	relay := watch.NewProxyWatcher(events)
	h.relay.Store(relay)
	go func() {
		defer close(events)
		for event := range h.Interface.ResultChan() {
			event.Object = object.ForHook(event.Object)
			select {
			case events <- event:
			case <-relay.StopChan():
				return
			case <-h.request.Done():
				return
			}
		}
	}()
}
