package etcd3

import (
	"cmp"
	"errors"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	// pageBytes is the target size of a page. Smaller pages would cost etcd more, because it counts all remaining keys
	// for each page.
	pageBytes = 32 << 20
	// minPageBytes is the lowest target after pages have been refused as too large.
	minPageBytes = 1 << 20
	// maxPage is the most keys that a growing page asks for. Upstream's fill asks for as many.
	maxPage = 10_000
	// probePage is the number of keys in a page while the size of the values is unknown. A value can have 1.5 MiB.
	probePage = 32
	// wholeGrowth is the factor by which pages grow if the caller reads the whole range. Otherwise pages double, so
	// that at most half is read in vain.
	wholeGrowth = 16
)

// pageSize decides how many keys each call of a scan asks for. etcd's limit counts keys, not bytes, so the limit is
// derived from the values seen so far.
type pageSize struct {
	// keys is for the next call. Zero asks for all.
	keys int64
	// bytes replaces pageBytes after a page has been refused. It is zero until then.
	bytes int64
	// meanValue is the mean size of the values, or zero. etcd reads the values even when it sends only keys.
	meanValue int64
}

// pageFor returns the first page for values of a mean size, which may be zero if it is unknown.
func pageFor(meanValue int64) pageSize {
	if meanValue == 0 {
		return pageSize{keys: probePage}
	}
	return pageSize{keys: min(max(pageBytes/meanValue, 1), maxPage), meanValue: meanValue}
}

// follow sizes the next page, given the values of the last page.
func (p *pageSize) follow(kvs []*mvccpb.KeyValue, whole bool) {
	grown := 2 * p.keys
	if whole {
		grown = wholeGrowth * p.keys
	}
	perKey := max(valueBytes(kvs)/int64(len(kvs)), p.meanValue)
	fitting := max(cmp.Or(p.bytes, pageBytes)/perKey, 1)
	p.keys = min(fitting, max(p.keys, min(grown, maxPage)))
}

// shrink reduces a page that was too large. It reports false if the page cannot be smaller.
func (p *pageSize) shrink() bool {
	if p.keys == 1 {
		return false
	}
	p.bytes = max(cmp.Or(p.bytes, pageBytes)/4, minPageBytes)
	if p.keys == 0 || p.keys > maxPage {
		p.keys = probePage
	} else {
		p.keys = max(p.keys/4, 1)
	}
	return true
}

// tooLarge reports whether gRPC, or a proxy, has refused a response for its size. etcd's own errors of that code mean other things.
func tooLarge(err error) bool {
	_, fromEtcd := errors.AsType[rpctypes.EtcdError](rpctypes.Error(err))
	return !fromEtcd && status.Code(err) == codes.ResourceExhausted
}
