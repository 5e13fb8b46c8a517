// Package api serves resources through the apiserver's own registry and HTTP
// handlers, on any storage layer. It leaves out the filters, which would add the
// same to each layer, and so hide part of a difference. It compiles against every supported minor.
package api

import (
	"context"
	"net/http"
	"strings"
	"time"

	"go.opentelemetry.io/otel/trace/noop"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
)

// Scheme has the kinds that are typed, and stored as protobuf. Any other is a custom resource.
var Scheme = func() *runtime.Scheme {
	s := runtime.NewScheme()
	utilruntime.Must(clientscheme.AddToScheme(s))
	return s
}()

var codecs = serializer.NewCodecFactory(Scheme,
	serializer.WithStreamingCollectionEncodingToJSON(), serializer.WithStreamingCollectionEncodingToProtobuf())

// Resource is a namespaced one.
type Resource struct{ Kind schema.GroupVersionKind }

// Path is that of all its objects, in a URL and under etcd's prefix.
func (r Resource) Path() string {
	return strings.ToLower("/" + strings.TrimSuffix(r.Kind.Kind+"."+r.Kind.Group, "."))
}

// IsTyped reports whether it can be served as protobuf.
func (r Resource) IsTyped() bool { return Scheme.Recognizes(r.Kind) }

// Codec is the one for etcd.
func (r Resource) Codec() runtime.Codec {
	if !r.IsTyped() {
		return unstructured.UnstructuredJSONScheme
	}
	proto := protobuf.NewSerializer(Scheme, Scheme)
	return codecs.CodecForVersions(proto, proto, r.Kind.GroupVersion(), r.Kind.GroupVersion())
}

// New returns an empty object.
func (r Resource) New() runtime.Object { return r.blank(r.Kind, &unstructured.Unstructured{}) }

func (r Resource) newList() runtime.Object {
	return r.blank(r.Kind.GroupVersion().WithKind(r.Kind.Kind+"List"), &unstructured.UnstructuredList{})
}

func (r Resource) blank(kind schema.GroupVersionKind, custom runtime.Object) runtime.Object {
	if typed, err := Scheme.New(kind); err == nil {
		return typed
	}
	custom.GetObjectKind().SetGroupVersionKind(kind)
	return custom
}

// Registry builds the resource's, and waits until it is ready. The caller must Destroy it.
func (r Resource) Registry(ctx context.Context, decorator generic.StorageDecorator, etcd, prefix string) (*registry.Store, error) {
	name := schema.GroupResource{Resource: r.Path()[1:]}
	config := storagebackend.NewDefaultConfig(prefix, r.Codec())
	config.Transport.ServerList = []string{etcd}
	config.Transport.TracerProvider = noop.NewTracerProvider()
	config.CompactionInterval = 0
	rules := lenient{Scheme, names.SimpleNameGenerator}
	store := &registry.Store{
		NewFunc: r.New, NewListFunc: r.newList, DefaultQualifiedResource: name, SingularQualifiedResource: name,
		CreateStrategy: rules, DeleteStrategy: rules, TableConvertor: rest.NewDefaultTableConvertor(name),
	}
	options := generic.RESTOptions{StorageConfig: config.ForResource(name), Decorator: decorator, ResourcePrefix: r.Path()}
	if err := store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: options}); err != nil {
		return nil, err
	}
	for store.ReadinessCheck() != nil {
		if ctx.Err() != nil {
			store.Destroy()
			return nil, ctx.Err()
		}
		time.Sleep(time.Millisecond)
	}
	return store, nil
}

// Mount serves lists and watches at the resource's path, and gets at PATH/NAMESPACE/NAME.
func (r Resource) Mount(mux *http.ServeMux, store *registry.Store) {
	scope := &handlers.RequestScope{
		Namer: handlers.ContextBasedNaming{Namer: meta.NewAccessor()}, Serializer: codecs, ParameterCodec: metav1.ParameterCodec,
		Creater: Scheme, Convertor: Scheme, Defaulter: Scheme, Typer: Scheme, UnsafeConvertor: Scheme, TableConvertor: store,
		Resource: r.Kind.GroupVersion().WithResource(r.Path()[1:]), Kind: r.Kind, MetaGroupVersion: metav1.SchemeGroupVersion,
	}
	if !r.IsTyped() {
		scope.Serializer = codecs.WithoutConversion()
	}
	serve := func(pattern, verb string, handler http.Handler) {
		mux.HandleFunc("GET "+pattern, func(w http.ResponseWriter, req *http.Request) {
			handler.ServeHTTP(w, req.WithContext(apirequest.WithRequestInfo(req.Context(), &apirequest.RequestInfo{
				IsResourceRequest: true, Verb: verb, Resource: scope.Resource.Resource,
				Namespace: req.PathValue("namespace"), Name: req.PathValue("name"),
			})))
		})
	}
	serve(r.Path(), "list", handlers.ListResource(store, store, scope, false, time.Hour))
	serve(r.Path()+"/{namespace}/{name}", "get", handlers.GetResource(store, scope))
}

type lenient struct {
	runtime.ObjectTyper
	names.NameGenerator
}

func (lenient) NamespaceScoped() bool                                     { return true }
func (lenient) Canonicalize(runtime.Object)                               {}
func (lenient) PrepareForCreate(context.Context, runtime.Object)          {}
func (lenient) WarningsOnCreate(context.Context, runtime.Object) []string { return nil }
func (lenient) Validate(context.Context, runtime.Object) field.ErrorList  { return nil }
