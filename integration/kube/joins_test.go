//go:build kube

package kube

// This file has the example's join and access, behind the aggregator and beside the collector.

import (
	"context"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func (tr trial) example(verb, file string) {
	tr.cluster.RunKubectl(tr.t, verb, "--namespace", tr.namespace, "-f", rig.Path("examples", "applications", file))
}

func readyReplicas(app *object) int64 {
	ready, _, _ := unstructured.NestedInt64(app.Object, "status", "readyReplicas")
	return ready
}

// joinAStatus sends each request to the other replica.
func (tr trial) joinAStatus() {
	t, ctx := tr.t, tr.t.Context()
	before, _ := tr.create(metav1.ObjectMeta{Name: "blog"})
	tr.addDependents("served", 5, referenceTo(before), nobody)
	tr.example("create", "workload.yaml")
	updated, err := tr.objects.Update(ctx, before, metav1.UpdateOptions{})
	require.NoError(t, err, "a change of a joined object is no conflict")
	require.EqualValues(t, 2, readyReplicas(updated))
	for range 3 {
		current, err := tr.objects.Get(ctx, "blog", metav1.GetOptions{})
		require.NoError(t, err)
		require.EqualValues(t, 2, readyReplicas(current))
		current.SetAnnotations(map[string]string{"seen": current.GetResourceVersion()})
		_, err = tr.objects.Update(ctx, current, metav1.UpdateOptions{})
		require.NoError(t, err)
	}
	tr.example("delete", "workload.yaml")
	after, err := tr.objects.Get(ctx, "blog", metav1.GetOptions{})
	require.NoError(t, err)
	require.Zero(t, readyReplicas(after))

	require.Equal(t, 5, tr.awaitOwners(1), "the collector keeps the dependents while joined objects come and go")
	require.NoError(t, tr.objects.Delete(ctx, "blog", metav1.DeleteOptions{}))
	tr.awaitDependents("served", 0)
}

func (tr trial) followRoleBindings() {
	t := tr.t
	served, _ := tr.create(metav1.ObjectMeta{Name: "blog"})
	tr.addDependents("served", 5, referenceTo(served), nobody)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	blue := dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(tr.cluster.as("blue")), tr.served, "", 0, nil, nil).Informer()
	go blue.RunWithContext(ctx)
	require.True(t, cache.WaitForCacheSync(ctx.Done(), blue.HasSynced))
	require.Empty(t, blue.GetStore().ListKeys())
	red, err := tr.objects.Watch(ctx, metav1.ListOptions{})
	require.NoError(t, err)
	fixture.Expect(t, red, "ADDED "+tr.namespace+"/blog")

	tr.example("create", "member.yaml")
	fixture.Eventually(t, "blue's informer has the application", func() bool { return len(blue.GetStore().ListKeys()) == 1 })
	tr.example("delete", "member.yaml")
	fixture.Eventually(t, "blue's informer has lost it", func() bool { return len(blue.GetStore().ListKeys()) == 0 })

	require.Equal(t, 5, tr.awaitOwners(1))
	require.NoError(t, tr.objects.Delete(ctx, "blog", metav1.DeleteOptions{}))
	fixture.Expect(t, red, "DELETED "+tr.namespace+"/blog")
	tr.awaitDependents("served", 0)
}
