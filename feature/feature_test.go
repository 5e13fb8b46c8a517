package feature_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/freshet-io/freshet/feature"
)

func TestVersions(t *testing.T) {
	for want, versions := range map[feature.State][]string{
		feature.Supported:   {"3.4.31", "3.4.37", "3.5.13", "3.5.37", "3.6.0-rc.1", "3.7.5", "4.0.0"},
		feature.Unsupported: {"3.3.27", "3.4.30", "3.5.0", "3.5.12", "3.5.13-rc.0", "", "unknown", "3.6"},
	} {
		for _, version := range versions {
			require.Equal(t, want, feature.ForEtcd(map[string]string{"a": version}).State, version)
		}
	}
}

func TestOneOldEndpointDecides(t *testing.T) {
	require.Equal(t,
		feature.Status{State: feature.Unsupported, Reason: "RequestWatchProgress needs etcd 3.4.31+ (3.4 line) or 3.5.13+, but found version 3.5.12"},
		feature.ForEtcd(map[string]string{"a": "3.7.5", "b": "3.5.12", "c": "3.4.31"}))
}

func TestCheckerAnnouncesOnlyChanges(t *testing.T) {
	var checker feature.Checker
	status, changed := checker.RequestWatchProgress()
	require.Equal(t, feature.Unknown, status.State)

	require.False(t, checker.SetRequestWatchProgress(status))
	select {
	case <-changed:
		t.Fatal("the same status was announced")
	default:
	}

	require.True(t, checker.SetRequestWatchProgress(feature.Status{State: feature.Supported}))
	<-changed
	status, _ = checker.RequestWatchProgress()
	require.Equal(t, feature.Supported, status.State)
}
