package simulation

// This file is the model: what the source held at each revision, and what a client must see of that.

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/storage"
)

const prefix = "/pods/"

// ids is in key order. Some start with others, to catch a range that takes in too much.
var ids = [...]string{"a/x", "a/xy", "a/y", "ab/x", "ab/y", "b/x", "b/y", "z/restored"}

// marker is the key that the first write after a restore goes to. No other write does,
// so each state after a restore differs from the lost one of the same revision.
const marker = len(ids) - 1

// object is one version of a pod. The zero value is a missing one.
type object struct {
	id       string
	revision int64
	// serial differs between any two versions, even across a restore.
	serial    int
	app, tier string
}

func (o object) exists() bool { return o.id != "" }

func (o object) String() string { return fmt.Sprintf("%s@%d#%d", o.id, o.revision, o.serial) }

func (o object) pod() *example.Pod {
	pod := fixture.Pod(o.id, "")
	pod.ResourceVersion = strconv.FormatInt(o.revision, 10)
	pod.Generation = int64(o.serial)
	pod.Spec.NodeName = o.tier
	if o.app != "" {
		pod.Labels = map[string]string{"app": o.app}
	}
	return pod
}

func objectOf(pod *example.Pod) object {
	revision, _ := strconv.ParseInt(pod.ResourceVersion, 10, 64) // The model has no object at revision zero.
	return object{id: pod.Namespace + "/" + pod.Name, revision: revision, serial: int(pod.Generation), app: pod.Labels["app"], tier: pod.Spec.NodeName}
}

// state has an object for each of ids.
type state [len(ids)]object

// timeline maps each revision, from 1 on, to its state. A restore starts another timeline.
type timeline map[int64]state

func (t timeline) head() int64 { return int64(len(t)) }

// lastChange is the last revision that changed a pod.
func (t timeline) lastChange() int64 {
	revision := t.head()
	for revision > 1 && t[revision] == t[revision-1] {
		revision--
	}
	return revision
}

// selection is what a request asks for. Its matching shares no code with the cache's.
type selection struct {
	scope storage.Range
	// apps is nil, or has the values that the label may have. An empty one stands for no label.
	apps []string
	// label is the selector that means the same.
	label string
	// tier, unless empty, is the node's name.
	tier string
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomSelection(random *rand.Rand) selection {
	s := pick(random,
		selection{}, selection{}, selection{},
		selection{label: "app=1", apps: []string{"1"}},
		selection{label: "app in (1,2)", apps: []string{"1", "2"}},
		selection{label: "app!=2", apps: []string{"", "1"}})
	s.tier = pick(random, "", "", "", "front")
	s.scope = storage.Range{Key: prefix + pick(random, "", "", "", "a/", "b/"), Recursive: true}
	if random.IntN(8) == 0 {
		s.scope = storage.Range{Key: prefix + pick(random, ids[:]...)}
	}
	return s
}

func (s selection) String() string {
	return strings.Join(strings.Fields(s.scope.Key+" "+s.label+" "+s.tier), " ")
}

func (s selection) options() apistorage.ListOptions {
	opts := apistorage.ListOptions{Recursive: s.scope.Recursive, Predicate: fixture.At("", s.label).Predicate}
	if s.tier != "" {
		opts.Predicate.Field = fields.OneTermEqualSelector("spec.nodeName", s.tier)
	}
	return opts
}

func (s selection) matches(o object) bool {
	inScope := o.exists() && s.scope.Contains(prefix+o.id)
	return inScope && (s.apps == nil || slices.Contains(s.apps, o.app)) && (s.tier == "" || s.tier == o.tier)
}

// objects returns what a list has.
func (s selection) objects(at state) []object {
	return slices.DeleteFunc(at[:], func(o object) bool { return !s.matches(o) })
}

// event is what a watch sends. A bookmark's object has only a revision.
type event struct {
	kind watch.EventType
	object
}

// endOfInitial is the kind of the bookmark that ends a watch-list's initial events.
const endOfInitial watch.EventType = "END"

func (e event) String() string { return fmt.Sprint(e.kind, " ", e.object) }

// events returns those of the revisions after a start.
func (s selection) events(t timeline, start int64) (events []event) {
	for revision := start + 1; revision <= t.head(); revision++ {
		before, after := t[revision-1], t[revision]
		for i := range ids {
			if before[i] == after[i] {
				continue
			}
			switch was, is := s.matches(before[i]), s.matches(after[i]); {
			case was && is:
				events = append(events, event{watch.Modified, after[i]})
			case is:
				events = append(events, event{watch.Added, after[i]})
			case was:
				gone := before[i]
				gone.revision = revision
				events = append(events, event{watch.Deleted, gone})
			}
		}
	}
	return events
}
