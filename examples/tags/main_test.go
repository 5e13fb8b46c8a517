package main

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestAWatchListHasTheTagThatWasJustStored(t *testing.T) {
	etcd, err := startEtcd(t.TempDir())
	require.NoError(t, err)
	defer etcd.Close()
	<-etcd.Server.ReadyNotify()
	front := httptest.NewUnstartedServer(nil)
	s, err := newServer(front.Listener.Addr().String(), "http://"+etcd.Clients[0].Addr().String())
	require.NoError(t, err)
	defer s.Destroy()
	front.Config.Handler = s.Handler
	front.Start()
	defer front.Close()

	config := &rest.Config{Host: front.URL}
	fixture.Eventually(t, "Freshet's cache serves watch-lists", func() bool {
		metrics, _ := discovery.NewDiscoveryClientForConfigOrDie(config).RESTClient().Get().AbsPath("/metrics").DoRaw(t.Context())
		return strings.Contains(string(metrics), `resource="tags",state="supported"} 1`)
	})
	tags, tag := dynamic.NewForConfigOrDie(config).Resource(version.WithResource("tags")), &unstructured.Unstructured{}
	tag.SetGroupVersionKind(version.WithKind("Tag"))
	tag.SetName("stable")
	_, err = tags.Create(t.Context(), tag, metav1.CreateOptions{})
	require.NoError(t, err)

	events, err := tags.Watch(t.Context(), metav1.ListOptions{
		SendInitialEvents: new(true), AllowWatchBookmarks: true, ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
	})
	require.NoError(t, err)
	defer events.Stop()
	added, end := <-events.ResultChan(), <-events.ResultChan()
	require.Equal(t, []watch.EventType{watch.Added, watch.Bookmark}, []watch.EventType{added.Type, end.Type})
	require.Equal(t, "stable", added.Object.(*unstructured.Unstructured).GetName())
}
