package shadow

// This file estimates the heap that the resource takes on upstream, and would take on Freshet.

import (
	"errors"
	"math/bits"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/object"
)

const (
	// These are each layer's heap for a resource with one object, as the benchmark's Saving job measures it on 100 such resources.
	upstreamPerResource = 95 << 10
	freshetPerResource  = 55 << 10
	// Upstream opens a connection to each endpoint for each resource, while Freshet's resources share theirs.
	// upstreamPerResource includes one connection without TLS. BenchmarkVerdict measures these two figures.
	upstreamPerConnection = 11 << 10
	upstreamPerTLS        = 40 << 10
	// upstreamPerObject covers an object's key, its fields as a map, and its place in the tree. It is fitted to the Saving job's data.
	upstreamPerObject = 400

	// maxListed bounds the lists that are remembered.
	maxListed = 1024
)

// listID is the same for lists that probably have the same items.
type listID struct {
	key, firstNamespace, firstName string
	magnitude                      int
}

// noteList remembers a list for as long as Freshet would keep the items of a repeated list decoded.
func (s *Shadow) noteList(key string, list runtime.Object, length int) {
	_ = meta.EachListItem(list, func(item runtime.Object) error {
		first := versionOf(item)
		id := listID{key, first.namespace, first.name, bits.Len(uint(length))}
		kept := 0
		if _, repeated := s.listed.Get(id); repeated {
			kept = length
		}
		s.listed.Add(id, kept, object.KeptLifetime)
		return errFirstOnly
	})
}

var errFirstOnly = errors.New("only the first item is wanted")

// estimate derives both figures from the bytes that the shadow's cache holds. It looks at every object.
func (s *Shadow) estimate(held report.Bytes) (upstream, freshet int64) {
	snapshot := s.cache.Current()
	if !snapshot.Filled() {
		return 0, 0
	}
	var decoded, packedAway int64
	for value := range snapshot.State.Values {
		whole, own := value.DecodedHeap()
		decoded += int64(whole)
		if value.IsPacked() {
			packedAway += int64(own)
		}
	}
	objects := int64(snapshot.State.Len())
	upstream = upstreamPerResource + connectionBytes(s.resource.Transport) + decoded + objects*upstreamPerObject
	freshet = freshetPerResource + held.Total()
	if objects == 0 {
		return upstream, freshet
	}
	// Upstream's history has the objects that its events replaced.
	upstream += snapshot.Replaced() * (decoded/objects + upstreamPerObject)
	freshet += min(s.listedItems(), objects) * (packedAway / objects)
	return upstream, freshet
}

// connectionBytes is the heap of upstream's connections, less the one that upstreamPerResource includes.
func connectionBytes(transport storagebackend.TransportConfig) (bytes int64) {
	for i, endpoint := range transport.ServerList {
		if i > 0 {
			bytes += upstreamPerConnection
		}
		if strings.HasPrefix(endpoint, "https:") || transport.TrustedCAFile != "" {
			bytes += upstreamPerTLS
		}
	}
	return bytes
}

func (s *Shadow) listedItems() (items int64) {
	for _, id := range s.listed.Keys() {
		if length, found := s.listed.Get(id); found {
			items += int64(length.(int))
		}
	}
	return items
}
