package collector

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/freshet-io/freshet/view/internal/access"
	"github.com/freshet-io/freshet/view/internal/api"
)

func TestAWatchWaitsForAnOrphaningOnlyAsLongAsItMust(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, in, out := NewOrphanings(0, nil, false), make(chan watch.Event), make(chan watch.Event)
		defer close(in)
		go o.relay(t.Context(), in, out)
		made := 0
		// end orphans a new object, and returns how long its DELETED event takes.
		end := func(holds []string, collectorTakes time.Duration) time.Duration {
			made++
			id := types.NamespacedName{Name: fmt.Sprint(made)}
			obj := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
				Name: id.Name, DeletionTimestamp: new(metav1.Now()), Finalizers: []string{metav1.FinalizerOrphanDependents},
			}}
			o.Observe(api.Conversion{ID: id, Deleting: true, Served: obj, Holds: holds})
			defer time.AfterFunc(collectorTakes, func() { o.MarkSafe(id) }).Stop()
			began := time.Now()
			in <- watch.Event{Type: watch.Deleted, Object: obj}
			<-out
			return time.Since(began)
		}
		const never = time.Hour
		require.Zero(t, end([]string{metav1.FinalizerOrphanDependents}, never))
		require.Equal(t, 3*time.Second, end(nil, 3*time.Second))
		for _, milliseconds := range []time.Duration{10000, 5000, 2500, 1250, 1000, 1000} {
			require.Equal(t, milliseconds*time.Millisecond, end(nil, never))
		}
		time.Sleep(time.Minute)
		require.Equal(t, 10*time.Second, end(nil, never))
	})
}

func TestOnlyAWatchThatMayBeACollectorsWaits(t *testing.T) {
	as := func(name string) context.Context {
		return apirequest.WithUser(t.Context(), &user.DefaultInfo{Name: name})
	}
	o := NewOrphanings(0, access.DefaultControlPlane(), false)
	require.True(t, o.mayBeCollectors(as("someone"), nil))
	require.False(t, o.mayBeCollectors(apirequest.WithNamespace(as("someone"), "ns"), nil))
	require.False(t, o.mayBeCollectors(as("someone"), &metainternal.ListOptions{LabelSelector: labels.SelectorFromSet(labels.Set{"a": "b"})}))
	o.namesCollector = true
	require.False(t, o.mayBeCollectors(as("someone"), nil))
	require.True(t, o.mayBeCollectors(as(user.KubeControllerManager), nil))
	o.collectors = NoneAtView
	require.False(t, o.mayBeCollectors(as(user.KubeControllerManager), nil))
}
