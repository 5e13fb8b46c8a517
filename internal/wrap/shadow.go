package wrap

import (
	"slices"

	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/etcd3"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/kube"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/shadow"
)

// Shadow puts a shadow beside upstream's storage, and returns a function that destroys both.
// If the shadow cannot be opened, upstream's storage goes on alone.
func (o *Options) Shadow(upstream apistorage.Interface, destroy func(), r Resource) (apistorage.Interface, func()) {
	// A shadow must never write to etcd. Compaction is the only write that a store makes by itself.
	config := *r.Config
	config.CompactionInterval = 0
	store, err := etcd3.Open(&config, etcd3.Resource{Prefix: r.Prefix, New: r.New, Egress: o.Egress})
	if err != nil {
		klog.ErrorS(err, "A resource gets no shadow", "resource", config.GroupResource)
		return upstream, destroy
	}
	beside := shadow.New(upstream, cache.Config{
		Source:         store,
		Features:       store.Features(),
		ResourcePrefix: r.Prefix,
		GetAttrs:       r.Attrs,
		Metrics:        monitor.OpenShadow(config.GroupResource),
		Gates:          kube.ReadGates(),
		HistoryWindow:  config.EventsHistoryWindow,
		HistoryBytes:   o.historyBytes,
		HistoryEvents:  r.HistoryEvents,
		Indexes:        r.declared(),
		DecodedObjects: slices.Contains(o.decoded, config.GroupResource),
		Memory:         o.shadowMemory,
	}, shadow.Resource{New: r.New, NewList: r.NewList, Key: r.Key, Transport: config.Transport})
	return beside, func() {
		destroy()
		beside.Close()
		store.Close()
	}
}
