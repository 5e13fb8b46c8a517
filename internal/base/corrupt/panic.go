package corrupt

import (
	"fmt"
	"runtime/debug"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/klog/v2"
)

// panicLogs keeps a function that panics on every object from flooding the log.
var panicLogs = rate.NewLimiter(rate.Every(time.Second), 10)

// Recover turns a panic into an error, and logs it with the key and the stack.
// Defer it only around a call to the user's code, so that it hides no panic of ours.
func Recover(key string, err *error) {
	cause := recover()
	if cause == nil {
		return
	}
	*err = fmt.Errorf("panic: %v", cause)
	if panicLogs.Allow() {
		klog.ErrorS(*err, "Reading an object panicked", "key", key, "stack", string(debug.Stack()))
	}
}
