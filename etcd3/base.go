package etcd3

import (
	"bytes"
	"context"
	"hash/crc32"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/storage"
)

// base is the value that a compare-and-swap starts from. One request owns it.
//
// Invariant: unless guessed is set, etcd held data at revision.
type base struct {
	store   *Store
	etcdKey string
	// like is an object of the type to decode to.
	like          runtime.Object
	mayBeMissing  bool
	mustBeCorrupt bool

	// object is nil if the value is corrupt.
	object runtime.Object
	// revision is zero if the key is missing.
	revision int64
	// data is the encoded object, before the transformer is applied.
	data []byte
	// stale says that the transformer wants the value rewritten.
	stale bool
	// guessed says that the value came from a seed, and not from etcd.
	guessed bool
	// digest, unless zero, is the CRC-32 of a guessed value's data. data is then not set.
	digest uint32
}

// start uses the seed as a guess if it can, and otherwise reads etcd.
func (b *base) start(ctx context.Context, guess storage.Seed) error {
	if _, err := request.Blank(b.like); err != nil {
		return err
	}
	seed := guess.Object
	if seed == nil || b.mustBeCorrupt {
		return b.read(ctx)
	}
	revision, err := request.Versioner.ObjectResourceVersion(seed)
	if err != nil || revision == 0 {
		return b.read(ctx)
	}
	b.digest = guess.Digest
	if b.digest == 0 {
		b.data, err = b.store.encode(seed)
	}
	if err != nil {
		return b.read(ctx)
	}
	b.object = seed
	b.revision = int64(revision)
	b.guessed = true
	return request.Versioner.UpdateObject(seed, revision)
}

// holds reports whether writing data would change nothing. If the base is a guess, the caller must confirm a true
// result.
func (b *base) holds(data []byte) bool {
	if b.digest != 0 {
		return crc32.ChecksumIEEE(data) == b.digest
	}
	return !b.stale && b.revision != 0 && bytes.Equal(data, b.data)
}

// confirm replaces a guess by the value in etcd, and reports whether that value has another revision.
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
	return b.load(ctx, resp.KV, resp.Revision)
}

// load sets the base from a value that etcd had at revision. kv is nil if the key is missing.
func (b *base) load(ctx context.Context, kv *mvccpb.KeyValue, revision int64) (err error) {
	b.revision = kv.GetModRevision()
	b.data = nil
	b.stale = false
	b.guessed = false
	b.digest = 0
	b.object, err = request.Blank(b.like)
	if err != nil {
		return err
	}
	if kv == nil {
		if !b.mayBeMissing {
			return apistorage.NewKeyNotFoundError(b.etcdKey, revision)
		}
		return runtime.SetZeroValue(b.object)
	}
	b.data, b.stale, err = b.store.transformFromStorage(ctx, kv)
	if err == nil {
		b.object, err = b.store.decode(ctx, b.etcdKey, b.data, b.revision, b.object)
	}
	switch {
	case corrupt.Excused(err):
		return apistorage.NewInternalError(err)
	case b.mustBeCorrupt && err == nil:
		return apistorage.NewInvalidObjError(b.etcdKey, "unsafe deletion is not allowed because the object is decodable from storage")
	case b.mustBeCorrupt:
		b.object = nil
		return ctx.Err() // a read that was cut short proves nothing
	}
	return corrupt.OfKey(err, b.store.gates.CorruptDeletion)
}
