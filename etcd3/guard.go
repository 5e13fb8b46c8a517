package etcd3

import (
	"errors"

	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/corrupt"
)

// panicError is a fault of the user's code. It says nothing about the stored
// bytes, so it must never allow an unsafe deletion.
type panicError struct{ error }

func panicked(err error) bool { return errors.As(err, new(panicError)) }

// guard runs the user's code for one key, and turns its panic into a panicError.
// The call must hold none of our own work, whose panics are not to be hidden.
func guard(etcdKey string, call func() error) (err error) {
	var recovered error
	func() {
		defer corrupt.Recover(etcdKey, &recovered)
		err = call()
	}()
	if recovered != nil {
		return panicError{recovered}
	}
	return err
}

// match applies a selector, which calls the user's attr function.
func match(pred apistorage.SelectionPredicate, etcdKey string, obj runtime.Object) (matches bool, err error) {
	err = guard(etcdKey, func() (err error) {
		matches, err = pred.Matches(obj)
		return err
	})
	if err != nil {
		return false, &corrupt.ReadError{Step: "match", Key: etcdKey, Err: err}
	}
	return matches, nil
}
