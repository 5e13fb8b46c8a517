// Command applications is an aggregated-style apiserver without storage of its own.
// It serves the HelmReleases of a host as Applications, to two tenants. Run any
// number of replicas on one directory, each on a port of its own.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/freshet-io/freshet"
)

func main() {
	host := flag.String("host-kubeconfig", ".freshet/kubeconfig", "`file` that leads to the server of the HelmReleases")
	dir := flag.String("data-dir", ".applications", "`directory` for the certificate, the tokens and the kubeconfigs")
	port := flag.Int("port", 7001, "`port` to listen on, on loopback")
	flag.Parse()
	if err := run(server.SetupSignalContext(), *host, *dir, *port); err != nil {
		fmt.Fprintln(os.Stderr, "applications:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, hostKubeconfig, dir string, port int) error {
	host, err := clientcmd.BuildConfigFromFlags("", hostKubeconfig)
	if err != nil {
		return err
	}
	codecs := serializer.NewCodecFactory(scheme)
	config := server.NewConfig(codecs)
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.OpenAPIConfig = server.DefaultOpenAPIConfig(definitions, openapi.NewDefinitionNamer(scheme))
	config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(definitions, openapi.NewDefinitionNamer(scheme))
	config.ShutdownWatchTerminationGracePeriod = 2 * time.Second
	announce, err := secure(config, dir, port)
	if err != nil {
		return err
	}

	storage, err := applications(host)
	if err != nil {
		return err
	}
	group := server.NewDefaultAPIGroupInfo(groupVersion.Group, scheme, runtime.NewParameterCodec(scheme), codecs)
	group.VersionedResourcesStorageMap[groupVersion.Version] = map[string]rest.Storage{"applications": storage}

	s, err := config.Complete(nil).New("applications", server.NewEmptyDelegate())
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
		announce()
		return nil
	})
	return s.PrepareRun().RunWithContext(ctx)
}
