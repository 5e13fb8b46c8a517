package server

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdserver "k8s.io/apiextensions-apiserver/pkg/apiserver"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
)

// installRoots adds the paths that a CRD server leaves to the servers in front of it.
func installRoots(crds *crdserver.CustomResourceDefinitions) {
	server := crds.GenericAPIServer
	lister := crds.Informers.Apiextensions().V1().CustomResourceDefinitions().Lister()
	plain := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		all, err := lister.List(labels.Everything())
		if err != nil {
			responsewriters.InternalError(w, req, err)
			return
		}
		responsewriters.WriteObjectNegotiated(crdserver.Codecs, negotiation.DefaultEndpointRestrictions,
			schema.GroupVersion{}, w, req, http.StatusOK, groups(all), false)
	})
	root := aggregated.WrapAggregatedDiscoveryToHandler(plain, server.AggregatedDiscoveryGroupManager, nil)
	server.Handler.GoRestfulContainer.Add(root.GenerateWebService("/apis", metav1.APIGroupList{}))
	server.Handler.NonGoRestfulMux.UnlistedHandlePrefix(namespacesPath, http.HandlerFunc(serveNamespace))
}

func groups(crds []*apiextensionsv1.CustomResourceDefinition) *metav1.APIGroupList {
	served := map[string]sets.Set[string]{apiextensionsv1.GroupName: sets.New(apiextensionsv1.SchemeGroupVersion.Version)}
	for _, crd := range crds {
		for _, v := range crd.Spec.Versions {
			if v.Served && apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
				served[crd.Spec.Group] = sets.New(v.Name).Union(served[crd.Spec.Group])
			}
		}
	}
	list := &metav1.APIGroupList{}
	for _, name := range slices.Sorted(maps.Keys(served)) {
		group := metav1.APIGroup{Name: name}
		newestFirst := func(a, b string) int { return cmp.Compare(0, version.CompareKubeAwareVersionStrings(a, b)) }
		for _, v := range slices.SortedFunc(maps.Keys(served[name]), newestFirst) {
			group.Versions = append(group.Versions, metav1.GroupVersionForDiscovery{GroupVersion: name + "/" + v, Version: v})
		}
		group.PreferredVersion = group.Versions[0]
		list.Groups = append(list.Groups, group)
	}
	return list
}

const namespacesPath = "/api/v1/namespaces/"

// serveNamespace says that every namespace exists, as here each does. Without
// it, kubectl blames the namespace for a missing object.
func serveNamespace(w http.ResponseWriter, req *http.Request) {
	name := strings.TrimPrefix(req.URL.Path, namespacesPath)
	if req.Method != http.MethodGet || name == "" || strings.Contains(name, "/") {
		missing := apierrors.NewGenericServerResponse(http.StatusNotFound, req.Method, schema.GroupResource{}, "", "", 0, false)
		responsewriters.ErrorNegotiated(missing, crdserver.Codecs, schema.GroupVersion{Version: "v1"}, w, req)
		return
	}
	responsewriters.WriteRawJSON(http.StatusOK, metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
	}, w)
}
