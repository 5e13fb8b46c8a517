package shadow

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/eventlog"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/serve"
)

const (
	// Each item of a sampled list is compared by its version, and up to copiedItems also field by field.
	copiedItems = 16
	// bytesPerItem is charged for comparing a version.
	bytesPerItem = 64
)

// GetList returns upstream's answer, and may queue a comparison with the cache.
func (s *Shadow) GetList(ctx context.Context, key string, opts apistorage.ListOptions, list runtime.Object) error {
	err := s.Interface.GetList(ctx, key, opts, list)
	if err == nil {
		s.sampleList(serve.Query{Key: key, ListOptions: opts}, list)
	}
	return err
}

// listSample is a list that upstream has answered.
type listSample struct {
	query    serve.Query
	revision int64
	items    []version
	token    string
	// remaining is zero if upstream gave no count.
	remaining int64
}

func (s *Shadow) sampleList(query serve.Query, list runtime.Object) {
	defer s.running.Recover()
	before := s.cache.Current()
	metadata, err := meta.ListAccessor(list)
	if err != nil || !before.Live() || !s.cache.Root.Contains(query.Key+"/") {
		return
	}
	length := meta.LenList(list)
	s.noteList(query.Key, list, length)
	if !s.lists.afford(bytesPerRead + int64(length)*bytesPerItem + int64(min(length, copiedItems))*before.State.MeanSize()) {
		return
	}

	sample := &listSample{query: query, items: make([]version, 0, length), token: metadata.GetContinue()}
	sample.revision, _ = strconv.ParseInt(metadata.GetResourceVersion(), 10, 64)
	if count := metadata.GetRemainingItemCount(); count != nil {
		sample.remaining = *count
	}
	// The copies are made now, because the registry may edit the items next.
	stride := max(1, (length+copiedItems-1)/copiedItems)
	offset := rand.IntN(stride)
	err = meta.EachListItem(list, func(item runtime.Object) error {
		theirs := versionOf(item)
		if len(sample.items)%stride == offset {
			theirs.content = item.DeepCopyObject()
		}
		sample.items = append(sample.items, theirs)
		return nil
	})
	if err == nil {
		s.enqueue(&s.lists, func(ctx context.Context) { s.compareList(ctx, before, sample) })
	}
}

func (s *Shadow) compareList(ctx context.Context, before *cache.Snapshot, theirs *listSample) {
	state := s.stateAt(ctx, before, theirs.revision)
	if state == nil {
		s.lists.skip(1)
		return
	}
	// Without a token, upstream says that nothing else matches. It may have ignored the limit.
	if theirs.token == "" {
		theirs.query.Predicate.Limit = 0
	}
	ours, err := s.server.Select(ctx, serve.Point{Revision: theirs.revision, State: state}, theirs.query)
	if err != nil {
		s.lists.skip(1) // An object cannot be read, which has a metric of its own.
		return
	}
	found := s.compareItems(theirs.items, ours.Entries)
	switch {
	case found != nil:
	// Upstream may announce a last, empty page where Freshet does not. The contract allows both.
	case ours.Token != "" && !sameToken(ours.Token, theirs.token):
		found = &report.Difference{Key: theirs.query.Key, What: otherField, Field: "metadata.continue"}
	case theirs.remaining != 0 && ours.Remaining != theirs.remaining:
		found = &report.Difference{Key: theirs.query.Key, What: otherField, Field: "metadata.remainingItemCount"}
	}
	if found != nil && s.mayBeHalfApplied(before, theirs, found.Key) {
		s.lists.skip(1)
		return
	}
	if found != nil {
		found.Revision = theirs.revision
	}
	s.record(&s.lists, found)
}

// mayBeHalfApplied reports whether a difference at a key, or in a list's metadata, can be upstream's fault.
// Upstream's cache applies a revision of several keys one key at a time, and a list in between already carries that revision.
func (s *Shadow) mayBeHalfApplied(epoch *cache.Snapshot, theirs *listSample, key string) bool {
	subscription := epoch.Subscribe(theirs.revision-1, s.cache.Root, nil, func() {})
	defer subscription.Close()
	records := subscription.Read(nil).Records
	if len(records) == 0 || records[0].Revision != theirs.revision || len(records[0].Changes) < 2 {
		return false
	}
	return key == theirs.query.Key || slices.ContainsFunc(records[0].Changes, func(c eventlog.Change) bool { return c.Key == key })
}

// sameToken compares what two tokens mean. Upstream's cache and its store spell the same key in two ways.
func sameToken(ours, theirs string) bool {
	ourKey, ourRevision, _ := apistorage.DecodeContinue(ours, "/")
	theirKey, theirRevision, err := apistorage.DecodeContinue(theirs, "/")
	return err == nil && ourKey == theirKey && ourRevision == theirRevision
}

// compareItems returns the first difference, or nil.
func (s *Shadow) compareItems(theirs []version, ours []*index.Entry) *report.Difference {
	for i := range theirs {
		item := &theirs[i]
		if i == len(ours) || !item.is(ours[i]) {
			return s.explain(item, ours[i:])
		}
		if found := s.compareContent(item, ours[i], 0); found != nil {
			return found
		}
	}
	if len(ours) > len(theirs) {
		return &report.Difference{Key: ours[len(theirs)].Key, What: extra}
	}
	return nil
}

// explain says why the rest of the cache's list does not start with upstream's item.
func (s *Shadow) explain(item *version, rest []*index.Entry) *report.Difference {
	key := s.keyOf(item)
	switch {
	case len(rest) > 0 && rest[0].Key == key:
		return &report.Difference{Key: key, What: otherVersion}
	case slices.ContainsFunc(rest, item.is):
		return &report.Difference{Key: rest[0].Key, What: extra}
	}
	return &report.Difference{Key: key, What: missing}
}
