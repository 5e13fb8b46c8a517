package view_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

func TestRenameOnAStore(t *testing.T) {
	t.Parallel()
	// Reversing a name upsets the order. Upper case would not come back, so it is outside.
	reverse := func(name string) (string, bool) {
		letters := []byte(strings.ToLower(name))
		slices.Reverse(letters)
		return string(letters), true
	}
	store := fixture.Store(t, fixture.Config(fixture.Etcd(t, 0)))
	from := fixture.Put(t, store, "tenant-ns/az", "")
	for _, id := range []string{"tenant-ns/by", "tenant-ns/BY", "system/cx"} {
		fixture.Put(t, store, id, "")
	}
	c := readyWith(t, view.FromStore[pod](store), func(c *view.Config[pod]) {
		c.Rename = view.Rename{Name: view.Mapping{ToView: reverse, ToSource: reverse}, Namespace: view.Prefix("tenant-")}
	})
	ids, meta := c.list(options{})
	require.Equal(t, []string{"ns/yb", "ns/za"}, ids)
	w := c.watch(options{ResourceVersion: from})
	fixture.Delete(t, store, "system/cx")
	fixture.Delete(t, store, "tenant-ns/az")
	fixture.Expect(t, w, "ADDED ns/yb", "DELETED ns/za")

	// This revision is from before the view's start, so the store answers.
	past := options{ResourceVersion: fmt.Sprint(fixture.Revision(t, meta.ResourceVersion) - 1), ResourceVersionMatch: metav1.ResourceVersionMatchExact, Limit: 1}
	first, meta := c.list(past)
	require.Equal(t, []string{"ns/yb", "ns/za"}, append(first, c.ids(options{Continue: meta.Continue})...))
	past.FieldSelector = pinned("ns/za", "").FieldSelector
	require.Equal(t, []string{"ns/za"}, c.ids(past))
}

func TestAccessHoldsWhereTheStoreAnswers(t *testing.T) {
	t.Parallel()
	store := fixture.Store(t, fixture.Config(fixture.Etcd(t, 0)))
	fixture.Put(t, store, "ns/a", "in=red")
	past := fixture.Put(t, store, "ns/b", "in=blue")
	fixture.Put(t, store, "ns/c", "in=red")
	c := readyWith(t, view.FromStore[pod](store), func(c *view.Config[pod]) {
		c.Access = func(ctx context.Context) (view.Visible, error) {
			who, known := apirequest.UserFrom(ctx)
			if !known {
				return nil, apierrors.NewUnauthorized("who?")
			}
			return func(l labels.Labels, _ fields.Fields) bool { return l.Get("out") == who.GetName() }, nil
		}
	})
	_, err := c.List(t.Context(), nil)
	require.True(t, apierrors.IsUnauthorized(err))
	red := apirequest.WithUser(t.Context(), &user.DefaultInfo{Name: "red"})
	obj, err := c.List(red, &options{ResourceVersion: past, ResourceVersionMatch: metav1.ResourceVersionMatchExact, Limit: 1})
	require.NoError(t, err)
	list := obj.(*metav1.PartialObjectMetadataList)
	require.Len(t, list.Items, 1)
	require.Equal(t, metav1.ListMeta{ResourceVersion: past}, list.ListMeta)
}

func TestPrivateObjectsAndTheHistorysSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, set := range []bool{false, true} {
			c, poll := feed(t, func(c *view.Config[pod]) {
				c.SharedEvents = true
				if set {
					c.PrivateObjects, c.HistoryBytes = true, 1
				}
			})
			poll(nil)
			_, before := c.list(options{})
			poll(pods("ns/a", "ns/b"))
			_, plain := (<-c.watch(options{}).ResultChan()).Object.(*served)
			require.Equal(t, set, plain)
			resumed := fixture.Next(t, c.watch(options{ResourceVersion: before.ResourceVersion}))
			require.Equal(t, set, resumed.Type == watch.Error)
		}
	})
}

func TestFromRegistryWorksOnEitherStorage(t *testing.T) {
	t.Parallel()
	for keepsRevisions, decorator := range map[bool]generic.StorageDecorator{true: freshet.Decorator(), false: generic.UndecoratedStorage} {
		store := fixture.Registry()
		stored := generic.RESTOptions{StorageConfig: fixture.Config(fixture.Etcd(t, 0)), Decorator: decorator, ResourcePrefix: "/pods"}
		require.NoError(t, store.CompleteWithOptions(&generic.StoreOptions{RESTOptions: stored}))
		t.Cleanup(store.Destroy)
		fixture.Put(t, store.Storage.Storage, "ns/a", "")
		w := ready(t, view.FromRegistry[pod](store)).watch(options{})
		fixture.Expect(t, w, "ADDED ns/a")
		written := fixture.Put(t, store.Storage.Storage, "ns/b", "")
		require.Equal(t, keepsRevisions, fixture.Expect(t, w, "ADDED ns/b").Object.(*served).ResourceVersion == written)
	}
}

func TestWithAccessAFailedLookUpQuotesNothing(t *testing.T) {
	t.Parallel()
	outside := newInventory()
	outside.lookUpErr = errors.New("the secret of blue")
	c := readyWith(t, outside.source(time.Hour), func(c *view.Config[pod]) {
		c.Access = func(context.Context) (view.Visible, error) { return nil, nil }
	})
	_, err := c.get("ns/a")
	require.True(t, apierrors.IsServiceUnavailable(err))
	require.NotContains(t, err.Error(), "secret")
}
