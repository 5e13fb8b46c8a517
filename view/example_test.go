package view_test

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clientrest "k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/view"
)

func ExampleFromPoll() {
	type printer struct {
		name   string
		online bool
	}
	printers, err := view.New(view.Config[printer]{
		Source: view.FromPoll(view.Poll[printer]{List: func(context.Context) ([]printer, error) {
			return []printer{{"attic", false}, {"lobby", true}}, nil
		}}),
		Resource: schema.GroupResource{Group: "example.com", Resource: "printers"},
		New:      func() runtime.Object { return &metav1.PartialObjectMetadata{} },
		NewList:  func() runtime.Object { return &metav1.PartialObjectMetadataList{} },
		Filter:   func(p printer) bool { return p.online },
		Convert: func(p printer) (runtime.Object, error) {
			return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: p.name}}, nil
		},
	})
	if err != nil {
		panic(err)
	}
	// In a server, printers goes into APIGroupInfo.VersionedResourcesStorageMap instead.
	defer printers.Destroy()

	list, err := printers.List(context.Background(), nil)
	if err != nil {
		panic(err)
	}
	for _, item := range list.(*metav1.PartialObjectMetadataList).Items {
		fmt.Println(item.Name)
	}
	// Output: lobby
}

func printersOf(cluster *clientrest.Config) (*view.View, error) {
	nodes := schema.GroupVersionResource{Version: "v1", Resource: "nodes"}
	return view.New(view.Config[*unstructured.Unstructured]{
		Source:   view.FromAPI(view.API{Config: cluster, Resource: nodes}),
		Resource: schema.GroupResource{Group: "example.com", Resource: "printers"},
		New:      func() runtime.Object { return &metav1.PartialObjectMetadata{} },
		NewList:  func() runtime.Object { return &metav1.PartialObjectMetadataList{} },
		Convert: func(node *unstructured.Unstructured) (runtime.Object, error) {
			return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: node.GetName(), Labels: node.GetLabels()}}, nil
		},
	})
}

func ExampleFromAPI() {
	cluster, err := clientrest.InClusterConfig()
	if err != nil {
		panic(err)
	}
	printers, err := printersOf(cluster)
	if err != nil {
		panic(err)
	}
	// In a server, printers goes into APIGroupInfo.VersionedResourcesStorageMap instead.
	defer printers.Destroy()
}
