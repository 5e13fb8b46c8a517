// Command fleet is an aggregated-style apiserver on Freshet. It stores machines and their inventories. It serves
// a view from each kind of source, which are endpoints, replicas and devices, and the sandboxes in the inventories.
package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/util/compatibility"

	"github.com/freshet-io/freshet"
)

var codecs = serializer.NewCodecFactory(scheme)

func resource(name string) schema.GroupResource {
	return groupVersion.WithResource(name).GroupResource()
}

func main() {
	dir := pflag.String("data-dir", ".fleet", "`directory` for etcd, the devices and the kubeconfig")
	storage := freshet.NewOptions()
	storage.AddFlags(pflag.CommandLine)
	pflag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal kills.
	if err := run(ctx, *dir, storage); err != nil {
		fmt.Fprintln(os.Stderr, "fleet:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, dir string, storage *freshet.Options) error {
	if err := errors.Join(storage.Validate()...); err != nil {
		return err
	}
	etcdURL, stop, err := prepare(dir)
	if err != nil {
		return err
	}
	defer stop()
	config, err := newConfig(etcdURL)
	if err != nil {
		return err
	}

	// This puts the server on Freshet, as far as its flags say.
	if err := storage.ApplyTo(config); err != nil {
		return err
	}

	machines, machinesErr := newRegistry[machine](config.RESTOptionsGetter, "machines", "machine")
	inventories, inventoriesErr := newRegistry[inventory](config.RESTOptionsGetter, "inventories", "inventory")
	if err := errors.Join(machinesErr, inventoriesErr); err != nil {
		return err
	}
	ready, readyErr := endpoints(machines)
	running, runningErr := sandboxes(inventories, machines)
	mirrored, mirroredErr := replicas(config.LoopbackClientConfig) // this server stands in for another cluster
	polled, polledErr := devices(deviceDir(dir))
	if err := errors.Join(readyErr, runningErr, mirroredErr, polledErr); err != nil {
		return err
	}
	group := server.NewDefaultAPIGroupInfo(groupVersion.Group, scheme, runtime.NewParameterCodec(scheme), codecs)
	group.VersionedResourcesStorageMap[groupVersion.Version] = map[string]rest.Storage{
		"machines": machines, "inventories": inventories, "endpoints": ready, "sandboxes": running, "replicas": mirrored, "devices": polled,
	}

	s, err := config.Complete(nil).New("fleet", server.NewEmptyDelegate())
	if err != nil {
		return err
	}
	if err := s.InstallAPIGroup(&group); err != nil {
		return err
	}
	s.Handler.NonGoRestfulMux.Handle("/debug/freshet", freshet.DebugHandler())
	s.AddPostStartHookOrDie("announce", func(hook server.PostStartHookContext) error {
		if err := s.StorageReadinessHook.Hook(hook); err != nil {
			return err
		}
		return announce(dir, hook.LoopbackClientConfig)
	})
	return s.PrepareRun().RunWithContext(ctx)
}

// newConfig stands in for the recommended options, which need a cluster to delegate to.
func newConfig(etcdURL string) (*server.Config, error) {
	config := server.NewConfig(codecs)
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.OpenAPIConfig = server.DefaultOpenAPIConfig(definitions, openapi.NewDefinitionNamer(scheme))
	config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(definitions, openapi.NewDefinitionNamer(scheme))
	config.ShutdownWatchTerminationGracePeriod = 2 * time.Second
	// With no token of its own, only the server's loopback token gets in.
	config.Authentication.Authenticator = authenticatorfactory.NewFromTokens(nil, nil)
	config.Authorization.Authorizer = authorizerfactory.NewAlwaysAllowAuthorizer()

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	serving := options.NewSecureServingOptions().WithLoopback()
	serving.Listener = listener
	serving.ServerCert.CertDirectory = ""
	config.ExternalAddress = listener.Addr().String()
	if err := serving.MaybeDefaultWithSelfSignedCerts("localhost", nil, nil); err != nil {
		return nil, err
	}
	if err := serving.ApplyTo(&config.SecureServing, &config.LoopbackClientConfig); err != nil {
		return nil, err
	}
	etcd := options.NewEtcdOptions(storagebackend.NewDefaultConfig("/registry", codecs.LegacyCodec(groupVersion)))
	etcd.StorageConfig.Transport.ServerList = []string{etcdURL}
	etcd.EnableGarbageCollection = false
	return config, etcd.ApplyTo(config)
}
