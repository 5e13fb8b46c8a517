package view_test

// This file has one tenant's bad object beside the reads of another.

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

func byNamespace(ctx context.Context) (view.Visible, error) {
	who, known := apirequest.UserFrom(ctx)
	if !known {
		return nil, nil
	}
	return func(_ labels.Labels, f fields.Fields) bool { return f.Get("metadata.namespace") == who.GetName() }, nil
}

func byServedLabel(ctx context.Context) (view.Visible, error) {
	who, known := apirequest.UserFrom(ctx)
	if !known {
		return nil, nil
	}
	return func(l labels.Labels, _ fields.Fields) bool { return l.Get("out") == who.GetName() }, nil
}

func (v visitor) in(namespace string) visitor {
	v.ctx = apirequest.WithNamespace(v.ctx, namespace)
	return v
}

func TestATenantPagesPastAnothersBadObject(t *testing.T) {
	t.Parallel()
	pods := storedPods(t)
	pods.put("red/a", "")
	pods.put("red/b", "")
	pods.put("yellow/bad", "in=poison")
	c := openAdjusted(t, share(t, pods.source).Source(), func(c *view.Config[pod]) { c.Access = byNamespace }).await()
	red := c.visitor("red")
	first := red.list(options{Limit: 1})
	pods.put("red/c", "")
	require.Len(t, red.list(options{}).Items, 3)
	second := red.list(options{Limit: 1, Continue: first.Continue})
	require.Equal(t, []string{"a", "b", ""}, []string{first.Items[0].Name, second.Items[0].Name, second.Continue})
}

// perTenant serves one object for each pod, in the pod's namespace or in that of its label "to".
func perTenant(c *view.Config[pod]) {
	c.Convert = nil
	c.ConvertMany = func(_ *view.Lookup, p pod) ([]runtime.Object, error) {
		if p.Labels["in"] == "poison" {
			return nil, errors.New("poison")
		}
		namespace := p.Namespace
		if to := p.Labels["to"]; to != "" {
			namespace = to
		}
		return []runtime.Object{showing(namespace, p.Name, namespace)}, nil
	}
}

func TestAFailedConversionOfManyFailsOnlyReadsThatCouldHaveItsObjects(t *testing.T) {
	t.Parallel()
	for name, access := range map[string]func(context.Context) (view.Visible, error){"by namespace": byNamespace, "by label": byServedLabel} {
		t.Run(name, func(t *testing.T) {
			pods := storedPods(t)
			pods.put("blue/a", "")
			pods.put("red/a", "")
			c := openAdjusted(t, pods.source, func(c *view.Config[pod]) { perTenant(c); c.Access = access }).await()
			red, blue, admin := c.visitor("red"), c.visitor("blue"), visitor{c, t.Context()}
			open := blue.watch(watchList(options{}))
			fixture.Expect(t, open, "ADDED blue/a", "END")
			pods.put("red/a", "in=poison")

			for _, reader := range []visitor{red, red.in("red"), admin, admin.in("red")} {
				_, err := c.List(reader.ctx, &options{})
				require.True(t, apierrors.IsInternalError(err), "%v", err)
			}
			for _, reader := range []visitor{blue, blue.in("blue"), admin.in("blue")} {
				require.Len(t, reader.list(options{}).Items, 1)
				fixture.Expect(t, reader.watch(watchList(options{})), "ADDED blue/a", "END")
			}
			require.Empty(t, blue.in("red").list(options{}).Items)
			_, err := c.Get(blue.in("blue").ctx, "missing", &metav1.GetOptions{})
			require.True(t, apierrors.IsNotFound(err), "%v", err)
			pods.put("blue/b", "")
			fixture.Expect(t, open, "ADDED blue/b")
		})
	}
}

func TestAFailedConversionReachesEachNamespaceIfObjectsMayCrossThem(t *testing.T) {
	t.Parallel()
	pods := storedPods(t)
	pods.put("red/a", "to=blue")
	met := openAdjusted(t, pods.source, perTenant).await()
	pods.put("red/a", "to=blue,in=poison")
	declared := openAdjusted(t, pods.source, func(c *view.Config[pod]) { perTenant(c); c.AnyNamespace = true }).await()
	for _, c := range []client{met, declared} {
		_, err := c.get("green/missing")
		require.True(t, apierrors.IsInternalError(err), "%v", err)
	}
}

func TestTheCollectorIsNotToldThatAnObjectOfAFailedConversionIsGone(t *testing.T) {
	t.Parallel()
	pods := storedPods(t)
	pods.put("red/a", "to=blue,in=poison")
	c := openAdjusted(t, pods.source, perTenant).await()
	collector := c.visitor(user.KubeControllerManager).in("blue")
	_, err := c.Get(collector.ctx, "a", &metav1.GetOptions{})
	require.True(t, apierrors.IsInternalError(err), "%v", err)

	pods.put("red/a", "")
	_, err = c.Get(collector.ctx, "a", &metav1.GetOptions{})
	require.True(t, apierrors.IsNotFound(err), "%v", err)
}
