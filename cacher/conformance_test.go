package cacher_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/internal/testkit/conformance"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
)

func TestConformance(t *testing.T) {
	require.Equal(t, 51, kube137.Conformance.Run(t, conformance.Cached, "", fixture.Etcd))
}

func TestConformanceWithTheSmallestMemoryBound(t *testing.T) {
	smallest := func(c *cacher.Config) { c.Memory = cacher.NewMemoryBound(1) }
	require.Equal(t, 51, kube137.Conformance.Run(t, conformance.Cached, "", fixture.Etcd, smallest))
}
