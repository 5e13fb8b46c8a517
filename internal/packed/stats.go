package packed

import (
	"slices"

	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/object"
)

// Stats is informer.Stats, which documents the fields.
type Stats struct {
	Objects, Packed int
	PackedBytes     int64
	DecodedCopies   int
	Unpackings      int64
}

// StatsOf implements informer.StatsOf.
func StatsOf(informer cache.SharedInformer) Stats {
	s, isPacked := informer.GetStore().(*store)
	if !isPacked {
		return Stats{Objects: len(informer.GetStore().ListKeys())}
	}
	all := s.labeledStore.List()
	stats := Stats{Objects: len(all), Unpackings: s.pool.Unpackings()}
	var values []*object.Value
	for _, held := range all {
		v := valueOf(held)
		if v == nil {
			continue
		}
		values = append(values, v)
		if v.IsDecoded() {
			stats.DecodedCopies++
		}
	}
	stats.Packed = len(values)
	stats.PackedBytes, _, _ = s.pool.Usage(slices.Values(values))
	return stats
}
