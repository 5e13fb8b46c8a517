package etcd3_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/internal/testkit/conformance"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
)

func TestMain(m *testing.M) { fixture.Main(m) }

func TestConformance(t *testing.T) {
	require.Equal(t, 59, kube137.Conformance.Run(t, conformance.Raw, "", fixture.Etcd))
}
