package wrap

// This file puts flags into effect on a server.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/delivery"
	"github.com/freshet-io/freshet/internal/monitor"
)

// crdTimeout bounds the lookup of the CRDs that flags name. The server is not ready meanwhile.
const crdTimeout = 5 * time.Second

var crds = schema.GroupResource{Group: "apiextensions.k8s.io", Resource: "customresourcedefinitions"}

// ApplyTo implements Options.ApplyTo for each entry point, which passes its own newGetter.
func (f *Flags) ApplyTo(config *server.Config, others []*generic.RESTOptionsGetter, newGetter func(generic.RESTOptionsGetter, []Option) Getter) error {
	chosen := &modes{settings: f.parse(), stored: map[schema.GroupResource]bool{}}
	if len(chosen.faults) > 0 {
		return errors.Join(chosen.faults...)
	}
	getters := append([]*generic.RESTOptionsGetter{&config.RESTOptionsGetter}, others...)
	for _, getter := range getters {
		if getter == nil || *getter == nil {
			return errors.New("freshet's ApplyTo was given no getter: call it after the etcd options are applied")
		}
		if _, wrapped := (*getter).(Getter); wrapped {
			return errWrappedTwice
		}
	}
	if err := config.AddPostStartHook("freshet-flags", chosen.checkNames); err != nil {
		return err
	}
	for _, getter := range getters {
		wrapped := newGetter(*getter, chosen.options)
		wrapped.modes = chosen
		*getter = wrapped
	}
	IdentifyClients(config)
	if f.ResponseFilter && chosen.anyOn() {
		FilterResponses(config)
	}
	monitor.Announce(chosen.String())
	return nil
}

// IdentifyClients adds a filter that records each request's user agent and address.
func IdentifyClients(config *server.Config) {
	buildChain := config.BuildHandlerChainFunc
	config.BuildHandlerChainFunc = func(api http.Handler, c *server.Config) http.Handler {
		return buildChain(request.WithClients(api), c)
	}
}

// FilterResponses adds the filter of package delivery.
func FilterResponses(config *server.Config) {
	buildChain := config.BuildHandlerChainFunc
	config.BuildHandlerChainFunc = func(api http.Handler, c *server.Config) http.Handler {
		return buildChain(delivery.Filter(api), c)
	}
}

// modes gives each resource its mode, and learns on the way which resources the server has.
type modes struct {
	*settings
	mu     sync.Mutex
	stored map[schema.GroupResource]bool
}

// of returns a resource's mode, and records that the server stores the resource. If m is nil, the mode is On.
func (m *modes) of(resource schema.GroupResource) string {
	if m == nil {
		return On
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stored[resource] = true
	return cmp.Or(m.resourceModes[resource], m.mode)
}

// checkNames stops a server whose flags name a resource that it does not store. Otherwise a typo could
// leave Freshet on where it was meant to be off. A name that a later CRD could have is only logged.
func (m *modes) checkNames(hook server.PostStartHookContext) error {
	m.mu.Lock()
	stored := maps.Clone(m.stored)
	m.mu.Unlock()
	ctx, cancel := context.WithTimeout(hook, crdTimeout)
	defer cancel()
	var faults []error
	for _, name := range sorted(maps.Keys(m.named)) {
		switch {
		case stored[name]:
		case stored[crds] && hasCRD(ctx, hook.LoopbackClientConfig, name):
		case !mayBeCustom(name, stored):
			faults = append(faults, fmt.Errorf("--%s: this server stores no resource %q%s", m.named[name], name, suggest(name, stored)))
		default:
			klog.ErrorS(nil, "A flag names a resource that this server does not have. It will apply once a CRD of that name is created",
				"flag", "--"+m.named[name], "resource", name)
		}
	}
	return errors.Join(faults...)
}

// mayBeCustom reports whether a CRD could have this name. A name in a built-in group cannot be a CRD's,
// and neither can a built-in resource's name with the group cut short.
func mayBeCustom(name schema.GroupResource, stored map[schema.GroupResource]bool) bool {
	for other := range stored {
		builtIn := scheme.Scheme.IsGroupRegistered(other.Group)
		if builtIn && (other.Group == name.Group || strings.HasPrefix(other.String(), name.String())) {
			return false
		}
	}
	return stored[crds] && strings.Contains(name.Group, ".")
}

func hasCRD(ctx context.Context, loopback *rest.Config, name schema.GroupResource) bool {
	client, err := discovery.NewDiscoveryClientForConfig(loopback)
	return err == nil && client.RESTClient().Get().AbsPath("/apis", crds.Group, "v1", crds.Resource, name.String()).Do(ctx).Error() == nil
}

// suggest names the stored resources that may have been meant.
func suggest(name schema.GroupResource, stored map[schema.GroupResource]bool) string {
	const samePrefix = 3
	var similar []string
	for _, other := range sorted(maps.Keys(stored)) {
		if strings.HasPrefix(other.Resource, name.Resource[:min(samePrefix, len(name.Resource))]) {
			similar = append(similar, other.String())
		}
	}
	if len(similar) == 0 {
		return ""
	}
	return "; it has " + strings.Join(similar, ", ")
}
