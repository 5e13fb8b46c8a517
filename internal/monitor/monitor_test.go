package monitor

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/freshet-io/freshet/internal/base/corrupt"
	"github.com/freshet-io/freshet/internal/base/report"
)

func TestVersions(t *testing.T) {
	commit := []debug.BuildSetting{{Key: "vcs.revision", Value: "0123456789abcdef"}}
	user := debug.Module{Path: "example.com/server", Version: "v9.0.0"}
	checkout := []*debug.Module{{Path: module, Version: "v0.0.0", Replace: &debug.Module{Path: "../..", Version: "(devel)"}}}
	for want, info := range map[string]debug.BuildInfo{
		"v1.2.3":               {Main: debug.Module{Path: module, Version: "v1.2.3"}},
		"v1.2.4":               {Main: user, Deps: []*debug.Module{{Path: module, Version: "v1.2.4"}}},
		"(devel)":              {Main: user, Deps: checkout, Settings: commit},
		"(devel) 0123456789ab": {Main: debug.Module{Path: module + "/examples/kube-apiserver"}, Deps: checkout, Settings: commit},
	} {
		require.Equal(t, want, versionIn(&info))
	}
}

func TestCausesHaveNoContent(t *testing.T) {
	_, missing := os.Open("/nonexistent/inventory")
	refused := &net.OpError{Op: "dial", Net: "tcp", Err: errors.New("connection refused")}
	for want, err := range map[string]error{
		"no such file":       missing,
		"connection refused": refused,
		"no token":           apierrors.NewUnauthorized("no token"),
		"log has":            apierrors.NewBadRequest("confidential"),
		"server's log":       errors.New("confidential"),
	} {
		cause := CauseOf(fmt.Errorf("at confidential: %w", err))
		require.Contains(t, cause, want)
		require.NotContains(t, cause, "confidential")
	}
	for want, read := range map[string]corrupt.ReadError{
		"key service failed: dial tcp": {Step: corrupt.Transform, Err: fmt.Errorf("confidential: %w", refused)},
		"cannot be decrypted":          {Step: corrupt.Transform, Err: errors.New("confidential")},
		"is compressed":                {Step: corrupt.Transform, Err: corrupt.ErrCompressed},
		"panicked":                     {Step: corrupt.Decode, Err: fmt.Errorf("%w: confidential", corrupt.ErrPanic)},
		"cannot be decoded":            {Step: corrupt.Decode, Err: errors.New("confidential")},
	} {
		read.Key = "/registry/pods/ns/a"
		bad := BadObject("/pods/ns/a", &read)
		require.Equal(t, read.Key, bad.Key)
		require.Contains(t, bad.Cause, want)
		require.NotContains(t, bad.Cause, "confidential")
	}
}

func TestADisabledMetricIsLeftOut(t *testing.T) {
	metrics.SetDisabledMetrics([]string{"freshet_cache_rebuilds_total"})
	defer Open(schema.GroupResource{Resource: "pods"}).Close()
	families, err := legacyregistry.DefaultGatherer.Gather()
	require.NoError(t, err)
	var names []string
	for _, family := range families {
		names = append(names, family.GetName())
	}
	require.Contains(t, names, "freshet_catch_ups_total")
	require.NotContains(t, names, "freshet_cache_rebuilds_total")
}

func TestAReportIsNeverOlderThanItsRequestAndIsShared(t *testing.T) {
	var handler Handler
	require.NotContains(t, string(handler.current()), "newcomers")
	var made atomic.Int64
	recorder := Open(schema.GroupResource{Resource: "newcomers"})
	defer recorder.Close()
	const clients = 50
	recorder.Publish(func(bool) report.Resource {
		made.Add(1)
		return report.Resource{}
	})
	var requests sync.WaitGroup
	for range clients {
		requests.Go(func() { assert.Contains(t, string(handler.current()), "newcomers") })
	}
	requests.Wait()
	require.Less(t, made.Load(), int64(clients/5))
	require.Nil(t, handler.last)
}
