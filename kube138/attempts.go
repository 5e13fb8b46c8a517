package freshet

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/kube"
)

var errNoState = errors.New("a single attempt to write needs the state that it starts from")

// attempts implements the writes of storage.Interface that try only once.
type attempts struct{ store kube.Store }

func (a attempts) DeleteOnce(ctx context.Context, key string, from *apistorage.ObjState, out runtime.Object) error {
	if from == nil {
		return errNoState
	}
	return a.store.DeleteOnce(ctx, key, neutral(from), out)
}

// UpdateOnce returns the newest state that it knows from before its write.
// It returns no state if the key is missing, or if etcd has reported a conflict.
func (a attempts) UpdateOnce(ctx context.Context, key string, from *apistorage.ObjState, obj runtime.Object, ttl uint64,
	out runtime.Object, ignoreNotFound bool,
) (*apistorage.ObjState, error) {
	if from == nil {
		return nil, errNoState
	}
	read, err := a.store.UpdateOnce(ctx, key, kube.Update{From: neutral(from), To: obj, TTL: ttl, MayBeMissing: ignoreNotFound}, out)
	switch {
	case read != nil:
		return &apistorage.ObjState{
			Obj: read.Object, Rev: read.Revision, Meta: &apistorage.ResponseMeta{ResourceVersion: uint64(read.Revision)},
			Data: read.Data, Stale: read.Stale, Current: true, FromStorage: true,
		}, err
	case err != nil:
		return nil, err
	}
	return from, nil
}

func neutral(state *apistorage.ObjState) kube.State {
	return kube.State{Object: state.Obj, Revision: state.Rev, Data: state.Data, Stored: state.FromStorage, Stale: state.Stale}
}
