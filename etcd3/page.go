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
	// pageBytes is what a page aims at. Smaller ones would cost etcd more: for each, it counts all keys that follow.
	pageBytes = 32 << 20
	// minPageBytes is what refusals can lower that to.
	minPageBytes = 1 << 20
	// maxPage is the most keys that a growing page asks for. Upstream's fill asks for as many.
	maxPage = 10_000
	// probePage is for values of unknown size. Each may have 1.5 MiB.
	probePage = 32
	// wholeGrowth is how fast pages grow if all will be read. Otherwise they double, so that at most half is read in vain.
	wholeGrowth = 16
)

// pageSize decides how many keys each call of a scan asks for. etcd takes a limit only in keys, so that follows the bytes seen.
type pageSize struct {
	// keys is for the next call. Zero asks for all.
	keys int64
	// bytes is zero, or what a refusal has lowered pageBytes to.
	bytes int64
	// meanValue is zero, or the size of the values. They count even where etcd sends only keys, because it reads them.
	meanValue int64
}

// pageFor returns the first page for values of a mean size, which may be zero if it is unknown.
func pageFor(meanValue int64) pageSize {
	if meanValue == 0 {
		return pageSize{keys: probePage}
	}
	return pageSize{keys: min(max(pageBytes/meanValue, 1), maxPage), meanValue: meanValue}
}

// follow sizes the page after one that had these values.
func (p *pageSize) follow(kvs []*mvccpb.KeyValue, whole bool) {
	grown := 2 * p.keys
	if whole {
		grown = wholeGrowth * p.keys
	}
	perKey := max(valueBytes(kvs)/int64(len(kvs)), p.meanValue)
	fitting := max(cmp.Or(p.bytes, pageBytes)/perKey, 1)
	p.keys = min(fitting, max(p.keys, min(grown, maxPage)))
}

// shrink is for a page that was too large. It reports false if none can be smaller.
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
