package freshet

import (
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/server"

	"github.com/freshet-io/freshet/internal/wrap"
)

// Options lets a server's flags choose among three modes: Freshet, upstream's storage, or
// upstream's storage with Freshet as a shadow. Use Options in place of Wrap.
type Options struct {
	// Mode is "on", "shadow" or "off". The default is "on".
	Mode string
	// ResourceModes lists the exceptions to Mode, such as "deployments.apps=shadow".
	ResourceModes []string

	// Each of these fields sets the Option of the same name: HistoryBytes sets WithHistoryBytes.
	// A MemoryBytes of zero sets no bound.
	HistoryBytes     resource.QuantityValue
	MemoryBytes      resource.QuantityValue
	CatchUpRevisions int64
	DecodedObjects   []string
	PrivateObjects   []string

	// ResponseFilter gathers and compresses the lists and watches that Freshet answers. The default is true.
	ResponseFilter bool
}

// NewOptions returns the defaults. A field that you change before AddFlags becomes its flag's default.
func NewOptions() *Options { return (*Options)(wrap.NewFlags()) }

// AddFlags adds a flag for each field. The flags' names start with "freshet-".
func (o *Options) AddFlags(flags *pflag.FlagSet) { (*wrap.Flags)(o).AddTo(flags) }

// Validate returns the errors that can be found without a running server.
func (o *Options) Validate() []error { return (*wrap.Flags)(o).Validate() }

// ApplyTo wraps the config's RESTOptionsGetter and the other getters that you pass, such as
// a CRD server's ExtraConfig.CRDRESTOptionsGetter. Call it once, after the etcd options are applied.
//
// It also calls IdentifyClients, adds the response filter to the config's BuildHandlerChainFunc, and adds the
// post-start hook "freshet-flags". The hook stops the server if a flag names a resource that the server does not store.
func (o *Options) ApplyTo(config *server.Config, others ...*generic.RESTOptionsGetter) error {
	return (*wrap.Flags)(o).ApplyTo(config, others, newGetter)
}

// IdentifyClients lets the log and "freshet inspect" show the user agent and the
// address of a slow watcher. It adds a filter to the config's BuildHandlerChainFunc.
func IdentifyClients(config *server.Config) { wrap.IdentifyClients(config) }
