package cacher

import (
	"context"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/freshet-io/freshet/internal/kube"
	"github.com/freshet-io/freshet/internal/object"
)

// relayBuffer lets the apiserver's handler send several events at once. The handler flushes whenever the channel is empty.
const relayBuffer = 10

// hookAwareWatch is a watch whose events carry handles on shared objects. A registry's Decorator hook
// may switch on an object's type, and would then skip a handle where upstream gives it a plain object.
// So if a hook reads the watch, a relay converts each object to the type that upstream sends.
type hookAwareWatch struct {
	watch.Interface
	// request is the client's context. It outlasts the end of the inner watch.
	request context.Context

	asked atomic.Bool
	// relay is nil unless a hook reads the watch.
	relay atomic.Pointer[watch.ProxyWatcher]
}

// newHookAwareWatch looks at the call stack, so it must run on the goroutine that called Watch.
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

// startRelay forwards events until the inner watch ends, the request ends, or Stop is called.
// The registry calls Stop if it stops reading early.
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
