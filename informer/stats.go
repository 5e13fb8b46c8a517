package informer

import (
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/packed"
)

// Stats describes what an informer holds.
type Stats struct {
	// Objects is the number of objects in the store. Packed is how many of them are held packed.
	Objects, Packed int
	// PackedBytes is the memory of the packed objects, without their keys, labels and indexes.
	PackedBytes int64
	// DecodedCopies is the number of packed objects that are also kept decoded, because they are read often.
	DecodedCopies int
	// Unpackings is how many times the informer has unpacked an object.
	Unpackings int64
}

// StatsOf returns an informer's statistics. It visits every object, but unpacks none. For an ordinary informer, only Objects
// is set.
func StatsOf(informer cache.SharedInformer) Stats { return Stats(packed.StatsOf(informer)) }
