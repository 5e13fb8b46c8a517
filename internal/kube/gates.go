// Package kube has what differs between Kubernetes releases, and what depends on upstream's insides.
// docs/architecture.md lists each such dependency, with the test that notices when upstream moves.
package kube

import (
	"k8s.io/apiserver/pkg/features"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
)

// Gates holds the gates that change what Freshet does.
type Gates struct {
	CorruptDeletion  bool
	ConcurrentDecode bool
	RangeStream      bool
	Sizes            bool
	Snapshots        bool
	PeriodicCheck    bool
	SkipFallback     bool
}

// ReadGates returns the gates as they are set now. A store reads them once.
func ReadGates() Gates {
	on := utilfeature.DefaultFeatureGate.Enabled
	return Gates{
		CorruptDeletion:  on(features.AllowUnsafeMalformedObjectDeletion),
		ConcurrentDecode: on(features.ConcurrentWatchObjectDecode),
		RangeStream:      on(features.EtcdRangeStream),
		Sizes:            on(features.SizeBasedListCostEstimate),
		Snapshots:        on(features.ListFromCacheSnapshot),
		PeriodicCheck:    on(features.DetectCacheInconsistency),
		SkipFallback:     on(features.ConsistentListFromCacheSkipTimeoutFallback),
	}
}
