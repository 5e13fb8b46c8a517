package freshet_test

import (
	"context"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
	"github.com/freshet-io/freshet/view"
)

func matches(t *testing.T, file, pattern string) (all []string) {
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(string(text), -1) {
		all = append(all, match[1])
	}
	require.NotEmpty(t, all)
	return all
}

func TestEachMetricOfAnAlertIsServed(t *testing.T) {
	name := schema.GroupResource{Resource: fixture.Unique(t)}
	defer openView(t, name).Destroy()
	defer monitor.OpenShadow(name).Close()
	named := matches(t, "monitoring/alerts.yaml", `\b((?:freshet|process)_\w+)`)
	require.Subset(t, slices.Collect(maps.Keys(scrape(t))), named)
	require.Subset(t, named, matches(t, "docs/metrics.md", "(?m)^\\| `(freshet_\\w+)[^|]*\\|[^|]+\\| \\w"), "each metric to look closer at has an alert")
	alerts := matches(t, "monitoring/alerts.yaml", `alert: (\w+)`)
	require.Subset(t, matches(t, "monitoring/alerts_test.yaml", `alertname: (\w+)`), alerts)
	require.Subset(t, matches(t, "docs/troubleshooting.md", "`(Freshet\\w+)`"), alerts)
}

func openView(t *testing.T, name schema.GroupResource) *view.View {
	none := func(context.Context) ([]*example.Pod, error) { return nil, nil }
	v, err := view.New(view.Config[*example.Pod]{Source: view.FromPoll(view.Poll[*example.Pod]{List: none}), Resource: name, New: fixture.NewPod, NewList: fixture.NewPodList})
	require.NoError(t, err)
	return v
}

func TestADestroyedStoreLeavesNoSeries(t *testing.T) {
	config := fixture.Config(fixture.Etcd(t, 0))
	config.GroupResource.Resource = fixture.Unique(t)
	series := func() (count int) {
		families, err := legacyregistry.DefaultGatherer.Gather()
		require.NoError(t, err)
		for _, family := range families {
			if strings.HasPrefix(family.GetName(), "freshet_") {
				count += strings.Count(family.String(), `"`+config.GroupResource.Resource+`"`)
			}
		}
		return count
	}
	_, destroyOne := kube137.Decorate(t, freshet.Decorator(), config)
	alone := series()
	require.Positive(t, alone)
	_, destroyOther := kube137.Decorate(t, freshet.Decorator(), config)
	destroyOne()
	destroyOne()
	require.Equal(t, alone, series(), "another version of the resource still has them")
	destroyOther()
	require.Zero(t, series())

	v := openView(t, config.GroupResource)
	require.Greater(t, series(), alone)
	v.Destroy()
	require.Zero(t, series())
}

func TestTheDebugHandlerShowsNoContent(t *testing.T) {
	etcd := fixture.Etcd(t, 0)
	config := fixture.Config(etcd)
	config.GroupResource.Resource = fixture.Unique(t)
	store, _ := kube137.Decorate(t, freshet.Decorator(), config)
	fixture.Put(t, store, "ns/a", "word=confidential")
	_, err := fixture.Client(t, etcd).Put(t.Context(), "/registry/pods/ns/bad", `{"kind":"confidential"}`)
	require.NoError(t, err)
	require.ErrorContains(t, store.GetList(t.Context(), "/pods", fixture.At("", ""), fixture.NewPodList()), "confidential")

	answer := httptest.NewRecorder()
	freshet.DebugHandler().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/debug/freshet", nil))
	require.Contains(t, answer.Body.String(), `"bad":[{"key":"/registry/pods/ns/bad","cause":"its kind or version is missing, or unknown to the server"}]`)
	require.NotContains(t, answer.Body.String(), "confidential")
	answer = httptest.NewRecorder()
	freshet.DebugHandler().ServeHTTP(answer, httptest.NewRequest(http.MethodPost, "/debug/freshet", nil))
	require.Equal(t, http.StatusMethodNotAllowed, answer.Code)
}
