package gadgets

import (
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/util/compatibility"
	restclient "k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func newScheme(version schema.GroupVersion) *runtime.Scheme {
	s := runtime.NewScheme()
	for _, gv := range []schema.GroupVersion{version, {Group: version.Group, Version: runtime.APIVersionInternal}} {
		s.AddKnownTypeWithName(gv.WithKind("Gadget"), &Gadget{})
		s.AddKnownTypeWithName(gv.WithKind("GadgetList"), &List{})
	}
	metav1.AddToGroupVersion(s, version)
	metav1.AddToGroupVersion(s, schema.GroupVersion{Version: "v1"})
	return s
}

// Server listens on loopback, and believes the user that an aggregator names.
type Server struct {
	URL    string
	Config *restclient.Config
	// Stop is safe twice.
	Stop func()
}

// Serve returns once each group is ready.
func Serve(t testing.TB, groups ...Group) Server {
	var schemes []*runtime.Scheme
	for _, g := range groups {
		schemes = append(schemes, g.scheme)
	}
	listener := httptest.NewUnstartedServer(nil)
	config := server.NewConfig(serializer.NewCodecFactory(schemes[0]))
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(definitions, openapi.NewDefinitionNamer(schemes...))
	config.ExternalAddress, config.LoopbackClientConfig = listener.Listener.Addr().String(), &restclient.Config{}
	config.Authorization.Authorizer = authorizerfactory.NewAlwaysAllowAuthorizer()
	config.Authentication.Authenticator = authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		return &authenticator.Response{User: &user.DefaultInfo{Name: req.Header.Get("X-Remote-User"), Groups: req.Header.Values("X-Remote-Group")}}, true, nil
	})
	generic, err := config.Complete(nil).New("gadgets", server.NewEmptyDelegate())
	require.NoError(t, err)
	for _, g := range groups {
		info := server.NewDefaultAPIGroupInfo(g.Resource.Group, g.scheme, runtime.NewParameterCodec(g.scheme), serializer.NewCodecFactory(g.scheme))
		info.VersionedResourcesStorageMap["v1"] = map[string]rest.Storage{"gadgets": g.storage}
		require.NoError(t, generic.InstallAPIGroup(&info))
		fixture.Eventually(t, g.Resource.Group+" is ready", func() bool { return g.storage.ReadinessCheck() == nil })
	}
	listener.Config.Handler, listener.EnableHTTP2 = generic.Handler, true
	listener.StartTLS()
	stop := sync.OnceFunc(func() {
		generic.Destroy()
		_ = listener.Config.Close()
		listener.Close()
	})
	t.Cleanup(stop)
	authority, err := cert.EncodeCertificates(listener.Certificate())
	require.NoError(t, err)
	client := &restclient.Config{Host: listener.URL, QPS: -1, TLSClientConfig: restclient.TLSClientConfig{CAData: authority}}
	return Server{listener.URL, client, stop}
}
