package engine

import (
	"context"
	goruntime "runtime"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/stream"
)

// hookReader is the function through which a registry with a Decorator hook reads a watch.
const hookReader = "k8s.io/apiserver/pkg/registry/generic/registry.(*decoratedWatcher).run"

// privacy says whether readers get plain objects of their own. Any goroutine may use it.
//
// Invariant: once on, it stays on.
type privacy struct {
	resource schema.GroupResource
	on       atomic.Bool
}

func (p *privacy) foundHook() {
	if p.on.CompareAndSwap(false, true) {
		klog.ErrorS(nil, "A registry has a Decorator hook, so its objects are private from now on. "+
			"Pass freshet.WithPrivateObjects for it, or lists that come before its first watch can damage the cache", "resource", p.resource)
	}
}

// guardedWatch is a watch of shared objects. A registry's Decorator hook looks
// at the type of each object, and would skip a handle without a word. Storage is
// not told of such a hook, but it shows in who first asks for the channel.
type guardedWatch struct {
	out     *stream.Stream
	privacy *privacy
	// request is the client's, which outlasts the stream's end.
	request context.Context

	asked atomic.Bool
	// plain is nil unless a hook reads the watch.
	plain atomic.Pointer[plainEvents]
}

type plainEvents struct {
	events chan watch.Event
	stop   context.CancelFunc
}

// ResultChan implements watch.Interface.
func (g *guardedWatch) ResultChan() <-chan watch.Event {
	if !g.asked.Load() && !g.asked.Swap(true) && callerOfCaller() == hookReader {
		g.privacy.foundHook()
		g.unwrap()
	}
	if plain := g.plain.Load(); plain != nil {
		return plain.events
	}
	return g.out.Events
}

// Stop implements watch.Interface.
func (g *guardedWatch) Stop() {
	g.out.Stop()
	if plain := g.plain.Load(); plain != nil {
		plain.stop()
	}
}

// unwrap passes the events on with plain objects, until they or the request end, or Stop is called.
// A hook's reader calls Stop whenever it gives up early.
func (g *guardedWatch) unwrap() {
	ctx, stop := context.WithCancel(g.request)
	plain := &plainEvents{events: make(chan watch.Event), stop: stop}
	g.plain.Store(plain)
	go func() {
		defer stop()
		defer close(plain.events)
		for event := range g.out.Events {
			if handle, ok := event.Object.(runtime.CacheableObject); ok {
				event.Object = handle.GetObject()
			}
			select {
			case plain.events <- event:
			case <-ctx.Done():
				return
			}
		}
	}()
}

func callerOfCaller() string {
	var counters [1]uintptr
	goruntime.Callers(3, counters[:])
	frame, _ := goruntime.CallersFrames(counters[:]).Next()
	return frame.Function
}
