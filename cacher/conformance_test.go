package cacher_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/internal/testkit/conformance"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestConformance(t *testing.T) {
	require.Equal(t, 51, conformance.Run(t, conformance.Cached, "", fixture.Etcd))
}
