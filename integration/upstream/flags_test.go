package upstream

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/server"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/flagged"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
)

func decoratorFor(t *testing.T, resource schema.GroupResource, args ...string) generic.StorageDecorator {
	decorator, err := flagged.Decorator(registry.StorageWithCacher(), resource, args...)
	require.NoError(t, err)
	return decorator
}

func reportOf(t *testing.T, resource schema.GroupResource) report.Resource {
	for _, one := range monitor.Report().Resources {
		if one.Name == resource.String() {
			return one
		}
	}
	require.FailNow(t, "the report lacks "+resource.String())
	return report.Resource{}
}

func TestFlagsChooseEachResourcesStorage(t *testing.T) {
	t.Parallel()
	config := fixture.Config(rig.Etcd(t, rig.New).URL)
	for args, want := range map[string][2]string{
		"":                                  {"*cacher.Cacher", "*etcd3.Store"},
		"--freshet-mode=off":                {"*cacher.CacheDelegator", "*etcd3.corruptObjectDeleter"},
		"--freshet-mode=shadow":             {"*shadow.Shadow", "*etcd3.corruptObjectDeleter"},
		"--freshet-resource-modes=":         {"*cacher.Cacher", "*etcd3.Store"},
		"--freshet-resource-modes=a=off":    {"*cacher.Cacher", "*etcd3.Store"},
		"--freshet-resource-modes=pods=off": {"*cacher.CacheDelegator", "*etcd3.corruptObjectDeleter"},
		"--freshet-mode=off --freshet-resource-modes=a=on,pods=shadow": {"*shadow.Shadow", "*etcd3.corruptObjectDeleter"},
	} {
		for i, upstream := range []generic.StorageDecorator{registry.StorageWithCacher(), generic.UndecoratedStorage} {
			decorator, err := flagged.Decorator(upstream, fixture.Pods, strings.Fields(args)...)
			require.NoError(t, err)
			store, destroy := kube137.Decorate(t, decorator, config)
			require.Equal(t, want[i], fmt.Sprintf("%T", store), args)
			destroy()
		}
	}
}

func TestFlagsSetTheOptions(t *testing.T) {
	t.Parallel()
	etcd := rig.Etcd(t, rig.New)
	config := fixture.Config(etcd.URL)
	config.GroupResource = schema.GroupResource{Group: "flags.example.com", Resource: "pods"}
	writer := fixture.Store(t, config)
	first := fixture.Put(t, writer, "ns/a", "v=1")
	fixture.Put(t, writer, "ns/a", "v=2")
	store, _ := kube137.Decorate(t, decoratorFor(t, config.GroupResource, "--freshet-history-bytes=1.5Mi", "--freshet-memory-bytes=1G",
		"--freshet-catch-up-revisions=0", "--freshet-decoded-objects=pods.flags.example.com", "--freshet-private-objects=a, pods.flags.example.com"), config)

	require.EqualValues(t, 3<<19, fixture.Metric(t, "freshet_history_limit_bytes", "group=flags.example.com"))
	require.Positive(t, reportOf(t, config.GroupResource).Bytes.Decoded)
	require.IsType(t, fixture.NewPod(), (<-fixture.Watch(t, store, fixture.WatchList("")).ResultChan()).Object)
	fixture.Expect(t, fixture.Watch(t, store, fixture.At(first, "")), "ERROR 410")
	require.EqualValues(t, 1, fixture.Metric(t, "freshet_build_info", "version="+monitor.Version()))
}

func TestABadFlagIsNamed(t *testing.T) {
	t.Parallel()
	for arg, want := range map[string]string{
		"--freshet-mode=true":                          `--freshet-mode: "true" is not a mode: use on, shadow or off`,
		"--freshet-mode=":                              `--freshet-mode: "" is not a mode`,
		"--freshet-resource-modes=pods":                `--freshet-resource-modes: "pods" is not of the form RESOURCE=MODE`,
		"--freshet-resource-modes=pods=On":             `--freshet-resource-modes: "On" is not a mode`,
		"--freshet-resource-modes=pods=on,pods=off":    "pods is both on and off",
		"--freshet-resource-modes=apps/deployments=on": `"apps/deployments" is not a resource`,
		"--freshet-decoded-objects=Pod":                `--freshet-decoded-objects: "Pod" is not a resource`,
		"--freshet-history-bytes=128m":                 "--freshet-history-bytes: 128m is not a size from 1Mi",
		"--freshet-history-bytes=0":                    "--freshet-history-bytes: 0 is not a size",
		"--freshet-history-bytes=128MB":                `invalid argument "128MB" for "--freshet-history-bytes"`,
		"--freshet-memory-bytes=-1Gi":                  "--freshet-memory-bytes: -1Gi is not a size",
		"--freshet-memory-bytes=1e30":                  "--freshet-memory-bytes: 1e30 is not a size",
		"--freshet-catch-up-revisions=-1":              "--freshet-catch-up-revisions: -1 is negative",
	} {
		_, err := flagged.Config(registry.StorageWithCacher(), arg)
		require.ErrorContains(t, err, want)
	}
}

func TestNothingOverridesTheFlagsInSilence(t *testing.T) {
	t.Parallel()
	config, err := flagged.Config(registry.StorageWithCacher(), "--freshet-mode=off")
	require.NoError(t, err)
	_, err = freshet.Wrap(config.RESTOptionsGetter).GetRESTOptions(fixture.Pods, nil)
	require.ErrorContains(t, err, "the flags would not hold")
	require.ErrorContains(t, freshet.NewOptions().ApplyTo(config), "the flags would not hold")
	_, err = flagged.Decorator(freshet.Decorator(), fixture.Pods, "--freshet-mode=off")
	require.ErrorContains(t, err, "pods is on Freshet already")
	require.ErrorContains(t, freshet.NewOptions().ApplyTo(&server.Config{}), "after the etcd options are applied")
}

func TestOnlyAServerOnFreshetFiltersItsResponses(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]bool{
		"":                                true,
		"--freshet-response-filter=false": false,
		"--freshet-mode=off":              false,
		"--freshet-mode=shadow":           false,
		"--freshet-mode=off --freshet-resource-modes=pods=on": true,
	} {
		config := &server.Config{
			RESTOptionsGetter: generic.RESTOptions{}, PostStartHooks: map[string]server.PostStartHookConfigEntry{},
			BuildHandlerChainFunc: func(api http.Handler, _ *server.Config) http.Handler { return api },
		}
		options, flags := freshet.NewOptions(), pflag.NewFlagSet("", pflag.ContinueOnError)
		options.AddFlags(flags)
		require.NoError(t, flags.Parse(strings.Fields(args)))
		require.NoError(t, options.ApplyTo(config))
		list := apirequest.WithRequestInfo(t.Context(), &apirequest.RequestInfo{IsResourceRequest: true, Verb: "list"})
		client := httptest.NewRecorder()
		config.BuildHandlerChainFunc(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			require.Equal(t, want, w != client, args)
		}), config).ServeHTTP(client, httptest.NewRequestWithContext(list, http.MethodGet, "/", nil))
	}
}
