package owners

import (
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func service(group, version string, served bool, resources ...names) apiService {
	return apiService{version: schema.GroupVersion{Group: group, Version: version}, served: served, resources: resources}
}

var (
	applications = names{Plural: "applications", Singular: "application", Short: []string{"app"}, Kind: "Application"}
	people       = names{Plural: "people", Singular: "someone", Kind: "Person"}
)

// resolveAmong filters the services as a run does.
func resolveAmong(text string, all ...apiService) (target, error) {
	asked := parseSpelling(text)
	var services []apiService
	for _, s := range all {
		if asked.mayBeIn(s.version.Group) {
			services = append(services, s)
		}
	}
	return resolve(asked, services)
}

func TestKubectlsSpellingsGiveThePlural(t *testing.T) {
	for want, spellings := range map[string][]string{
		"applications": {
			"applications", "application", "app", "Application", "APPLICATIONS", "app.apps", "applications.apps.example.com",
			"application.v1.apps.example.com", "Application.v1.apps.example.com", "APP.V1.Apps.Example.com",
		},
		"people": {"people", "someone", "Person.apps.example.com"},
	} {
		for _, text := range spellings {
			found, err := resolveAmong(text, service("apps.example.com", "v1", false, applications, people), service("metrics.k8s.io", "v1", false))
			require.NoError(t, err, text)
			require.Equal(t, want+".v1.apps.example.com", found.fullName(), text)
			require.NotEmpty(t, found.kind, text)
		}
	}
}

func TestADoubtfulSpellingIsRefused(t *testing.T) {
	services := []apiService{
		service("apps.example.com", "v1", false, applications, people),
		service("apps.example.com", "v2", false),
		service("apps.example.com.au", "v1", true, applications),
		service("unrecorded.example.com", "v1", false),
		service("empty.example.com", "v1", true),
	}
	for text, want := range map[string]string{
		"app":                              "use one of applications.apps.example.com, applications.apps.example.com.au",
		"persons.v1.apps.example.com":      "people.v1.apps.example.com",
		"persons.v2.apps.example.com":      "people.v1.apps.example.com",
		"applications.v3.apps.example.com": "no APIService",
		"deployments.v1.apps":              "no APIService",
		"gadgets":                          "no APIService",
		"gadgets.unrecorded":               "no APIService",
		"gadgets.empty.example.com":        "is not among",
	} {
		_, err := resolveAmong(text, services...)
		require.ErrorContains(t, err, want, text)
	}
	found, err := resolveAmong("app.apps.example.com", services...)
	require.NoError(t, err, "a whole group is not the start of another")
	require.Equal(t, "applications.apps.example.com", found.String())
}

func TestAViewIsServedIfAnyVersionIs(t *testing.T) {
	for _, recorded := range [][]names{{applications}, nil} {
		found, err := resolveAmong("applications.v1.apps.example.com",
			service("apps.example.com", "v1", false, recorded...), service("apps.example.com", "v2", true, applications))
		if recorded == nil {
			require.ErrorContains(t, err, "applications.v2.apps.example.com")
		} else {
			require.NoError(t, err)
			require.True(t, found.isServed())
		}
	}
}

func TestOnlyARegularPluralIsGuessed(t *testing.T) {
	for kind, c := range map[string]struct{ plural, wrong string }{
		"Application": {"applications", "application"},
		"Gateway":     {"gateways", "gatewaies"},
		"Policy":      {"policies", "policys"},
		"Sandbox":     {"sandboxes", "sandboxs"},
		"Ingress":     {"ingresses", "ingress"},
	} {
		dependents := []dependent{ownedBy(metav1.OwnerReference{APIVersion: "example.com/v1", Kind: kind})}
		guessed, err := guessKind(schema.GroupResource{Group: "example.com", Resource: c.plural}, dependents)
		require.NoError(t, err)
		require.Equal(t, kind, guessed)
		_, err = guessKind(schema.GroupResource{Group: "example.com", Resource: c.wrong}, dependents)
		require.ErrorContains(t, err, "nothing matched")
	}
}
