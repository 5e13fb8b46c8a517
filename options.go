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

	// Each of these sets the Option of its name. A MemoryBytes of zero is no bound.
	HistoryBytes     resource.QuantityValue
	MemoryBytes      resource.QuantityValue
	CatchUpRevisions int64
	DecodedObjects   []string
	PrivateObjects   []string

	// ResponseFilter gathers and compresses the lists and watches that Freshet answers. The default is true.
	ResponseFilter bool
}

// NewOptions returns the defaults. What is changed before AddFlags becomes a flag's default.
func NewOptions() *Options { return (*Options)(wrap.NewFlags()) }

// AddFlags adds a flag for each field. Their names start with "freshet-".
func (o *Options) AddFlags(flags *pflag.FlagSet) { (*wrap.Flags)(o).AddTo(flags) }

// Validate returns each fault that shows without a server.
func (o *Options) Validate() []error { return (*wrap.Flags)(o).Validate() }

// ApplyTo wraps the config's RESTOptionsGetter, and any others that the server has, such as
// a CRD server's ExtraConfig.CRDRESTOptionsGetter. Call it once, after the etcd options are applied.
//
// It also calls IdentifyClients, adds the response filter to the config's BuildHandlerChainFunc, and adds
// the post-start hook "freshet-flags", which stops the server if a flag names a resource that it does not store.
func (o *Options) ApplyTo(config *server.Config, others ...*generic.RESTOptionsGetter) error {
	return (*wrap.Flags)(o).ApplyTo(config, others, newGetter)
}

// IdentifyClients lets the log and "freshet inspect" show the user agent and the
// address of a slow watcher. It adds a filter to the config's BuildHandlerChainFunc.
func IdentifyClients(config *server.Config) { wrap.IdentifyClients(config) }
