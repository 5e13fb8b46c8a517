package inspect

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/internal/base/report"
)

const hostile = "a\x1b[2J\r\npods   forged\tcell\u009b1A\u202e\u2028\x7f\U000e0041\xff"

func hostileReport() report.Report {
	reader := report.Reader{User: hostile, Scope: hostile, Labels: hostile, Fields: hostile}
	return report.Report{Resources: []report.Resource{{
		Name: hostile, Version: hostile, Capability: hostile, Reason: hostile, BadObjects: 1, BadKeys: []string{hostile},
		Indexes: []report.Index{{Name: hostile}}, Scans: []report.Scan{{Reader: reader}}, Behind: []report.Watcher{{Reader: reader}},
		LastRebuild: &report.Rebuild{Cause: hostile, Detail: hostile},
	}}}
}

func requirePrintable(t *testing.T, text string) {
	require.Equal(t, -1, strings.IndexFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }), "%q", text)
}

func TestClientsCannotMoveTheCursorOrForgeARow(t *testing.T) {
	var out strings.Builder
	require.NoError(t, WriteTables(&out, hostileReport()))
	requirePrintable(t, out.String())
	gap := regexp.MustCompile(`  +`)
	var rows []int
	for table := range strings.SplitSeq(strings.TrimSpace(out.String()), "\n\n") {
		lines := strings.Split(table, "\n")[1:]
		rows = append(rows, len(lines)-1)
		require.Len(t, gap.Split(lines[1], -1), len(gap.Split(lines[0], -1)), table)
	}
	require.Equal(t, []int{1, 1, 1, 1, 1, 2}, rows)

	sent, err := json.Marshal(hostileReport())
	require.NoError(t, err)
	out.Reset()
	require.NoError(t, WriteJSON(&out, sent))
	requirePrintable(t, out.String())
	require.JSONEq(t, string(sent), out.String())
}

func TestRowsAreSortedByCostAcrossResources(t *testing.T) {
	resource := func(name string, bytes int64, behind int) report.Resource {
		return report.Resource{Name: name, Capability: "supported", Bytes: report.Bytes{History: bytes}, Behind: []report.Watcher{{Revisions: behind}}}
	}
	var out strings.Builder
	require.NoError(t, WriteTables(&out, report.Report{Resources: []report.Resource{resource("small", 10, 9), resource("large", 2e6, 1)}}))
	require.Regexp(t, `(?s)^Resources\n.*\nlarge +0 +2.0MB .*\nsmall .*\nWatchers.*\nsmall +9 .*\nlarge +1 `, out.String())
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
