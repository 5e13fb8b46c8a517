package conformance

import (
	"context"
	"regexp"
	"testing"
	"time"

	"k8s.io/apiserver/pkg/features"
	apistorage "k8s.io/apiserver/pkg/storage"
	suite "k8s.io/apiserver/pkg/storage/testing"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	gatetesting "k8s.io/component-base/featuregate/testing"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// Layer says what is tested.
type Layer int

// The layers.
const (
	Raw Layer = 1 << iota
	Cached
	both = Raw | Cached
)

// Run runs the layer's tests whose names match a pattern, each on an etcd of
// its own, and returns their number. The tweaks change the config of each cache.
func Run(t *testing.T, layer Layer, pattern string, etcd func(t testing.TB, progressEvery time.Duration) string, tweaks ...func(*cacher.Config)) (count int) {
	wanted := regexp.MustCompile(pattern)
	for _, test := range tests {
		if test.layers&layer == 0 || !wanted.MatchString(test.name) {
			continue
		}
		count++
		t.Run(test.name, func(t *testing.T) {
			var progressEvery time.Duration
			switch test.name {
			case "ProgressNotify", "WatchDispatchBookmarkEvents":
				progressEvery = time.Second
			case "GetListWithoutErrorAggregation":
				gatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.AllowUnsafeMalformedObjectDeletion, false)
			}
			test.run(context.Background(), t, newSubject(t, etcd(t, progressEvery), layer == Cached, tweaks))
		})
	}
	return count
}

type run func(context.Context, *testing.T, *subject)

func plain(test func(context.Context, *testing.T, apistorage.Interface)) run {
	return func(ctx context.Context, t *testing.T, s *subject) { test(ctx, t, s) }
}

// tests holds every test that upstream exports. docs/testing.md says
// why some apply to one layer only.
var tests = []struct {
	name   string
	layers Layer
	run    run
}{
	{"CreateWithTTL", both, plain(suite.RunTestCreateWithTTL)},
	{"CreateWithKeyExist", both, plain(suite.RunTestCreateWithKeyExist)},
	{"Get", both, plain(suite.RunTestGet)},
	{"UnconditionalDelete", both, plain(suite.RunTestUnconditionalDelete)},
	{"ConditionalDelete", both, plain(suite.RunTestConditionalDelete)},
	{"DeleteWithSuggestion", both, plain(suite.RunTestDeleteWithSuggestion)},
	{"DeleteWithSuggestionAndConflict", both, plain(suite.RunTestDeleteWithSuggestionAndConflict)},
	{"DeleteWithConflict", both, plain(suite.RunTestDeleteWithConflict)},
	{"DeleteWithSuggestionOfDeletedObject", both, plain(suite.RunTestDeleteWithSuggestionOfDeletedObject)},
	{"ValidateDeletionWithSuggestion", both, plain(suite.RunTestValidateDeletionWithSuggestion)},
	{"ValidateDeletionWithOnlySuggestionValid", both, plain(suite.RunTestValidateDeletionWithOnlySuggestionValid)},
	{"PreconditionalDeleteWithSuggestion", both, plain(suite.RunTestPreconditionalDeleteWithSuggestion)},
	{"PreconditionalDeleteWithOnlySuggestionPass", both, plain(suite.RunTestPreconditionalDeleteWithOnlySuggestionPass)},
	{"GuaranteedUpdateWithTTL", both, plain(suite.RunTestGuaranteedUpdateWithTTL)},
	{"GuaranteedUpdateWithConflict", both, plain(suite.RunTestGuaranteedUpdateWithConflict)},
	{"GuaranteedUpdateWithSuggestionAndConflict", both, plain(suite.RunTestGuaranteedUpdateWithSuggestionAndConflict)},
	{"KeySchema", both, plain(suite.RunTestKeySchema)},
	{"GetListRecursivePrefix", both, plain(suite.RunTestGetListRecursivePrefix)},
	{"ListPaging", both, plain(suite.RunTestListPaging)},
	{"NamespaceScopedList", both, plain(suite.RunTestNamespaceScopedList)},
	{"Watch", both, plain(suite.RunTestWatch)},
	{"DeleteTriggerWatch", both, plain(suite.RunTestDeleteTriggerWatch)},
	{"WatchFromNonZero", both, plain(suite.RunTestWatchFromNonZero)},
	{"DelayedWatchDelivery", both, plain(suite.RunTestDelayedWatchDelivery)},
	{"WatchContextCancel", both, plain(suite.RunTestWatchContextCancel)},
	{"WatcherTimeout", both, plain(suite.RunTestWatcherTimeout)},
	{"WatchDeleteEventObjectHaveLatestRV", both, plain(suite.RunTestWatchDeleteEventObjectHaveLatestRV)},
	{"WatchInitializationSignal", both, plain(suite.RunTestWatchInitializationSignal)},
	{"ClusterScopedWatch", both, plain(suite.RunTestClusterScopedWatch)},
	{"NamespaceScopedWatch", both, plain(suite.RunTestNamespaceScopedWatch)},
	{"SendInitialEventsBackwardCompatibility", both, plain(suite.RunSendInitialEventsBackwardCompatibility)},
	{"WatchSemantics", both, plain(suite.RunWatchSemantics)},
	{"WatchSemanticInitialEventsExtended", both, plain(suite.RunWatchSemanticInitialEventsExtended)},
	{"WatchListMatchSingle", both, plain(suite.RunWatchListMatchSingle)},
	{"OptionalWatchBookmarksWithCorrectResourceVersion", Cached, plain(suite.RunTestOptionalWatchBookmarksWithCorrectResourceVersion)},
	{"Create", both, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestCreate(ctx, t, s, s.checkStored)
	}},
	{"GuaranteedUpdate", both, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestGuaranteedUpdate(ctx, t, s, s.checkStored)
	}},
	{"GuaranteedUpdateChecksStoredData", both, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestGuaranteedUpdateChecksStoredData(ctx, t, s)
	}},
	{"DeleteWithConflictAndMissingExpectedTransformOrDecodeError", both, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestDeleteWithConflictAndMissingExpectedTransformOrDecodeError(ctx, t, s, s.codec.failing.Store)
	}},
	{"DeleteExpectedTransformOrDecodeError", both, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestDeleteExpectedTransformOrDecodeError(ctx, t, s, s.failTransformer)
		s.failTransformer(false)
		suite.RunTestDeleteExpectedTransformOrDecodeError(ctx, t, s, s.codec.failing.Store)
	}},
	{"DeleteWithSuggestionAndMissingExpectedTransformOrDecodeError", both, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestDeleteWithSuggestionAndMissingExpectedTransformOrDecodeError(ctx, t, s)
	}},
	{"List", both, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestList(ctx, t, s, s.compact, s.cached, s.lists)
	}},
	{"ConsistentList", both, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestConsistentList(ctx, t, s, s.touch, s.cached, true, s.cached)
	}},
	{"GetListNonRecursive", both, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestGetListNonRecursive(ctx, t, s.touch, s)
	}},
	{"ListContinuation", both, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestListContinuation(ctx, t, s, s.checkCalls())
	}},
	{"ListPaginationRareObject", both, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestListPaginationRareObject(ctx, t, s, s.checkCalls())
	}},
	{"ListContinuationWithFilter", both, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestListContinuationWithFilter(ctx, t, s, s.checkCalls())
	}},
	{"CompactRevision", both, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestCompactRevision(ctx, t, s, s.touch, s.compact)
	}},
	{"Stats", both, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestStats(ctx, t, s, fixture.Codec, s.original, true)
	}},
	{"WatchFromZero", both, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestWatchFromZero(ctx, t, s, s.compact)
	}},
	{"WatchDispatchBookmarkEvents", both, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestWatchDispatchBookmarkEvents(ctx, t, s, s.cached)
	}},
	{"TransformationFailure", Raw, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestTransformationFailure(ctx, t, s)
	}},
	{"ListInconsistentContinuation", Raw, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestListInconsistentContinuation(ctx, t, s, s.compact)
	}},
	{"ListResourceVersionMatch", Raw, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestListResourceVersionMatch(ctx, t, s)
	}},
	{"GetListWithErrorAggregation", Raw, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestGetListWithErrorAggregation(ctx, t, s, errCorrupt)
	}},
	{"GetListWithoutErrorAggregation", Raw, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestGetListWithoutErrorAggregation(ctx, t, s, errCorrupt)
	}},
	{"WatchError", Raw, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestWatchError(ctx, t, s)
	}},
	{"WatchWithUnsafeDelete", Raw, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunTestWatchWithUnsafeDelete(ctx, t, s, errCorrupt)
	}},
	{"ProgressNotify", Raw, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunOptionalTestProgressNotify(ctx, t, s, s.touch)
	}},
	{"WatchErrorIsBlockingFurtherEvents", Raw, func(ctx context.Context, t *testing.T, s *subject) {
		suite.RunWatchErrorIsBlockingFurtherEvents(ctx, t, s)
	}},
}
