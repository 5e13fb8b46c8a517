package informer

import (
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/packed"
)

// Stats tells what an informer holds.
type Stats struct {
	// Objects counts all, and Packed those that are held packed.
	Objects, Packed int
	// PackedBytes is the memory of the packed objects, without their keys, labels and indexes.
	PackedBytes int64
	// DecodedCopies counts the packed objects that the informer also keeps decoded, as they are read often.
	DecodedCopies int
	// Unpackings counts those since the informer was made.
	Unpackings int64
}

// StatsOf looks at each object, and unpacks none. For an ordinary informer, only Objects is set.
func StatsOf(informer cache.SharedInformer) Stats { return Stats(packed.StatsOf(informer)) }
