// Command tags is the smallest apiserver on Freshet. It stores Tags in an etcd of its own.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/url"

	"go.etcd.io/etcd/server/v3/embed"
	metaopenapi "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/apiserver/pkg/util/compatibility"
	clientrest "k8s.io/client-go/rest"

	"github.com/freshet-io/freshet"
)

var version = schema.GroupVersion{Group: "example.com", Version: "v1"}

// A Tag has only metadata, so this program needs no generated code.
type (
	Tag     = metav1.PartialObjectMetadata
	TagList = metav1.PartialObjectMetadataList
)

// newServer returns a generic apiserver, without TLS or authentication.
func newServer(address, etcdURL string) (*server.GenericAPIServer, error) {
	scheme := newScheme()
	codecs := serializer.NewCodecFactory(scheme)
	config := server.NewConfig(codecs)
	config.ExternalAddress = address
	config.LoopbackClientConfig = &clientrest.Config{Host: "http://" + address}
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(metaopenapi.GetOpenAPIDefinitions, openapi.NewDefinitionNamer(scheme))
	etcd := options.NewEtcdOptions(storagebackend.NewDefaultConfig("/registry", codecs.LegacyCodec(version)))
	etcd.StorageConfig.Transport.ServerList = []string{etcdURL}
	if err := etcd.ApplyTo(config); err != nil {
		return nil, err
	}

	config.RESTOptionsGetter = freshet.Wrap(config.RESTOptionsGetter) // This is the only line for Freshet.

	tags, err := newRegistry(scheme, config.RESTOptionsGetter)
	if err != nil {
		return nil, err
	}
	s, err := config.Complete(nil).New("tags", server.NewEmptyDelegate())
	if err != nil {
		return nil, err
	}
	group := server.NewDefaultAPIGroupInfo(version.Group, scheme, metav1.ParameterCodec, codecs)
	group.VersionedResourcesStorageMap[version.Version] = map[string]rest.Storage{"tags": tags}
	return s, s.InstallAPIGroup(&group)
}

func newScheme() *runtime.Scheme {
	scheme := runtime.NewScheme()
	for _, v := range []schema.GroupVersion{version, {Group: version.Group, Version: runtime.APIVersionInternal}} {
		scheme.AddKnownTypeWithName(v.WithKind("Tag"), &Tag{})
		scheme.AddKnownTypeWithName(v.WithKind("TagList"), &TagList{})
	}
	metav1.AddToGroupVersion(scheme, version)
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	return scheme
}

func newRegistry(scheme *runtime.Scheme, getter generic.RESTOptionsGetter) (*registry.Store, error) {
	resource, rules := version.WithResource("tags").GroupResource(), strategy{scheme, names.SimpleNameGenerator}
	store := &registry.Store{
		NewFunc:                   func() runtime.Object { return &Tag{} },
		NewListFunc:               func() runtime.Object { return &TagList{} },
		DefaultQualifiedResource:  resource,
		SingularQualifiedResource: version.WithResource("tag").GroupResource(),
		CreateStrategy:            rules,
		UpdateStrategy:            rules,
		DeleteStrategy:            rules,
		TableConvertor:            rest.NewDefaultTableConvertor(resource),
	}
	return store, store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: getter})
}

// strategy accepts every Tag as it is.
type strategy struct {
	runtime.ObjectTyper
	names.NameGenerator
}

func (strategy) NamespaceScoped() bool                                                 { return false }
func (strategy) AllowCreateOnUpdate(context.Context) bool                              { return false }
func (strategy) AllowUnconditionalUpdate(context.Context) bool                         { return false }
func (strategy) Canonicalize(runtime.Object)                                           {}
func (strategy) PrepareForCreate(context.Context, runtime.Object)                      {}
func (strategy) PrepareForUpdate(_ context.Context, _, _ runtime.Object)               {}
func (strategy) Validate(context.Context, runtime.Object) field.ErrorList              { return nil }
func (strategy) ValidateUpdate(_ context.Context, _, _ runtime.Object) field.ErrorList { return nil }
func (strategy) WarningsOnCreate(context.Context, runtime.Object) []string             { return nil }
func (strategy) WarningsOnUpdate(_ context.Context, _, _ runtime.Object) []string      { return nil }

// startEtcd stands in for the etcd that a real server is given.
func startEtcd(dir string) (*embed.Etcd, error) {
	config := embed.NewConfig()
	config.Dir, config.LogLevel, config.EnableGRPCGateway = dir, "fatal", false
	config.ListenClientUrls = []url.URL{{Scheme: "http", Host: "127.0.0.1:0"}}
	config.AdvertiseClientUrls, config.ListenPeerUrls = config.ListenClientUrls, nil
	return embed.StartEtcd(config)
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:7070")
	if err != nil {
		log.Fatal(err)
	}
	etcd, err := startEtcd(".tags")
	if err != nil {
		log.Fatal(err)
	}
	<-etcd.Server.ReadyNotify()
	s, err := newServer(listener.Addr().String(), "http://"+etcd.Clients[0].Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("Serving tags at http://" + listener.Addr().String())
	log.Fatal(http.Serve(listener, s.Handler))
}
