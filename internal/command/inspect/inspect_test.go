package inspect

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/internal/base/report"
)

const hostile = "a\x1b[2J\r\npods   forged\tcell\u009b1A\u202e\u2028\x7f\U000e0041\xff"

func hostileReport(text string) report.Report {
	reader := report.Reader{User: text, UserAgent: text, Address: text, ForwardedFor: text, Scope: text, Labels: text, Fields: text}
	return report.Report{Process: report.Process{Program: text, Host: text, Version: text, Modes: text}, Resources: []report.Resource{{
		Name: text, Version: text, Capability: text, Reason: text, SourceError: text, BadObjects: 1, Bad: []report.BadObject{{Key: text, Cause: text}},
		Indexes: []report.Index{{Name: text}}, Scans: []report.Scan{{Reader: reader}}, Behind: []report.Watcher{{Reader: reader}},
		LastRebuild: &report.Rebuild{Cause: text, Detail: text},
		Shadow:      &report.Shadow{Events: report.Comparisons{Compared: 1e15}, Last: &report.Difference{Kind: text, Key: text, What: text, Field: text}},
	}}}
}

func written(t *testing.T, r report.Report) string {
	var out strings.Builder
	require.NoError(t, Write(&out, r, "https://server"))
	return out.String()
}

func requirePrintable(t *testing.T, text string) {
	require.Equal(t, -1, strings.IndexFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }), "%q", text)
}

func TestNoTextMovesTheCursorForgesALineOrPasses100Columns(t *testing.T) {
	ownLines := func(text string) (count int) {
		for line := range strings.Lines(written(t, hostileReport(text))) {
			requirePrintable(t, line)
			require.LessOrEqual(t, utf8.RuneCountInString(line)+strings.Count(line, "界"), 101, line)
			if !strings.HasPrefix(line, continuation) {
				count++
			}
		}
		return count
	}
	for _, text := range []string{hostile, strings.Repeat("x", 1024), strings.Repeat("界", 80), strings.Repeat("a ", 128), strings.Repeat(" ", 256)} {
		require.Equal(t, ownLines("plain"), ownLines(text), text)
	}

	var out strings.Builder
	sent, err := json.Marshal(hostileReport(hostile))
	require.NoError(t, err)
	require.NoError(t, WriteJSON(&out, sent))
	requirePrintable(t, out.String())
	require.JSONEq(t, string(sent), out.String())
}

func healthy(name string, bytes int64) report.Resource {
	return report.Resource{Name: name, Ready: true, Capability: "supported", Objects: 2, Bytes: report.Bytes{History: bytes}}
}

func TestTheVerdictComesFirstAndTheDearestRowsNext(t *testing.T) {
	small, large := healthy("small", 10), healthy("large", 2e6)
	small.Behind, large.Behind = []report.Watcher{{Revisions: 9}}, []report.Watcher{{Revisions: 1}}
	require.Regexp(t, `(?s)^Healthy. 2 caches with 4 objects and 0 watchers.\nMemory: 2.0MB .*behind\n  small: 9 .*\n  large: 1 .*Resources\n.*\nlarge +2 +2.0MB .*\nsmall `,
		written(t, report.Report{Resources: []report.Resource{small, large}}))
}

func TestEachProblemIsSaidOnce(t *testing.T) {
	for want, spoil := range map[string]func(*report.Resource){
		"still filling, because etcd is away": func(r *report.Resource) { r.Ready, r.SourceError = false, "etcd is away" },
		"still filling: it has read 7":        func(r *report.Resource) { r.Ready, r.ObjectsRead = false, 7 },
		"cut off, because etcd is away":       func(r *report.Resource) { r.CutOff, r.SourceError = true, "etcd is away" },
		"behind its source for 4.0s":          func(r *report.Resource) { r.LagSeconds = 4 },
		"1 object cannot be read":             func(r *report.Resource) { r.BadObjects = 1 },
		"watch-list is unsupported: old":      func(r *report.Resource) { r.Capability, r.Reason = "unsupported", "old" },
		"a watcher is over 10 s behind":       func(r *report.Resource) { r.Behind = []report.Watcher{{Seconds: 11}} },
		"the shadow has stopped":              func(r *report.Resource) { r.Shadow = &report.Shadow{Panicked: true} },
		"the shadow has differed":             func(r *report.Resource) { r.Shadow = &report.Shadow{Last: &report.Difference{}} },
	} {
		var r report.Report
		for _, name := range strings.Fields("a b c d e") {
			one := healthy(name, 0)
			spoil(&one)
			r.Resources = append(r.Resources, one)
		}
		require.Regexp(t, `(?s)^1 problem\. .*\nProblems\n  Each of a, b, c and 2 more: `+want, written(t, r))
	}
}

func TestOneResourceKeepsTheFieldsOfLaterReleases(t *testing.T) {
	sent := []byte(`{"later":1,"resources":[{"name":"pods"},{"name":"deployments.apps","later":2}]}`)
	var all report.Report
	require.NoError(t, json.Unmarshal(sent, &all))
	for _, name := range []string{"deployments", "Deployments.apps", "deployments.apps/v9"} {
		one, limited, err := Only(name, all, sent)
		require.NoError(t, err)
		require.Equal(t, all.Resources[1:], one.Resources)
		require.JSONEq(t, `{"later":1,"resources":[{"name":"deployments.apps","later":2}]}`, string(limited))
	}
	_, _, err := Only("pod", all, sent)
	require.ErrorContains(t, err, `no cache of "pod"`)
}

func TestAServerWithoutAReportIsNamed(t *testing.T) {
	for want, handler := range map[string]http.HandlerFunc{
		"must mount":   http.NotFound,
		"is no report": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"paths":[]}`) },
	} {
		server := httptest.NewServer(handler)
		_, _, err := Fetch(t.Context(), &rest.Config{Host: server.URL})
		server.Close()
		require.ErrorContains(t, err, want)
	}
}

func shadowed(name, version string, verdict report.Verdict) report.Resource {
	r := healthy(name, 0)
	r.Version, r.Shadow = version, &report.Shadow{Verdict: verdict, Reason: "it is early", UpstreamBytes: 5e6, FreshetBytes: 2e6}
	if verdict == report.Differs {
		r.Shadow.Last = &report.Difference{Key: "/" + name}
	}
	return r
}

func TestOnlyWhatIsAlikeInEachVersionIsSwitchedOn(t *testing.T) {
	r := report.Report{Process: report.Process{Modes: "shadow, leases=off, pods=shadow", HeapBytes: 90e6}, Resources: []report.Resource{
		shadowed("pods", "", report.Alike), shadowed("a;reboot", "", report.Alike),
		shadowed("widgets", "v1", report.Alike), shadowed("widgets", "v2", report.NotYetCompared), shadowed("widgets", "v3", report.Alike),
		shadowed("older", "", ""),
	}}
	require.EqualError(t, VerdictsOf(r).Err(), "not yet compared: older, widgets")
	require.Regexp(t, `(?s)^Not yet compared\. .*2 alike, 0 differing, 2 not yet compared.*90.0MB.*save about 18.0MB.*widgets/v2, older: it is early`+
		`.*\n--freshet-resource-modes=leases=off,pods=on\n$`, written(t, r))

	r.Resources = append(r.Resources, shadowed("pods", "v2", report.Differs))
	require.ErrorIs(t, VerdictsOf(r).Err(), ErrDiffers)
	require.NotContains(t, written(t, r), "pods=on")

	require.NoError(t, VerdictsOf(report.Report{Resources: r.Resources[:1]}).Err())
	require.ErrorIs(t, VerdictsOf(report.Report{Resources: []report.Resource{healthy("pods", 0)}}).Err(), errNoShadow)
}

func TestNoDifferenceIsCutFromThePage(t *testing.T) {
	var r report.Report
	for i := range 3 * report.MaxRows {
		r.Resources = append(r.Resources, shadowed("r"+number(i), "", report.Differs))
	}
	require.Equal(t, len(r.Resources), strings.Count(written(t, r), "key: /r"))
}

func TestAProofFromBeforeTheWaitDoesNotCount(t *testing.T) {
	r := report.Report{Time: time.Now(), Resources: []report.Resource{shadowed("pods", "", report.Alike)}}
	r.Resources[0].Shadow.AsOf = r.Time
	RequireProofSince(r, r.Time)
	require.NoError(t, VerdictsOf(r).Err())
	RequireProofSince(r, r.Time.Add(time.Second))
	require.EqualError(t, VerdictsOf(r).Err(), "not yet compared: pods")
	require.NotContains(t, written(t, r), "pods=on")
}

func TestCRDsWithoutACacheAreCounted(t *testing.T) {
	r := report.Report{Resources: []report.Resource{
		shadowed("customresourcedefinitions.apiextensions.k8s.io", "", report.Alike), shadowed("widgets", "v1", report.Alike), shadowed("widgets", "v2", report.Alike),
	}}
	require.Contains(t, written(t, r), "no verdict: 1 of 2 CRDs.")
	r.Resources = append(r.Resources, shadowed("gizmos", "v1", report.Alike))
	require.NotContains(t, written(t, r), "no verdict")
}
