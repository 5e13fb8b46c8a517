package conformance

import (
	"context"
	"regexp"
	"slices"
	"testing"
	"time"

	"k8s.io/apiserver/pkg/features"
	apistorage "k8s.io/apiserver/pkg/storage"
	suite "k8s.io/apiserver/pkg/storage/testing"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	gatetesting "k8s.io/component-base/featuregate/testing"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/etcd3"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// Layer says what is tested.
type Layer int

// The layers.
const (
	Raw Layer = 1 << iota
	Cached
	Both = Raw | Cached
)

// Test is one of upstream's, and the layers that it applies to.
type Test struct {
	Name   string
	Layers Layer
	Run    Run
}

// Release is what differs between releases of k8s.io/apiserver.
type Release struct {
	// Raw and Cached give a layer that release's interface.
	Raw    func(*etcd3.Store) apistorage.Interface
	Cached func(*cacher.Cacher, *etcd3.Store) apistorage.Interface
	// Tests has those that other releases lack, or call in another way.
	Tests []Test
}

// Run runs the layer's tests whose names match a pattern, each on an etcd of
// its own, and returns their number. The tweaks change the config of each cache.
func (r Release) Run(t *testing.T, layer Layer, pattern string, etcd func(t testing.TB, progressEvery time.Duration) string, tweaks ...func(*cacher.Config)) (count int) {
	wanted := regexp.MustCompile(pattern)
	for _, test := range slices.Concat(tests, r.Tests) {
		if test.Layers&layer == 0 || !wanted.MatchString(test.Name) {
			continue
		}
		count++
		t.Run(test.Name, func(t *testing.T) {
			var progressEvery time.Duration
			if !slices.Contains(runAlone, test.Name) {
				t.Parallel()
			}
			switch test.Name {
			case "ProgressNotify", "WatchDispatchBookmarkEvents":
				progressEvery = time.Second
			case "GetListWithoutErrorAggregation":
				gatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.AllowUnsafeMalformedObjectDeletion, false)
			}
			test.Run(context.Background(), t, r.newSubject(t, etcd(t, progressEvery), layer == Cached, tweaks))
		})
	}
	return count
}

var runAlone = []string{
	// These set a feature gate of the process.
	"GetListWithoutErrorAggregation", "WatchSemantics", "WatchSemanticInitialEventsExtended", "WatchListMatchSingle",
	// These race against a deadline of their own, such as an object's TTL.
	"Get", "OptionalWatchBookmarksWithCorrectResourceVersion",
}

// Run runs a test.
type Run func(context.Context, *testing.T, *Subject)

// Plain is for a test that needs only the store.
func Plain(test func(context.Context, *testing.T, apistorage.Interface)) Run {
	return func(ctx context.Context, t *testing.T, s *Subject) { test(ctx, t, s) }
}

// tests holds the tests that every release has. docs/testing.md says
// why some apply to one layer only.
var tests = []Test{
	{"CreateWithTTL", Both, Plain(suite.RunTestCreateWithTTL)},
	{"CreateWithKeyExist", Both, Plain(suite.RunTestCreateWithKeyExist)},
	{"UnconditionalDelete", Both, Plain(suite.RunTestUnconditionalDelete)},
	{"ConditionalDelete", Both, Plain(suite.RunTestConditionalDelete)},
	{"DeleteWithSuggestion", Both, Plain(suite.RunTestDeleteWithSuggestion)},
	{"DeleteWithSuggestionAndConflict", Both, Plain(suite.RunTestDeleteWithSuggestionAndConflict)},
	{"DeleteWithConflict", Both, Plain(suite.RunTestDeleteWithConflict)},
	{"DeleteWithSuggestionOfDeletedObject", Both, Plain(suite.RunTestDeleteWithSuggestionOfDeletedObject)},
	{"ValidateDeletionWithSuggestion", Both, Plain(suite.RunTestValidateDeletionWithSuggestion)},
	{"ValidateDeletionWithOnlySuggestionValid", Both, Plain(suite.RunTestValidateDeletionWithOnlySuggestionValid)},
	{"PreconditionalDeleteWithSuggestion", Both, Plain(suite.RunTestPreconditionalDeleteWithSuggestion)},
	{"PreconditionalDeleteWithOnlySuggestionPass", Both, Plain(suite.RunTestPreconditionalDeleteWithOnlySuggestionPass)},
	{"GuaranteedUpdateWithTTL", Both, Plain(suite.RunTestGuaranteedUpdateWithTTL)},
	{"GuaranteedUpdateWithConflict", Both, Plain(suite.RunTestGuaranteedUpdateWithConflict)},
	{"GuaranteedUpdateWithSuggestionAndConflict", Both, Plain(suite.RunTestGuaranteedUpdateWithSuggestionAndConflict)},
	{"KeySchema", Both, Plain(suite.RunTestKeySchema)},
	{"GetListRecursivePrefix", Both, Plain(suite.RunTestGetListRecursivePrefix)},
	{"ListPaging", Both, Plain(suite.RunTestListPaging)},
	{"NamespaceScopedList", Both, Plain(suite.RunTestNamespaceScopedList)},
	{"Watch", Both, Plain(suite.RunTestWatch)},
	{"DeleteTriggerWatch", Both, Plain(suite.RunTestDeleteTriggerWatch)},
	{"WatchFromNonZero", Both, Plain(suite.RunTestWatchFromNonZero)},
	{"DelayedWatchDelivery", Both, Plain(suite.RunTestDelayedWatchDelivery)},
	{"WatchContextCancel", Both, Plain(suite.RunTestWatchContextCancel)},
	{"WatcherTimeout", Both, Plain(suite.RunTestWatcherTimeout)},
	{"WatchInitializationSignal", Both, Plain(suite.RunTestWatchInitializationSignal)},
	{"ClusterScopedWatch", Both, Plain(suite.RunTestClusterScopedWatch)},
	{"NamespaceScopedWatch", Both, Plain(suite.RunTestNamespaceScopedWatch)},
	{"SendInitialEventsBackwardCompatibility", Both, Plain(suite.RunSendInitialEventsBackwardCompatibility)},
	{"WatchSemantics", Both, Awaited(suite.RunWatchSemantics)},
	{"WatchSemanticInitialEventsExtended", Both, Plain(suite.RunWatchSemanticInitialEventsExtended)},
	{"WatchListMatchSingle", Both, Plain(suite.RunWatchListMatchSingle)},
	{"OptionalWatchBookmarksWithCorrectResourceVersion", Cached, Plain(suite.RunTestOptionalWatchBookmarksWithCorrectResourceVersion)},
	{"Create", Both, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestCreate(ctx, t, s, s.checkStored)
	}},
	{"GuaranteedUpdate", Both, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestGuaranteedUpdate(ctx, t, s, s.checkStored)
	}},
	{"GuaranteedUpdateChecksStoredData", Both, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestGuaranteedUpdateChecksStoredData(ctx, t, s)
	}},
	{"DeleteWithConflictAndMissingExpectedTransformOrDecodeError", Both, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestDeleteWithConflictAndMissingExpectedTransformOrDecodeError(ctx, t, s, s.codec.failing.Store)
	}},
	{"DeleteExpectedTransformOrDecodeError", Both, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestDeleteExpectedTransformOrDecodeError(ctx, t, s, s.failTransformer)
		s.failTransformer(false)
		suite.RunTestDeleteExpectedTransformOrDecodeError(ctx, t, s, s.codec.failing.Store)
	}},
	{"DeleteWithSuggestionAndMissingExpectedTransformOrDecodeError", Both, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestDeleteWithSuggestionAndMissingExpectedTransformOrDecodeError(ctx, t, s)
	}},
	{"List", Both, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestList(ctx, t, s, s.Compact, s.Cached, s.Calls)
	}},
	{"ConsistentList", Both, func(ctx context.Context, t *testing.T, s *Subject) {
		// The suite demands that the cache does not learn of this write. A repeated progress request may still be on its way.
		touch := func(ctx context.Context, t *testing.T) int64 {
			time.Sleep(200 * time.Millisecond)
			return s.Touch(ctx, t)
		}
		suite.RunTestConsistentList(ctx, t, s, touch, s.Cached, true, s.Cached)
	}},
	{"GetListNonRecursive", Both, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestGetListNonRecursive(ctx, t, s.Touch, s)
	}},
	{"ListContinuation", Both, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestListContinuation(ctx, t, s, s.checkCalls())
	}},
	{"ListPaginationRareObject", Both, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestListPaginationRareObject(ctx, t, s, s.checkCalls())
	}},
	{"ListContinuationWithFilter", Both, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestListContinuationWithFilter(ctx, t, s, s.checkCalls())
	}},
	{"CompactRevision", Both, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestCompactRevision(ctx, t, s, s.Touch, s.Compact)
	}},
	{"Stats", Both, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestStats(ctx, t, s, fixture.Codec, s.original, true)
	}},
	{"WatchFromZero", Both, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestWatchFromZero(ctx, t, s, s.Compact)
	}},
	{"WatchDispatchBookmarkEvents", Both, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestWatchDispatchBookmarkEvents(ctx, t, s, s.Cached)
	}},
	{"TransformationFailure", Raw, func(ctx context.Context, t *testing.T, s *Subject) {
		s.ExcuseTransformer()
		suite.RunTestTransformationFailure(ctx, t, s)
	}},
	{"ListInconsistentContinuation", Raw, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestListInconsistentContinuation(ctx, t, s, s.Compact)
	}},
	{"ListResourceVersionMatch", Raw, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestListResourceVersionMatch(ctx, t, s)
	}},
	{"GetListWithErrorAggregation", Raw, func(ctx context.Context, t *testing.T, s *Subject) {
		s.ExcuseTransformer()
		suite.RunTestGetListWithErrorAggregation(ctx, t, s, errCorrupt)
	}},
	{"GetListWithoutErrorAggregation", Raw, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestGetListWithoutErrorAggregation(ctx, t, s, errCorrupt)
	}},
	{"WatchError", Raw, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestWatchError(ctx, t, s)
	}},
	{"WatchWithUnsafeDelete", Raw, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunTestWatchWithUnsafeDelete(ctx, t, s, errCorrupt)
	}},
	{"ProgressNotify", Raw, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunOptionalTestProgressNotify(ctx, t, s, s.Touch)
	}},
	{"WatchErrorIsBlockingFurtherEvents", Raw, func(ctx context.Context, t *testing.T, s *Subject) {
		suite.RunWatchErrorIsBlockingFurtherEvents(ctx, t, s)
	}},
}
