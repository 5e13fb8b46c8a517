package freshet

import (
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/server"

	"github.com/freshet-io/freshet/internal/wrap"
)

// Options lets a server's flags choose between Freshet, upstream's storage, and
// upstream's with Freshet as a shadow. Use it in place of Wrap.
type Options struct {
	// Mode is "on", "shadow" or "off". The default is "on".
	Mode string
	// ResourceModes has the exceptions, such as "deployments.apps=shadow".
	ResourceModes []string

	// Each of these sets the Option of the same name. A MemoryBytes of zero means no bound.
	HistoryBytes     resource.QuantityValue
	MemoryBytes      resource.QuantityValue
	CatchUpRevisions int64
	DecodedObjects   []string
	PrivateObjects   []string

	// ResponseFilter adds an HTTP filter that gathers and compresses the lists and watches that Freshet's
	// caches and views answer. The default is true. Decompressed, the bytes are upstream's.
	//
	// The filter compresses what upstream does, under the same feature gates: a list over 128 KiB, and a watch-list for
	// as long as it lasts. It writes 64 KiB at a time, where upstream writes 4 KiB. A compressed watch is one gzip member.
	//
	// Initial events wait up to 5 ms for the next ones, but the end bookmark and live events leave at once. A live event
	// is compressed once for all watchers that had the same four events before it. Such compressed events are kept for
	// a second, and up to 8 MiB of them. An idle watcher holds no buffer. A stalled watcher holds 64 KiB, and either
	// the compressed events that it is sending or a compressor.
	//
	// Every other response passes untouched: those of proxied APIs, of WebSockets, and of resources that are off,
	// shadowed or uncached. With the gate APIServingWithRoutine, so does every watch.
	ResponseFilter bool
}

// NewOptions returns the defaults. A field that is changed before AddFlags becomes its flag's default.
func NewOptions() *Options { return (*Options)(wrap.NewFlags()) }

// AddFlags adds a flag for each field. Their names start with "freshet-".
func (o *Options) AddFlags(flags *pflag.FlagSet) { (*wrap.Flags)(o).AddTo(flags) }

// Validate returns the errors that can be found without a running server.
func (o *Options) Validate() []error { return (*wrap.Flags)(o).Validate() }

// ApplyTo wraps the config's RESTOptionsGetter, and any others that the server has, such as
// a CRD server's ExtraConfig.CRDRESTOptionsGetter. Call it once, after the etcd options are applied.
//
// It also calls IdentifyClients, adds the response filter to the config's BuildHandlerChainFunc, and adds
// the post-start hook "freshet-flags", which stops the server if a flag names a resource that it does not store.
// If that could be a custom resource, the hook only logs that there is no such CRD yet.
func (o *Options) ApplyTo(config *server.Config, others ...*generic.RESTOptionsGetter) error {
	return (*wrap.Flags)(o).ApplyTo(config, others, newGetter)
}

// IdentifyClients lets the log and "freshet inspect" show the user agent and the
// address of a slow watcher. It adds a filter to the config's BuildHandlerChainFunc.
func IdentifyClients(config *server.Config) { wrap.IdentifyClients(config) }
