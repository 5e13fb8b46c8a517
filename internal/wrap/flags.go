package wrap

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/freshet-io/freshet/etcd3"
	"github.com/freshet-io/freshet/internal/cache"
)

// The modes of a resource.
const (
	On     = "on"
	Shadow = "shadow"
	Off    = "off"
)

// The names of the flags.
const (
	modeFlag          = "freshet-mode"
	resourceModesFlag = "freshet-resource-modes"
	historyFlag       = "freshet-history-bytes"
	memoryFlag        = "freshet-memory-bytes"
	catchUpFlag       = "freshet-catch-up-revisions"
	decodedFlag       = "freshet-decoded-objects"
	privateFlag       = "freshet-private-objects"
	filterFlag        = "freshet-response-filter"
)

// minBytes catches a size that lacks its unit, and "128m", which means 0.128 bytes.
const minBytes, maxBytes = 1 << 20, 1 << 60

// Flags has the same fields as each entry point's Options, where they are documented.
type Flags struct {
	Mode             string
	ResourceModes    []string
	HistoryBytes     resource.QuantityValue
	MemoryBytes      resource.QuantityValue
	CatchUpRevisions int64
	DecodedObjects   []string
	PrivateObjects   []string
	ResponseFilter   bool
}

// NewFlags returns the defaults.
func NewFlags() *Flags {
	history := resource.NewQuantity(cache.DefaultHistoryBytes, resource.BinarySI)
	return &Flags{Mode: On, HistoryBytes: resource.QuantityValue{Quantity: *history}, CatchUpRevisions: etcd3.DefaultCatchUpRevisions, ResponseFilter: true}
}

// AddTo adds the flags, with the fields' present values as their defaults.
func (f *Flags) AddTo(set *pflag.FlagSet) {
	set.StringVar(&f.Mode, modeFlag, f.Mode,
		"Which storage answers: on (Freshet), off (upstream), or shadow (upstream, while Freshet follows and compares).")
	set.StringSliceVar(&f.ResourceModes, resourceModesFlag, f.ResourceModes,
		"Exceptions to --"+modeFlag+", as RESOURCE[.GROUP]=MODE, separated by commas. For example: pods=on,deployments.apps=shadow.")
	set.Var(&f.HistoryBytes, historyFlag, "The bound on the memory of each resource's history.")
	set.Var(&f.MemoryBytes, memoryFlag, "The bound on decoded objects, encodings and history, for all resources together. 0 means none.")
	set.Int64Var(&f.CatchUpRevisions, catchUpFlag, f.CatchUpRevisions, "How far back in etcd's history a watch may resume. 0 switches that off.")
	set.StringSliceVar(&f.DecodedObjects, decodedFlag, f.DecodedObjects, "Resources that stay decoded and are not packed, as RESOURCE[.GROUP].")
	set.StringSliceVar(&f.PrivateObjects, privateFlag, f.PrivateObjects, "Resources whose lists and watches each get objects of their own, as RESOURCE[.GROUP].")
	set.BoolVar(&f.ResponseFilter, filterFlag, f.ResponseFilter, "Gather and compress the lists and watches that Freshet answers. If false, upstream's handler sends them.")
}

// Validate returns the errors that can be found without a running server.
func (f *Flags) Validate() []error { return f.parse().faults }

// settings is the parsed form of Flags.
type settings struct {
	mode          string
	resourceModes map[schema.GroupResource]string
	options       []Option
	// named has each resource that a flag names, with that flag.
	named  map[schema.GroupResource]string
	faults []error
}

func (f *Flags) parse() *settings {
	s := &settings{mode: f.Mode, resourceModes: map[schema.GroupResource]string{}, named: map[schema.GroupResource]string{}}
	s.checkMode(modeFlag, f.Mode)
	for _, pair := range f.ResourceModes {
		s.addResourceMode(pair)
	}
	if f.CatchUpRevisions < 0 {
		s.refuse(catchUpFlag, "%d is negative", f.CatchUpRevisions)
	}
	s.options = []Option{
		HistoryBytes(s.bytes(historyFlag, f.HistoryBytes.Quantity)),
		CatchUpRevisions(f.CatchUpRevisions),
		DecodedObjects(s.resources(decodedFlag, f.DecodedObjects)...),
		PrivateObjects(s.resources(privateFlag, f.PrivateObjects)...),
	}
	if !f.MemoryBytes.IsZero() {
		s.options = append(s.options, MemoryBytes(s.bytes(memoryFlag, f.MemoryBytes.Quantity)))
	}
	return s
}

func (s *settings) refuse(flag, format string, args ...any) {
	s.faults = append(s.faults, fmt.Errorf("--%s: %s", flag, fmt.Sprintf(format, args...)))
}

func (s *settings) checkMode(flag, mode string) {
	if mode != On && mode != Shadow && mode != Off {
		s.refuse(flag, "%q is not a mode: use on, shadow or off", mode)
	}
}

func (s *settings) addResourceMode(pair string) {
	name, mode, isPair := strings.Cut(pair, "=")
	if !isPair {
		s.refuse(resourceModesFlag, "%q is not of the form RESOURCE=MODE, such as pods=shadow", pair)
		return
	}
	mode = strings.TrimSpace(mode)
	s.checkMode(resourceModesFlag, mode)
	named := s.resource(resourceModesFlag, name)
	if earlier, twice := s.resourceModes[named]; twice && earlier != mode {
		s.refuse(resourceModesFlag, "%s is both %s and %s", named, earlier, mode)
	}
	s.resourceModes[named] = mode
}

func (s *settings) resource(flag, name string) schema.GroupResource {
	name = strings.TrimSpace(name)
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		s.refuse(flag, "%q is not a resource: use its plural in lower case and its group, such as pods or deployments.apps", name)
	}
	named := schema.ParseGroupResource(name)
	s.named[named] = flag
	return named
}

func (s *settings) resources(flag string, names []string) (all []schema.GroupResource) {
	for _, name := range names {
		all = append(all, s.resource(flag, name))
	}
	return all
}

func (s *settings) bytes(flag string, size resource.Quantity) int64 {
	if size.CmpInt64(minBytes) < 0 || size.CmpInt64(maxBytes) > 0 {
		s.refuse(flag, "%s is not a size from 1Mi to 1Ei", &size)
	}
	return size.Value()
}

// anyOn reports whether Freshet answers for any resource.
func (s *settings) anyOn() bool {
	return s.mode == On || slices.Contains(slices.Collect(maps.Values(s.resourceModes)), On)
}

// String gives the modes, as in "shadow, pods=on".
func (s *settings) String() string {
	modes := []string{s.mode}
	for _, named := range sorted(maps.Keys(s.resourceModes)) {
		modes = append(modes, named.String()+"="+s.resourceModes[named])
	}
	return strings.Join(modes, ", ")
}

func sorted(resources iter.Seq[schema.GroupResource]) []schema.GroupResource {
	return slices.SortedFunc(resources, func(a, b schema.GroupResource) int { return strings.Compare(a.String(), b.String()) })
}
