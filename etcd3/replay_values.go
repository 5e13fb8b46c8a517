package etcd3

import (
	"context"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/freshet-io/freshet/storage"
)

// replayValues holds and decodes each value of a replay once, although etcd
// sends it again as the previous value of the key's next event. It has one owner.
type replayValues struct {
	store *Store
	// newest has the last value of each key that has not been decoded.
	newest map[string]*mvccpb.KeyValue
	// reused has the values that a later event has as its previous one. Their item is nil until it is decoded.
	reused map[*mvccpb.KeyValue]*storage.Item
}

func newReplayValues(s *Store) replayValues {
	return replayValues{store: s, newest: map[string]*mvccpb.KeyValue{}, reused: map[*mvccpb.KeyValue]*storage.Item{}}
}

// add points an event at the values that are held already, and returns the bytes of its others.
func (v replayValues) add(event *mvccpb.Event) int64 {
	key := string(event.Kv.Key)
	known := v.newest[key]
	v.newest[key] = event.Kv
	bytes := len(key) + len(event.Kv.Value)
	if known != nil && known.ModRevision == event.PrevKv.GetModRevision() {
		event.PrevKv = known
		v.reused[known] = nil
		return int64(bytes)
	}
	return int64(bytes + len(event.PrevKv.GetValue()))
}

// decode turns the next events into revisions.
func (v replayValues) decode(ctx context.Context, events []*mvccpb.Event) ([]storage.Revision, error) {
	var jobs []func()
	item := func(kv *mvccpb.KeyValue) *storage.Item {
		into := &storage.Item{}
		jobs = append(jobs, func() {
			*into = v.store.item(ctx, kv)
			into.Shared = true
		})
		return into
	}
	var revisions []storage.Revision
	for _, event := range events {
		change := storage.Change{Key: v.store.key(event.Kv), Created: created(event), Previous: v.reused[event.PrevKv]}
		delete(v.reused, event.PrevKv)
		if change.Previous == nil && event.PrevKv != nil {
			change.Previous = item(event.PrevKv)
		}
		if event.Type == mvccpb.Event_PUT {
			change.Item = item(event.Kv)
		}
		v.decoded(event.Kv, change.Item)
		revisions = appendChange(revisions, event.Kv.ModRevision, change)
	}
	return revisions, v.store.newDecodeSlots().each(ctx, len(jobs), func(i int) { jobs[i]() })
}

// decoded keeps an item if a later event needs it, and lets its value go.
func (v replayValues) decoded(kv *mvccpb.KeyValue, item *storage.Item) {
	if _, needed := v.reused[kv]; needed {
		v.reused[kv] = item
	}
	if v.newest[string(kv.Key)] == kv {
		delete(v.newest, string(kv.Key))
	}
}

func appendChange(revisions []storage.Revision, number int64, change storage.Change) []storage.Revision {
	if len(revisions) == 0 || revisions[len(revisions)-1].Number != number {
		revisions = append(revisions, storage.Revision{Number: number, Received: time.Now()})
	}
	last := &revisions[len(revisions)-1]
	last.Changes = append(last.Changes, change)
	return revisions
}
