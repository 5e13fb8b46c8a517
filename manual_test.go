package freshet_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

var (
	goBlock    = regexp.MustCompile("(?ms)^ *```go\n(.*?)^ *```")
	codeBlock  = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	link       = regexp.MustCompile(`\]\(([^):]+)\)`)
	heading    = regexp.MustCompile(`(?m)^#+ (.*)$`)
	citedTest  = regexp.MustCompile("`(Test[A-Z]\\w+)`")
	indent     = regexp.MustCompile(`(?m)^[ \t]+`)
	notInSlugs = regexp.MustCompile(`[^\w -]`)
)

// filesEndingIn returns the text of the project's files, by their paths.
func filesEndingIn(t *testing.T, suffix string) map[string]string {
	texts := map[string]string{}
	require.NoError(t, filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != "." && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "node_modules"):
			return fs.SkipDir
		case strings.HasSuffix(path, suffix):
			text, err := os.ReadFile(path)
			texts[path] = string(text)
			return err
		}
		return nil
	}))
	return texts
}

// Each snippet is an excerpt of an example, and the test compiles that example.
func TestTheManualsGoCompiles(t *testing.T) {
	sources := filesEndingIn(t, ".go")
	var packages []string
	for page, text := range filesEndingIn(t, ".md") {
		for _, block := range goBlock.FindAllStringSubmatch(text, -1) {
			example := exampleWith(sources, block[1])
			require.NotEmpty(t, example, "no example has this snippet of %s:\n%s", page, block[1])
			packages = append(packages, filepath.Dir(example))
		}
	}
	require.NotEmpty(t, packages)
	slices.Sort(packages)
	for _, dir := range slices.Compact(packages) {
		compile := exec.CommandContext(t.Context(), "go", "list", "-export", "-test", ".")
		compile.Dir = dir
		output, err := compile.CombinedOutput()
		require.NoError(t, err, "%s: %s", dir, output)
	}
}

// exampleWith returns the first example that has a snippet from the start of a line on, at any indentation.
func exampleWith(sources map[string]string, snippet string) (first string) {
	snippet = "\n" + strings.TrimSpace(indent.ReplaceAllString(snippet, ""))
	for path, source := range sources {
		isExample := strings.HasPrefix(path, "examples/") || strings.HasPrefix(filepath.Base(path), "example")
		if isExample && (first == "" || path < first) && strings.Contains("\n"+indent.ReplaceAllString(source, ""), snippet) {
			first = path
		}
	}
	return first
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages := filesEndingIn(t, ".md")
	var broken []string
	for page, text := range pages {
		for _, match := range link.FindAllStringSubmatch(codeBlock.ReplaceAllString(text, ""), -1) {
			file, anchor, _ := strings.Cut(match[1], "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !slices.Contains(anchorsOf(pages[target]), anchor) {
				broken = append(broken, page+": "+match[1])
			}
		}
	}
	require.Empty(t, broken)
}

func anchorsOf(page string) (anchors []string) {
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		anchors = append(anchors, strings.ReplaceAll(notInSlugs.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return anchors
}

func TestEachTestThatTheManualCitesExists(t *testing.T) {
	var tests strings.Builder
	for _, source := range filesEndingIn(t, "_test.go") {
		tests.WriteString(source)
	}
	var missing []string
	for page, text := range filesEndingIn(t, ".md") {
		for _, match := range citedTest.FindAllStringSubmatch(text, -1) {
			if !strings.Contains(tests.String(), "func "+match[1]+"(") {
				missing = append(missing, page+": "+match[1])
			}
		}
	}
	require.Empty(t, missing)
}
