package owners

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// startingView is a cluster with one dependent. Its view starts at the first request for config maps that has the method.
func startingView(t *testing.T, method string) (config *rest.Config, patches *atomic.Int32) {
	patches = &atomic.Int32{}
	var served atomic.Bool
	mux := http.NewServeMux()
	answer := func(pattern string, body []byte) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = w.Write(body)
		})
	}
	meta := func(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: kind} }
	answer("/apis/apiregistration.k8s.io/v1/apiservices", []byte(`{"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIServiceList",
		"items": [{"metadata": {"name": "v1.example.com"}, "spec": {"service": {"name": "gadgets"}}}]}`))
	answer("/apis/example.com/v1", []byte(`{"resources": [{"name": "gadgets", "kind": "Gadget"}]}`))
	answer("/apis", []byte(`{}`))
	answer("/api", []byte(`{"versions": ["v1"]}`))
	answer("/api/v1", []byte(`{"groupVersion": "v1", "resources": [{"name": "configmaps", "verbs": ["list", "patch"]}]}`))
	answer("/api/v1/configmaps", encode(metav1.PartialObjectMetadataList{
		TypeMeta: meta("PartialObjectMetadataList"), Items: []metav1.PartialObjectMetadata{*ownedBy(gadget(stored)).object},
	}))
	answer("/api/v1/namespaces/ns/configmaps/map", encode(metav1.PartialObjectMetadata{
		TypeMeta: meta("PartialObjectMetadata"), ObjectMeta: ownedBy(gadget(derived)).object.ObjectMeta,
	}))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPatch {
			patches.Add(1)
		}
		if r.Method == method && strings.Contains(r.URL.Path, "/configmaps") {
			served.Store(true)
		}
		if r.URL.Path == "/apis/example.com/v1" && !served.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return &rest.Config{Host: server.URL}, patches
}

func TestAViewThatStartsDuringTheRunFailsIt(t *testing.T) {
	for method, wantPatches := range map[string]int32{http.MethodGet: 0, http.MethodPatch: 1} {
		config, patches := startingView(t, method)
		err := Migration{Resource: "gadgets.v1.example.com", Out: io.Discard}.Run(t.Context(), config)
		require.EqualError(t, err, "gadgets.example.com was started during the run: stop all its replicas, and run this again")
		require.Equal(t, wantPatches, patches.Load(), method)
	}
}
