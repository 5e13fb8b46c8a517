//go:build kube

package kube

// This file compares what the two binaries give and take, apart from the API.

import (
	"encoding/json"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/version"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func stockBinary(t testing.TB) string { return kubeBinary(t, rig.KubeStock) }
func ourBinary(t testing.TB) string   { return kubeBinary(t, rig.KubeOnFreshet) }

func kubeBinary(t testing.TB, main string) string {
	binary, err := rig.KubeBinary(main)
	require.NoError(t, err)
	return binary
}

// captured returns each different first group of a pattern's matches, less those that name Freshet.
func captured(pattern, text string) (all []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		if !strings.Contains(strings.ToLower(match[1]), "freshet") {
			all = append(all, match[1])
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func TestTheCommandLineIsTheStockOne(t *testing.T) {
	type outcome struct {
		code int
		text string
	}
	ownSection := regexp.MustCompile(`(?s)Freshet flags:\n\n.*?\n\n`)
	header := regexp.MustCompile(`(?m)^[IWE]\d{4} .*?\] |/TestThe\w+/\d+`)
	run := func(binary string, args []string) outcome {
		command := exec.Command(binary, append([]string{"--advertise-address=127.0.0.1", "--cert-dir", t.TempDir()}, args...)...)
		out, _ := command.CombinedOutput()
		return outcome{command.ProcessState.ExitCode(), header.ReplaceAllString(ownSection.ReplaceAllString(string(out), ""), "")}
	}
	// Without etcd, neither gets as far as serving.
	for want, args := range map[string][]string{
		"Global flags:":                    {"--help"},
		"unknown flag":                     {"--nonsense"},
		"does not take any arguments":      {"word"},
		"--etcd-servers must be specified": {""},
		"can not be negative":              {"--max_requests_inflight=-1"},
		"unrecognized feature gate":        {"--feature-gates=Nonsense=true"},
		"not between":                      {"--emulated-version=1.20"},
		"must match major/minor/patch":     {"--version=v9.9.9"},
		"Kubernetes v0.0.0-mine":           {"--version=v0.0.0-mine", "--version"},
		`GitVersion:"v0.0.0-mine"`:         {"--version=v0.0.0-mine", "--version=raw"},
		"Unsupported log format":           {"--logging-format=nonsense"},
	} {
		theirs := run(stockBinary(t), args)
		assert.Contains(t, theirs.text, want)
		assert.Equal(t, theirs, run(ourBinary(t), args), args)
	}
}

func TestOffGivesWhatTheStockServerDoes(t *testing.T) {
	start := func(binary string, flags ...string) *rig.Server {
		server, err := rig.StartKube(binary, t.TempDir(), rig.Etcd(t, rig.New).URL,
			append(flags, "-v=1", "--max_requests_inflight=100", "--version=v0.0.0-mine", "")...)
		require.NoError(t, err)
		t.Cleanup(server.Kill)
		return server
	}
	ours, stock := start(ourBinary(t), "--freshet-mode=off"), start(stockBinary(t))
	raw := func(s *rig.Server, path string) string { return s.RunKubectl(t, "get", "--raw", path) }

	var ourVersion, stockVersion version.Info
	require.NoError(t, json.Unmarshal([]byte(raw(ours, "/version")), &ourVersion))
	require.NoError(t, json.Unmarshal([]byte(raw(stock, "/version")), &stockVersion))
	require.Equal(t, "v0.0.0-mine", stockVersion.GitVersion)
	require.Equal(t, stockVersion, ourVersion)

	// Each server has ports and files of its own.
	own := regexp.MustCompile(`/TestOff\w+/\d+|127\.0\.0\.1:\d+|secure-port="\d+`)
	flags := func(s *rig.Server) []string {
		return captured(`\] (FLAG: .*)`, own.ReplaceAllString(s.Stderr.String(), ""))
	}
	require.Contains(t, flags(stock), `FLAG: --max-requests-inflight="100"`)
	require.Equal(t, flags(stock), flags(ours))
	require.Contains(t, ours.Stderr.String(), `FLAG: --freshet-mode="off"`)
	require.Equal(t, captured(`(?m)^([\w-]+)[:= ]`, raw(stock, "/flagz")), captured(`(?m)^([\w-]+)[:= ]`, raw(ours, "/flagz")))

	// Goroutines log in any order. So each line from before one server's last API is built must be somewhere in the other's log.
	messages := func(log string) []string {
		log = regexp.MustCompile(`\d+`).ReplaceAllString(own.ReplaceAllString(byTiming.ReplaceAllString(log, ""), ""), "")
		return captured(`(?m)^[IW][^\]]*\] (.+)`, log)
	}
	startOf := func(s *rig.Server) []string {
		before, _, built := strings.Cut(s.Stderr.String(), "Adding GroupVersion apiregistration.k8s.io")
		require.True(t, built)
		return messages(before)
	}
	require.Regexp(t, `"Golang settings".*Version: v..-mine`, strings.Join(startOf(stock), " "))
	require.Subset(t, messages(ours.Stderr.String()), startOf(stock))
	require.Subset(t, messages(stock.Stderr.String()), startOf(ours))

	// A metric shows once it has a series, and some get their first only after seconds.
	names := func(s *rig.Server) []string { return captured(`(?m)^# TYPE (.*)`, raw(s, "/metrics")) }
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		theirs := names(stock)
		assert.Subset(c, theirs, []string{"kubernetes_build_info gauge", "kubernetes_feature_enabled gauge", "version_info gauge", "informer_queued_items gauge"})
		assert.Equal(c, theirs, names(ours))
	}, 4*fixture.Timeout, fixture.Timeout/30)
}

// byTiming matches the lines that have a duration, or that only a slow start has.
var byTiming = regexp.MustCompile(`(?m)^.* (cacher|trace|logging|reflector|store|shared_informer|feature_support_checker)\.go:.*$`)
