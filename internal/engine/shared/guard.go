//go:build !race

package shared

import "k8s.io/apimachinery/pkg/runtime"

// guard doubles the memory of a decoded object, so it works only under the race detector.
type guard struct{}

func (*guard) arm(runtime.Object) {}

func (*guard) assertUnchanged(string, runtime.Object) {}
