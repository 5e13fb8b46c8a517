// Package upstream tests Freshet beside k8s.io/apiserver's own storage layer.
package upstream

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/registry/generic/registry"
	apistorage "k8s.io/apiserver/pkg/storage"
	storeerrors "k8s.io/apiserver/pkg/storage/errors"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
)

func TestMain(m *testing.M) {
	fixture.Quiet()
	m.Run()
}

func TestBadInputGetsUpstreamsError(t *testing.T) {
	t.Parallel()
	etcd := rig.Etcd(t, rig.New)
	theirs, _ := kube137.Decorate(t, registry.StorageWithCacher(), fixture.Config(etcd.URL))
	ours, _ := kube137.Decorate(t, freshet.Decorator(), fixture.Config(etcd.URL))
	before := fixture.Put(t, ours, "ns/a", "")
	ctx := t.Context()

	type call func(apistorage.Interface) error
	list := func(key, resourceVersion, token string, match metav1.ResourceVersionMatch) call {
		opts := fixture.At(resourceVersion, "")
		opts.Predicate.Continue = token
		opts.Predicate.Limit = 1
		opts.ResourceVersionMatch = match
		return func(s apistorage.Interface) error { return s.GetList(ctx, key, opts, &example.PodList{}) }
	}
	get := func(key, resourceVersion string) call {
		return func(s apistorage.Interface) error {
			return s.Get(ctx, key, apistorage.GetOptions{ResourceVersion: resourceVersion}, &example.Pod{})
		}
	}
	watch := func(key, resourceVersion string) call {
		return func(s apistorage.Interface) error {
			_, err := s.Watch(ctx, key, fixture.At(resourceVersion, ""))
			return err
		}
	}
	create := func(key string, size int) call {
		pod := fixture.Pod("ns/b", "")
		pod.Spec.Hostname = strings.Repeat("x", size)
		return func(s apistorage.Interface) error { return s.Create(ctx, key, pod, nil, 0) }
	}
	token := func(key string) string {
		token, err := apistorage.EncodeContinue("/pods/"+key, "/pods/", 2)
		require.NoError(t, err)
		return token
	}
	for name, try := range map[string]call{
		"a token that is no base64":       list("/pods", "", "!!", ""),
		"a token that is no JSON":         list("/pods", "", "bm8", ""),
		"a token that climbs":             list("/pods", "", token("../secrets"), ""),
		"a token and a revision":          list("/pods", "2", token("ns/a"), ""),
		"a list at a word":                list("/pods", "soon", "", ""),
		"a list at a negative revision":   list("/pods", "-1", "", ""),
		"a list past 64 bits":             list("/pods", "99999999999999999999", "", ""),
		"an unknown kind of match":        list("/pods", "2", "", "Roughly"),
		"a list that climbs":              list("/pods/../secrets", "", "", ""),
		"a get at a word":                 get("/pods/ns/a", "soon"),
		"a get that climbs":               get("/pods/../secrets/a", ""),
		"a cached get that climbs":        get("/pods/../secrets/a", "0"),
		"a watch from a word":             watch("/pods", "soon"),
		"a watch that climbs":             watch("/pods/..", "0"),
		"a create that climbs":            create("/pods/../secrets/b", 0),
		"a value over etcd's limit":       create("/pods/ns/b", 1800<<10),
		"a value over the client's limit": create("/pods/ns/b", 3<<20),
	} {
		t.Run(name, func(t *testing.T) {
			describe := func(err error) string {
				require.Error(t, err)
				status := responsewriters.ErrorToAPIStatus(storeerrors.InterpretListError(err, fixture.Pods))
				return fmt.Sprint(status.Code, " ", status.Reason, ": ", status.Message)
			}
			require.Equal(t, describe(try(theirs)), describe(try(ours)))
		})
	}
	require.Equal(t, before, fixture.List(t, ours, fixture.At("", "")).ResourceVersion, "nothing was stored")
}
