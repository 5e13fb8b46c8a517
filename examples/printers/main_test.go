package main

import (
	"net/http/httptest"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
)

func TestClientsListAndWatchTheFile(t *testing.T) {
	t.Chdir(t.TempDir())
	require.NoError(t, os.WriteFile("printers.txt", []byte("lobby,0\nattic,3\n"), 0o600))
	front := httptest.NewUnstartedServer(nil)
	s, err := newServer(front.Listener.Addr().String())
	require.NoError(t, err)
	front.Config.Handler = s.Handler
	front.Start()
	defer front.Close()
	defer s.Destroy()

	printers := dynamic.NewForConfigOrDie(&rest.Config{Host: front.URL}).Resource(version.WithResource("printers"))
	list, err := printers.List(t.Context(), metav1.ListOptions{LabelSelector: "floor=3"})
	require.NoError(t, err)
	require.Len(t, list.Items, 1)
	require.Equal(t, "attic", list.Items[0].GetName())

	events, err := printers.Watch(t.Context(), metav1.ListOptions{ResourceVersion: list.GetResourceVersion(), TimeoutSeconds: new(int64(30))})
	require.NoError(t, err)
	defer events.Stop()
	require.NoError(t, os.WriteFile("next.txt", []byte("lobby,0\n"), 0o600))
	require.NoError(t, os.Rename("next.txt", "printers.txt"))
	event := <-events.ResultChan()
	require.Equal(t, watch.Deleted, event.Type)
	require.Equal(t, "attic", event.Object.(*unstructured.Unstructured).GetName())
}
