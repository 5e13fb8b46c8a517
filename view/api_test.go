package view_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

// stillAPI has one object that no event ever changes. A real server cannot be made to skip ten minutes.
type stillAPI struct {
	name                      atomic.Pointer[string]
	wholeLists, metadataLists atomic.Int64
}

func (a *stillAPI) RoundTrip(req *http.Request) (*http.Response, error) {
	answer, query := httptest.NewRecorder(), req.URL.Query()
	answer.Header().Set("Content-Type", runtime.ContentTypeJSON)
	switch {
	case query.Has("sendInitialEvents"):
		answer.WriteHeader(http.StatusBadRequest)
		return answer.Result(), nil
	case query.Has("watch"):
		lifetime, err := time.ParseDuration(query.Get("timeoutSeconds") + "s")
		resp := answer.Result()
		body, end := io.Pipe()
		time.AfterFunc(lifetime, func() { _ = end.Close() })
		resp.Body = body
		return resp, err
	case query.Has("fieldSelector"):
	case strings.Contains(req.Header.Get("Accept"), "PartialObjectMetadataList"):
		a.metadataLists.Add(1)
	default:
		a.wholeLists.Add(1)
	}
	err := json.NewEncoder(answer).Encode(metav1.PartialObjectMetadataList{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ThingList"}, ListMeta: metav1.ListMeta{ResourceVersion: "5"},
		Items: []served{{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: *a.name.Load(), ResourceVersion: "5"}}},
	})
	return answer.Result(), err
}

func TestAWatchThatRunsOutCostsOnlyAListOfMetadata(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api := &stillAPI{}
		api.name.Store(new("a"))
		v, err := view.New(view.Config[*unstructured.Unstructured]{
			Source:   view.FromAPI(view.API{Config: &rest.Config{Host: "127.0.0.1", Transport: api}, Resource: schema.GroupVersionResource{Version: "v1", Resource: "things"}}),
			Resource: schema.GroupResource{Resource: fixture.Unique(t)}, Namespaced: true,
			New: func() runtime.Object { return &served{} }, NewList: func() runtime.Object { return &metav1.PartialObjectMetadataList{} },
			Convert: func(thing *unstructured.Unstructured) (runtime.Object, error) {
				return &served{ObjectMeta: metav1.ObjectMeta{Namespace: thing.GetNamespace(), Name: thing.GetName()}}, nil
			},
		})
		require.NoError(t, err)
		defer v.Destroy()
		w := client{View: v, t: t}.watch(options{ResourceVersion: "0"})
		fixture.Expect(t, w, "ADDED ns/a")
		time.Sleep(35 * time.Minute)
		require.Empty(t, w.ResultChan())
		require.Equal(t, []int64{1, 3}, []int64{api.wholeLists.Load(), api.metadataLists.Load()})

		api.name.Store(new("restored"))
		time.Sleep(10 * time.Minute)
		fixture.Expect(t, w, "ERROR 410")
	})
}
