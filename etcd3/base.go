package etcd3

import (
	"context"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/request"
)

// base is the value that a compare-and-swap starts from.
type base struct {
	store         *Store
	etcdKey       string
	like          runtime.Object // has the type to decode to
	mayBeMissing  bool
	mustBeCorrupt bool

	object   runtime.Object // nil for a corrupt value
	revision int64          // zero for a missing one
	data     []byte         // as encoded, before the transformer
	stale    bool           // the transformer wants it rewritten
	guessed  bool           // from a seed, and not from etcd
}

// start takes the seed if it is of use, and otherwise reads etcd.
func (b *base) start(ctx context.Context, seed runtime.Object) error {
	if _, err := request.Blank(b.like); err != nil {
		return err
	}
	if seed == nil || b.mustBeCorrupt {
		return b.read(ctx)
	}
	revision, err := request.Versioner.ObjectResourceVersion(seed)
	if err != nil || revision == 0 {
		return b.read(ctx)
	}
	if b.data, err = b.store.encode(seed); err != nil {
		return b.read(ctx)
	}
	b.object, b.revision, b.guessed = seed, int64(revision), true
	return request.Versioner.UpdateObject(seed, revision)
}

// confirm replaces a guess by what etcd holds, and reports whether that is
// another version.
func (b *base) confirm(ctx context.Context) (moved bool, err error) {
	if !b.guessed {
		return false, nil
	}
	guess := b.revision
	err = b.read(ctx)
	return b.revision != guess, err
}

func (b *base) read(ctx context.Context) error {
	resp, err := b.store.get(ctx, "get", b.etcdKey)
	if err != nil {
		return err
	}
	return b.load(ctx, resp.KV)
}

// load takes a value from etcd, or nil for a missing one.
func (b *base) load(ctx context.Context, kv *mvccpb.KeyValue) (err error) {
	b.revision, b.data, b.stale, b.guessed = kv.GetModRevision(), nil, false, false
	if b.object, err = request.Blank(b.like); err != nil {
		return err
	}
	if kv == nil {
		if !b.mayBeMissing {
			return apistorage.NewKeyNotFoundError(b.etcdKey, 0)
		}
		return runtime.SetZeroValue(b.object)
	}
	if b.data, b.stale, err = b.store.unseal(ctx, kv); err == nil {
		b.object, err = b.store.decode(ctx, b.etcdKey, b.data, b.revision, b.object)
	}
	switch {
	case b.mustBeCorrupt && err == nil:
		return apistorage.NewInvalidObjError(b.etcdKey, "unsafe deletion is not allowed because the object is decodable from storage")
	case b.mustBeCorrupt:
		b.object = nil
		return ctx.Err() // a read that was cut short proves nothing
	case err != nil:
		return apistorage.NewInternalError(err)
	}
	return nil
}
