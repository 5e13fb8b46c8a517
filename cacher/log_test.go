package cacher_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestTheLogHasABadValuesKeyAndNotItsContent(t *testing.T) {
	var log fixture.Log
	log.Capture(t)
	etcd := fixture.Etcd(t, 0)
	_, err := fixture.Client(t, etcd).Put(t.Context(), "/registry/pods/ns/junk", `{"kind":"Pod","apiVersion":"a/b/confidential"}`)
	require.NoError(t, err)
	cache := fixture.Cache(t, fixture.CacheConfig(fixture.Store(t, fixture.Config(etcd))))
	require.ErrorContains(t, cache.GetList(t.Context(), "/pods", fixture.At("0", ""), fixture.NewPodList()), "confidential", "the error quotes the value")
	fixture.Eventually(t, "it is logged", func() bool { return strings.Contains(log.String(), "/registry/pods/ns/junk: it") })
	require.NotContains(t, log.String(), "confidential")
}
