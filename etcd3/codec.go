package etcd3

import (
	"bytes"
	"context"
	"hash/crc32"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.opentelemetry.io/otel/attribute"
	"k8s.io/apimachinery/pkg/runtime"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/storage/etcd3/metrics"
	"k8s.io/apiserver/pkg/storage/value"
	"k8s.io/client-go/util/workqueue"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/storage"
)

// decoders is how many values one feed or snapshot decodes at once. It exceeds
// the usual number of cores, as decoding may wait for a webhook or a key service.
const decoders = 10

// compressedMagic starts a value that an apiserver of v0.38 or later has compressed. On those releases the transformer
// decompresses it, so only v0.37 sees this prefix.
var compressedMagic = []byte("\x00k8s")

// transformFromStorage undoes the transformer. stale says that the value should be rewritten.
func (s *Store) transformFromStorage(ctx context.Context, kv *mvccpb.KeyValue) (data []byte, stale bool, err error) {
	etcdKey := string(kv.Key)
	data, err = corrupt.Guard(etcdKey, func() (data []byte, err error) {
		data, stale, err = s.transformer.TransformFromStorage(ctx, kv.Value, value.DefaultContext(kv.Key))
		return data, err
	})
	if err == nil && bytes.HasPrefix(data, compressedMagic) {
		err = corrupt.ErrCompressed
	}
	if err != nil {
		return nil, false, &corrupt.ReadError{Step: corrupt.Transform, Key: etcdKey, Err: err}
	}
	return data, stale, nil
}

// decode returns the object in data. The codec decodes into the given object if it can, and otherwise makes a new one.
func (s *Store) decode(ctx context.Context, etcdKey string, data []byte, revision int64, into runtime.Object) (runtime.Object, error) {
	began := time.Now()
	obj, err := corrupt.Guard(etcdKey, func() (runtime.Object, error) {
		obj, _, err := s.codec.Decode(data, nil, into)
		return obj, err
	})
	apirequest.TrackDecodeLatency(ctx, time.Since(began))
	if err == nil {
		err = request.Versioner.UpdateObject(obj, uint64(revision))
	}
	if err != nil {
		metrics.RecordDecodeError(s.name)
		if !corrupt.Excused(err) {
			err = corrupt.Mark(err)
		}
		return nil, &corrupt.ReadError{Step: corrupt.Decode, Key: etcdKey, Revision: revision, Err: err}
	}
	return obj, nil
}

// decodeInto leaves a request's result in out, even if the codec made a new object.
func (s *Store) decodeInto(ctx context.Context, etcdKey string, data []byte, revision int64, out runtime.Object) error {
	obj, err := s.decode(ctx, etcdKey, data, revision, out)
	markOutcome(ctx, "Decode", err, attribute.Int("len", len(data)))
	if err != nil || obj == out {
		return err
	}
	return request.Assign(out, obj)
}

// decodeResult is decodeInto for a write.
func (s *Store) decodeResult(ctx context.Context, etcdKey string, data []byte, revision int64, out runtime.Object) error {
	return corrupt.OfKey(s.decodeInto(ctx, etcdKey, data, revision, out), s.gates.CorruptDeletion)
}

// object reads a stored value into a new object.
func (s *Store) object(ctx context.Context, kv *mvccpb.KeyValue) (runtime.Object, error) {
	data, _, err := s.transformFromStorage(ctx, kv)
	if err != nil {
		return nil, err
	}
	return s.decode(ctx, string(kv.Key), data, kv.ModRevision, s.resource.New())
}

func (s *Store) key(kv *mvccpb.KeyValue) string { return string(kv.Key[len(s.prefix):]) }

func (s *Store) stamp(kv *mvccpb.KeyValue) storage.Stamp {
	return storage.Stamp{Key: s.key(kv), Revision: kv.ModRevision, Checksum: crc32.ChecksumIEEE(kv.Value)}
}

func (s *Store) item(ctx context.Context, kv *mvccpb.KeyValue) storage.Item {
	item := storage.Item{Stamp: s.stamp(kv), Size: len(kv.Value)}
	data, _, err := s.transformFromStorage(ctx, kv)
	if err == nil {
		item.Digest = crc32.ChecksumIEEE(data)
		item.Object, err = s.decode(ctx, string(kv.Key), data, kv.ModRevision, s.resource.New())
	}
	if err != nil {
		item.Err = err
		item.Retry = func(ctx context.Context) storage.Item { return s.item(ctx, kv) }
	}
	return item
}

// decodeSlots bounds the decoding of one feed or snapshot.
//
// Invariant: the channel holds one element for each goroutine that is decoding.
type decodeSlots chan struct{}

func (s *Store) newDecodeSlots() decodeSlots {
	if !s.gates.ConcurrentDecode {
		return make(decodeSlots, 1)
	}
	return make(decodeSlots, decoders)
}

// each calls do for 0 to n-1, on as many goroutines as there are free slots.
func (slots decodeSlots) each(ctx context.Context, n int, do func(int)) error {
	inSlot := func(i int) {
		slots <- struct{}{}
		defer func() { <-slots }()
		do(i)
	}
	if n == 1 {
		inSlot(0) // Growing a new goroutine's stack would take as long as the decoding.
	} else {
		workqueue.ParallelizeUntil(ctx, cap(slots), n, inSlot)
	}
	return ctx.Err()
}

// decodeEvents decodes events and groups them by revision. The events must not end in the middle of a revision.
func (s *Store) decodeEvents(ctx context.Context, slots decodeSlots, events []*mvccpb.Event, received time.Time) ([]storage.Revision, error) {
	changes := make([]storage.Change, len(events))
	err := slots.each(ctx, len(events), func(i int) {
		event, change := events[i], &changes[i]
		if event.Type == mvccpb.Event_PUT {
			change.Item = new(s.item(ctx, event.Kv))
		}
		if event.PrevKv != nil {
			change.Previous = new(s.item(ctx, event.PrevKv))
		}
		change.Key, change.Created = s.key(event.Kv), created(event)
	})
	var revisions []storage.Revision
	for first, i := 0, 0; i < len(events); i++ {
		if number := events[i].Kv.ModRevision; i+1 == len(events) || events[i+1].Kv.ModRevision != number {
			revisions = append(revisions, storage.Revision{Number: number, Changes: changes[first : i+1], Received: received})
			first = i + 1
		}
	}
	return revisions, err
}
