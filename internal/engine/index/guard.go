//go:build !race

package index

import "k8s.io/apimachinery/pkg/runtime"

// guard doubles the cache's memory, so it works only under the race detector.
type guard struct{}

func (*guard) arm(runtime.Object) {}

// AssertUnchanged does nothing without the race detector.
func (*Entry) AssertUnchanged() {}

// AssertUnchanged does nothing without the race detector.
func (*State) AssertUnchanged() {}
