// Package inspect shows a server's report to a person.
package inspect

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/internal/base/report"
)

// maxBytes is above the largest report.
const maxBytes = 64 << 20

// Fetch gets a server's report. It returns the report both parsed and as it was sent.
func Fetch(ctx context.Context, config *rest.Config) (r report.Report, sent []byte, _ error) {
	client, err := rest.UnversionedRESTClientFor(dynamic.ConfigFor(config))
	if err != nil {
		return r, nil, err
	}
	body, err := client.Get().AbsPath(report.Path).Stream(ctx)
	switch {
	case apierrors.IsNotFound(err):
		return r, nil, fmt.Errorf("%s has no %s: its program must mount freshet.DebugHandler", config.Host, report.Path)
	case apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err):
		return r, nil, fmt.Errorf("these credentials may not get %s: %w", report.Path, err)
	case err != nil:
		return r, nil, err
	}
	defer func() { _ = body.Close() }()
	sent, err = io.ReadAll(io.LimitReader(body, maxBytes))
	if err != nil {
		return r, nil, err
	}
	if json.Unmarshal(sent, &r) != nil || r.Resources == nil {
		return r, nil, fmt.Errorf("what %s serves at %s is no report of Freshet", config.Host, report.Path)
	}
	return r, sent, nil
}

// Only limits a report, parsed and as sent, to the caches of one resource. The name may lack its group. A version in
// the name is ignored, because a resource is switched on in all its versions.
func Only(name string, r report.Report, sent []byte) (report.Report, []byte, error) {
	var fields map[string]json.RawMessage
	var raw struct{ Resources []json.RawMessage }
	if err := errors.Join(json.Unmarshal(sent, &fields), json.Unmarshal(sent, &raw)); err != nil {
		return r, nil, err
	}
	limited := report.Report{Time: r.Time, Process: r.Process}
	wanted, _, _ := strings.Cut(strings.ToLower(name), "/")
	var kept []json.RawMessage
	for i, one := range r.Resources {
		plural, _, _ := strings.Cut(one.Name, ".")
		if slices.Contains([]string{plural, one.Name}, wanted) {
			limited.Resources, kept = append(limited.Resources, one), append(kept, raw.Resources[i])
		}
	}
	if len(kept) == 0 {
		return r, nil, fmt.Errorf("the report has no cache of %q. A resource has none if it is off, has no watch cache, or is a custom "+
			"one that nobody has read yet. Names are plurals: look at them without --resource", name)
	}
	fields["resources"], _ = json.Marshal(kept) // They have just been parsed.
	sent, err := json.Marshal(fields)
	return limited, sent, err
}

// WriteJSON indents a report. It keeps the fields of later releases.
func WriteJSON(out io.Writer, sent []byte) error {
	var indented bytes.Buffer
	if err := json.Indent(&indented, sent, "", "  "); err != nil {
		return err
	}
	var text strings.Builder
	for _, r := range strings.TrimSpace(indented.String()) {
		// JSON allows some control characters in strings. None is outside one, but the line's end.
		if r == '\n' || unicode.IsPrint(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	_, err := fmt.Fprintln(out, text.String())
	return err
}

// Printable escapes what could move a terminal's cursor, or start a line or a column.
func Printable(text string) string {
	var safe strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return safe.String()
}
