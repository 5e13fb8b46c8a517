package etcd3

import (
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/corrupt"
)

// guard runs the user's code for one key, and turns its panic into an error.
// That says nothing about the stored bytes, so it never allows an unsafe deletion.
// The call must hold none of our own work, whose panics are not to be hidden.
func guard(etcdKey string, call func() error) (err error) {
	var recovered error
	func() {
		defer corrupt.Recover(etcdKey, &recovered)
		err = call()
	}()
	if recovered != nil {
		return corrupt.Excuse(recovered)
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
		return false, &corrupt.ReadError{Step: corrupt.Match, Key: etcdKey, Err: err}
	}
	return matches, nil
}
