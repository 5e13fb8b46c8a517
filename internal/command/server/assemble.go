package server

import (
	"fmt"
	"net"
	"time"

	"go.opentelemetry.io/otel/trace/noop"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsv1beta1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	crdserver "k8s.io/apiextensions-apiserver/pkg/apiserver"
	crdoptions "k8s.io/apiextensions-apiserver/pkg/cmd/server/options"
	crdopenapi "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/admission"
	apiserverapi "k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/authenticatorfactory"
	"k8s.io/apiserver/pkg/authentication/request/anonymous"
	"k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	utilcompatibility "k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/component-base/compatibility"

	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/wrap"
)

// assemble builds the server by hand: the recommended options look for a cluster.
func assemble(opts Options, listener net.Listener, creds credentials) (*genericserver.GenericAPIServer, error) {
	config := genericserver.NewRecommendedConfig(crdserver.Codecs)
	config.EffectiveVersion = parsableVersion{utilcompatibility.DefaultBuildEffectiveVersion()}
	config.MergedResourceConfig = crdserver.DefaultAPIResourceConfigSource()
	config.AdmissionControl = admission.NewChainHandler() // A nil one panics when a CRD is terminating.
	config.ShutdownWatchTerminationGracePeriod = 2 * time.Second
	namer := openapi.NewDefinitionNamer(crdserver.Scheme)
	config.OpenAPIConfig = genericserver.DefaultOpenAPIConfig(crdopenapi.GetOpenAPIDefinitions, namer)
	config.OpenAPIV3Config = genericserver.DefaultOpenAPIV3Config(crdopenapi.GetOpenAPIDefinitions, namer)
	config.OpenAPIConfig.Info.Title = "Freshet"
	config.OpenAPIV3Config.Info.Title = "Freshet"
	if err := secure(&config.Config, listener, creds); err != nil {
		return nil, err
	}

	etcd := options.NewEtcdOptions(storagebackend.NewDefaultConfig(opts.EtcdPrefix,
		crdserver.Codecs.LegacyCodec(apiextensionsv1beta1.SchemeGroupVersion, apiextensionsv1.SchemeGroupVersion)))
	etcd.StorageConfig.Transport = opts.Etcd
	etcd.StorageConfig.CompactionInterval = opts.CompactEvery
	etcd.StorageConfig.Transport.TracerProvider = noop.NewTracerProvider()
	etcd.EnableGarbageCollection = false // No collector runs here to remove the finalizers.
	if err := etcd.ApplyTo(&config.Config); err != nil {
		return nil, fmt.Errorf("configuring storage: %w", err)
	}
	config.RESTOptionsGetter = opts.Storage(config.RESTOptionsGetter)
	wrap.IdentifyClients(&config.Config)
	if opts.FilterResponses {
		wrap.FilterResponses(&config.Config)
	}

	crds, err := (&crdserver.Config{GenericConfig: config, ExtraConfig: crdserver.ExtraConfig{
		CRDRESTOptionsGetter: opts.Storage(crdoptions.NewCRDRESTOptionsGetter(*etcd, config.ResourceTransformers, config.StorageObjectCountTracker)),
		MasterCount:          1,
		ServiceResolver:      webhook.NewDefaultServiceResolver(),
		AuthResolverWrapper:  webhook.NewDefaultAuthenticationInfoResolverWrapper(nil, nil, config.LoopbackClientConfig, noop.NewTracerProvider()),
	}}).Complete().New(genericserver.NewEmptyDelegate())
	if err != nil {
		return nil, fmt.Errorf("building the server: %w", err)
	}
	installRoots(crds)
	server := crds.GenericAPIServer
	server.Handler.NonGoRestfulMux.Handle(report.Path, &monitor.Handler{})
	server.ShutdownTimeout = 5 * time.Second
	return server, server.AddPostStartHook("storage-readiness", server.StorageReadinessHook.Hook)
}

// secure gives the token's holder everything, and anyone else the health checks.
func secure(config *genericserver.Config, listener net.Listener, creds credentials) (err error) {
	address := listener.Addr().(*net.TCPAddr)
	serving := options.NewSecureServingOptions().WithLoopback()
	serving.Listener = listener
	serving.BindAddress = address.IP
	serving.BindPort = address.Port
	serving.ServerCert.GeneratedCert, err = dynamiccertificates.NewStaticCertKeyContent(servingFile, creds.serving, creds.serving)
	if err != nil {
		return err
	}
	if err := serving.ApplyTo(&config.SecureServing, &config.LoopbackClientConfig); err != nil {
		return err
	}
	config.ExternalAddress = address.String()
	config.Authentication.Authenticator = union.New(
		authenticatorfactory.NewFromTokens(map[string]*user.DefaultInfo{
			creds.token: {Name: "admin", Groups: []string{user.SystemPrivilegedGroup, user.AllAuthenticated}},
		}, nil),
		anonymous.NewAuthenticator([]apiserverapi.AnonymousAuthCondition{{Path: "/readyz"}, {Path: "/livez"}, {Path: "/healthz"}}))
	config.Authorization.Authorizer = authorizerfactory.NewAlwaysAllowAuthorizer()
	return nil
}

// parsableVersion replaces the placeholder that a plain "go build" leaves,
// which kubectl cannot parse.
type parsableVersion struct{ compatibility.EffectiveVersion }

func (v parsableVersion) Info() *version.Info {
	info := v.EffectiveVersion.Info()
	info.GitVersion = fmt.Sprintf("v%d.%d.0+freshet", v.BinaryVersion().Major(), v.BinaryVersion().Minor())
	info.GitCommit = ""
	return info
}
