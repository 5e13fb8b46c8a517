package corrupt

import (
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/klog/v2"
)

// panicLogs keeps a function that panics on every object from flooding the log.
var panicLogs = rate.NewLimiter(rate.Every(time.Second), 10)

// ErrPanic is in each error that Recover makes.
var ErrPanic = errors.New("panic")

// Recover turns a panic into an error, and logs it with the key and the stack.
// A panic says nothing about the stored bytes, so the error is excused.
// Defer it only around a call to the user's code, so that it hides no panic of ours.
func Recover(key string, err *error) {
	cause := recover()
	if cause == nil {
		return
	}
	*err = Excuse(fmt.Errorf("%w: %v", ErrPanic, cause))
	if panicLogs.Allow() {
		klog.ErrorS(*err, "Reading an object panicked", "key", key, "stack", string(debug.Stack()))
	}
}

// Guard makes a call to the user's code under Recover.
func Guard[T any](key string, call func() (T, error)) (_ T, err error) {
	defer Recover(key, &err)
	return call()
}
