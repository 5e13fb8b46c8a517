package kube

// Upstream does not tell storage whether a registry has a Decorator hook, or what the watch cache flags say.
// This file finds out from the names and places of functions. Its tests fail when upstream moves them.

import (
	"reflect"
	"runtime"
	"slices"
	"strings"
)

const (
	registryPackage = "k8s.io/apiserver/pkg/registry/generic/registry."
	// hookReader is the function through which a registry with a Decorator hook reads a watch.
	hookReader = registryPackage + "(*decoratedWatcher).run"
	module     = "github.com/freshet-io/freshet"
)

// ownPackages are those through which a watch comes to the cache.
var ownPackages = []string{module + "/cacher.", module + "/kube138."}

// CalledByHookReader reports whether its caller was called by a registry that has a Decorator hook.
func CalledByHookReader() bool {
	var counters [1]uintptr
	runtime.Callers(3, counters[:])
	frame, _ := runtime.CallersFrames(counters[:]).Next()
	return frame.Function == hookReader
}

// CalledThroughOtherStorage reports whether a registry is on the stack, with code that is not Freshet's in between.
func CalledThroughOtherStorage() bool {
	var counters [32]uintptr
	frames := runtime.CallersFrames(counters[:runtime.Callers(2, counters[:])])
	other := false
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		if strings.HasPrefix(frame.Function, registryPackage) {
			return other
		}
		other = other || !slices.ContainsFunc(ownPackages, func(own string) bool { return strings.HasPrefix(frame.Function, own) })
	}
	return false
}

// Place is where a function is written. Unlike an address, it is the same
// for each copy that the compiler makes of a closure.
type Place struct {
	File string
	Line int
}

// Locate returns a function's place and name. Both are zero for a nil function.
func Locate[F any](function F) (Place, string) {
	found := runtime.FuncForPC(reflect.ValueOf(function).Pointer())
	if found == nil {
		return Place{}, ""
	}
	file, line := found.FileLine(found.Entry())
	return Place{file, line}, found.Name()
}
