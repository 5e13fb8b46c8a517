// Command applications is an aggregated-style apiserver without storage of its own.
// It serves the HelmReleases of a host as Applications, with a status from their Workloads, to tenants and to those whom a RoleBinding names.
//
// With --aggregated it runs behind an APIService, as in deploy.yaml. Otherwise it needs
// no cluster: run any number of replicas on one directory, each on a port of its own.
package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/pflag"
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
	pflag.CommandLine.SortFlags = false
	host := pflag.String("host-kubeconfig", ".freshet/kubeconfig", "`file` that leads to the server of the HelmReleases; empty in a pod of that cluster")
	dir := pflag.String("data-dir", ".applications", "`directory` for the certificate, the tokens and the kubeconfigs")
	port := pflag.Int("port", 7001, "`port` to listen on, on loopback")
	aggregated := pflag.Bool("aggregated", false, "run behind an APIService of the HelmReleases' cluster, with the flags below in place of --data-dir and --port")
	inCluster := newCluster(pflag.CommandLine)
	pflag.Parse()
	configure := func(config *server.Config) (func(), error) {
		if *aggregated {
			return func() {}, inCluster.applyTo(config)
		}
		return secure(config, *dir, *port)
	}
	if err := run(server.SetupSignalContext(), *host, *aggregated, configure); err != nil {
		fmt.Fprintln(os.Stderr, "applications:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, hostKubeconfig string, aggregated bool, configure func(*server.Config) (announce func(), _ error)) error {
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
	announce, err := configure(config)
	if err != nil {
		return err
	}
	freshet.IdentifyClients(config)

	storage, err := applications(host, aggregated)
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
