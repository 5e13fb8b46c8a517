package main

import (
	"bufio"
	"context"
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/freshet-io/freshet/freshettest"
)

func TestItFollowsACustomResource(t *testing.T) {
	crds := freshettest.ReadCRDs(t, "../../testdata/crd.yaml")
	spec := crds[0].Spec
	client := dynamic.NewForConfigOrDie(freshettest.StartEtcd(t).StartServer(t, crds...))
	resources, err := parseResources([]string{spec.Group + "/" + spec.Versions[0].Name + "/" + spec.Names.Plural})
	require.NoError(t, err)
	create := func(name string) {
		obj := &unstructured.Unstructured{}
		obj.SetGroupVersionKind(resources[0].GroupVersion().WithKind(spec.Names.Kind))
		obj.SetName(name)
		_, err := client.Resource(resources[0]).Namespace("default").Create(t.Context(), obj, metav1.CreateOptions{})
		require.NoError(t, err)
	}
	create("a")

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	from, to := io.Pipe()
	go func() { to.CloseWithError(follow(ctx, client, resources, to)) }()
	lines := bufio.NewScanner(from)
	expect := func(line string) {
		require.True(t, lines.Scan(), lines.Err())
		require.Contains(t, lines.Text(), line)
	}
	expect("added " + crds[0].Name + " default/a")
	create("b")
	expect("added " + crds[0].Name + " default/b")
	require.NoError(t, client.Resource(resources[0]).Namespace("default").Delete(ctx, "a", metav1.DeleteOptions{}))
	expect("deleted " + crds[0].Name + " default/a")
	stop()
	expect("Objects:1 Packed:1")
}

func TestItParsesResources(t *testing.T) {
	resources, err := parseResources([]string{"v1/pods", "apps/v1/deployments"})
	require.NoError(t, err)
	require.Equal(t, []schema.GroupVersionResource{{Version: "v1", Resource: "pods"}, {Group: "apps", Version: "v1", Resource: "deployments"}}, resources)
	for _, bad := range []string{"pods", "v1/", "a/b/c/d"} {
		_, err := parseResources([]string{bad})
		require.ErrorContains(t, err, bad)
	}
}
