package owners

// This file finds the view that the user means. view.UID hashes its plural, so that must be exact.

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

const howToRecord = "run this once while the view is served as it was before the upgrade, so that its names are recorded"

// target is the view whose references are moved.
type target struct {
	resource schema.GroupResource
	// kind is empty if the names are unknown. resource is then as the user spelled it, until guessKind accepts that.
	kind string
	// services serve it, or did. There is at least one.
	services []apiService
}

func (t target) String() string { return t.resource.String() }

func (t target) fullName() string { return t.resource.Resource + "." + t.services[0].name() }

func (t target) isServed() bool {
	return slices.ContainsFunc(t.services, func(s apiService) bool { return s.served })
}

func (t target) checkKind(asked string) error {
	if asked != "" && t.kind != "" && !strings.EqualFold(asked, t.kind) {
		return fmt.Errorf("the kind of %s is %s, not %s", t, t.kind, asked)
	}
	return nil
}

// spelling is NAME, NAME.GROUP or NAME.VERSION.GROUP, in lower case. As in kubectl, NAME.GROUP may cut the group short.
type spelling struct{ name, qualifier string }

func parseSpelling(text string) spelling {
	name, qualifier, _ := strings.Cut(strings.ToLower(text), ".")
	return spelling{name, qualifier}
}

func (s spelling) String() string { return strings.TrimSuffix(s.name+"."+s.qualifier, ".") }

// mayBeIn ignores the version, since a view that is served in any version is not stopped.
func (s spelling) mayBeIn(group string) bool {
	_, afterVersion, _ := strings.Cut(s.qualifier, ".")
	return group == afterVersion || strings.HasPrefix(group, s.qualifier)
}

// scope returns the services that the qualifier selects, and whether it has their whole group.
func (s spelling) scope(services []apiService) (selected []apiService, exact bool) {
	var byPrefix []apiService
	for _, service := range services {
		switch {
		case s.qualifier == service.version.Group, s.qualifier == service.name():
			selected = append(selected, service)
		case strings.HasPrefix(service.version.Group, s.qualifier):
			byPrefix = append(byPrefix, service)
		}
	}
	if selected == nil {
		return byPrefix, false
	}
	return selected, true
}

func (s spelling) matches(r names) bool {
	return slices.Contains([]string{r.Plural, r.Singular, strings.ToLower(r.Kind)}, s.name) || slices.Contains(r.Short, s.name)
}

// resolve refuses a spelling that fits several resources, where kubectl would take the first.
func resolve(asked spelling, services []apiService) (target, error) {
	scope, exact := asked.scope(services)
	matches := map[string]target{}
	for _, service := range scope {
		for _, r := range service.resources {
			if asked.name == "" || !asked.matches(r) {
				continue
			}
			found := target{resource: service.version.WithResource(r.Plural).GroupResource(), kind: r.Kind}
			found.services = servicesOf(found.resource, services)
			if exact && r.Plural == asked.name {
				return found, nil
			}
			matches[found.String()] = found
		}
	}
	candidates := slices.Sorted(maps.Keys(matches))
	switch {
	case len(candidates) == 1:
		return matches[candidates[0]], nil
	case len(candidates) > 1:
		return target{}, fmt.Errorf("%s is ambiguous: use one of %s", asked, strings.Join(candidates, ", "))
	case !exact:
		return target{}, fmt.Errorf("no APIService is known to have %s: give it as PLURAL.VERSION.GROUP, or %s", asked, howToRecord)
	}
	return unknownTarget(asked, scope, services)
}

func servicesOf(resource schema.GroupResource, services []apiService) (found []apiService) {
	for _, service := range services {
		has := slices.ContainsFunc(service.resources, func(r names) bool { return r.Plural == resource.Resource })
		if has && service.version.Group == resource.Group {
			found = append(found, service)
		}
	}
	return found
}

// unknownTarget leaves the name to guessKind, but only if no names are known that could contradict a guess.
func unknownTarget(asked spelling, scope, services []apiService) (target, error) {
	group := scope[0].version.Group
	var known []string
	for _, service := range services {
		if service.version.Group != group {
			continue
		}
		for _, r := range service.resources {
			known = append(known, r.Plural+"."+service.name())
		}
	}
	unknown := target{resource: schema.GroupResource{Group: group, Resource: asked.name}, services: scope}
	if known != nil || unknown.isServed() {
		return target{}, fmt.Errorf("%s is not among the group's resources %v: if it is missing there, %s", asked, known, howToRecord)
	}
	return unknown, nil
}

// guessKind returns the kind in the dependents' references whose regular plural is the resource.
func guessKind(resource schema.GroupResource, dependents []dependent) (string, error) {
	for _, d := range dependents {
		for _, ref := range referencesOf(d.object, resource.Group) {
			if pluralOf(ref.Kind) == resource.Resource {
				return ref.Kind, nil
			}
		}
	}
	return "", fmt.Errorf("nothing matched: %s is stopped, and no reference to that group has a kind whose plural is %q: give the plural, or %s",
		resource.Group, resource.Resource, howToRecord)
}

var (
	takesES  = regexp.MustCompile(`(s|x|z|ch|sh)$`)
	takesIES = regexp.MustCompile(`[^aeiou]y$`)
)

// pluralOf is not meta.UnsafeGuessKindToResource, which makes "gatewaies" and "sandboxs".
func pluralOf(kind string) string {
	singular := strings.ToLower(kind)
	switch {
	case takesES.MatchString(singular):
		return singular + "es"
	case takesIES.MatchString(singular):
		return strings.TrimSuffix(singular, "y") + "ies"
	}
	return singular + "s"
}
