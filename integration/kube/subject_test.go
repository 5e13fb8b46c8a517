//go:build kube

package kube

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

type object = unstructured.Unstructured

// subject is a resource whose garbage collection is tried. A stored one is its own source.
type subject struct {
	name           string
	served, source schema.GroupVersionResource
	kind           string
	// prefix starts the names of the source objects.
	prefix string
	// tenant, unless empty, makes the requests.
	tenant string
	spec   map[string]any
}

// trial is a subject in a namespace of its own.
type trial struct {
	subject
	t               *testing.T
	cluster         *cluster
	namespace       string
	objects, behind dynamic.ResourceInterface
	maps            corev1client.ConfigMapInterface
}

func (c *cluster) newNamespace(t testing.TB, name string) {
	_, err := c.core.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	require.NoError(t, err)
}

func (c *cluster) try(t *testing.T, s subject) trial {
	namespace := strings.ToLower(rand.Text())
	c.newNamespace(t, namespace)
	return trial{
		subject: s, t: t, cluster: c, namespace: namespace, maps: c.core.CoreV1().ConfigMaps(namespace),
		objects: dynamic.NewForConfigOrDie(c.as(s.tenant)).Resource(s.served).Namespace(namespace),
		behind:  c.Client.Resource(s.source).Namespace(namespace),
	}
}

// create returns the served object and its source.
func (tr trial) create(metadata metav1.ObjectMeta) (served, source *object) {
	served = &object{Object: map[string]any{"spec": tr.spec}}
	served.SetGroupVersionKind(tr.served.GroupVersion().WithKind(tr.kind))
	served.SetName(metadata.Name)
	served.SetGenerateName(metadata.GenerateName)
	served.SetFinalizers(metadata.Finalizers)
	served.SetOwnerReferences(metadata.OwnerReferences)
	served, err := tr.objects.Create(tr.t.Context(), served, metav1.CreateOptions{})
	require.NoError(tr.t, err)
	source, err = tr.behind.Get(tr.t.Context(), tr.prefix+served.GetName(), metav1.GetOptions{})
	require.NoError(tr.t, err)
	return served, source
}

func referenceTo(owner *object) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: owner.GetAPIVersion(), Kind: owner.GetKind(), Name: owner.GetName(), UID: owner.GetUID(), BlockOwnerDeletion: new(true)}
}

var nobody = metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: "nobody", UID: "nobody"}

// addDependents creates the config maps SIDE-0 and so on.
func (tr trial) addDependents(side string, count int, owners ...metav1.OwnerReference) {
	var running errgroup.Group
	running.SetLimit(8)
	for i := range count {
		running.Go(func() error {
			named := metav1.ObjectMeta{Name: fmt.Sprint(side, "-", i), Labels: map[string]string{"side": side}, OwnerReferences: owners}
			_, err := tr.maps.Create(tr.t.Context(), &corev1.ConfigMap{ObjectMeta: named}, metav1.CreateOptions{})
			return err
		})
	}
	require.NoError(tr.t, running.Wait())
}

// dependents returns those of a side or, with "", all.
func (tr trial) dependents(side string) []corev1.ConfigMap {
	selector := strings.TrimSuffix("side="+side, "=")
	list, err := tr.maps.List(tr.t.Context(), metav1.ListOptions{LabelSelector: selector})
	require.NoError(tr.t, err)
	return list.Items
}

func (tr trial) awaitDependents(side string, count int) {
	tr.t.Helper()
	fixture.Eventually(tr.t, fmt.Sprint(count, " dependents are left of ", cmp.Or(side, "all")), func() bool { return len(tr.dependents(side)) == count })
}

// awaitOwners waits until each dependent has so many, and returns their number.
func (tr trial) awaitOwners(each int) (dependents int) {
	tr.t.Helper()
	return tr.awaitOwnersWithin(fixture.Timeout, each)
}

func (tr trial) awaitOwnersWithin(limit time.Duration, each int) (dependents int) {
	tr.t.Helper()
	fixture.Within(tr.t, limit, "the collector has dropped references", func() bool {
		all := tr.dependents("")
		dependents = len(all)
		for _, dependent := range all {
			if len(dependent.OwnerReferences) != each {
				return false
			}
		}
		return true
	})
	return dependents
}

func (tr trial) newOwner() metav1.OwnerReference {
	owner, err := tr.maps.Create(tr.t.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "owner-"}}, metav1.CreateOptions{})
	require.NoError(tr.t, err)
	return metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: owner.Name, UID: owner.UID}
}

func (tr trial) setFinalizers(name, finalizers string) {
	_, err := tr.maps.Patch(tr.t.Context(), name, types.MergePatchType, []byte(`{"metadata":{"finalizers":`+finalizers+`}}`), metav1.PatchOptions{})
	require.NoError(tr.t, err)
}

func (tr trial) exists(client dynamic.ResourceInterface, name string) bool {
	_, err := client.Get(tr.t.Context(), name, metav1.GetOptions{})
	require.True(tr.t, err == nil || apierrors.IsNotFound(err), "%v", err)
	return err == nil
}

func (tr trial) awaitGone(served *object) {
	tr.t.Helper()
	fixture.Eventually(tr.t, served.GetName()+" is gone", func() bool { return !tr.exists(tr.behind, tr.prefix+served.GetName()) })
	require.False(tr.t, tr.exists(tr.objects, served.GetName()))
}

// awaitCollector returns once the collector has seen every config map that was there before the call.
func (c *cluster) awaitCollector(t testing.TB, namespace string) {
	t.Helper()
	maps := c.core.CoreV1().ConfigMaps(namespace)
	garbage := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "garbage-", OwnerReferences: []metav1.OwnerReference{nobody}}}
	garbage, err := maps.Create(t.Context(), garbage, metav1.CreateOptions{})
	require.NoError(t, err)
	fixture.Eventually(t, "the collector is at work", func() bool {
		_, err := maps.Get(t.Context(), garbage.Name, metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}
