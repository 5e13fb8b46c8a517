package serve

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	apistorage "k8s.io/apiserver/pkg/storage"
	"k8s.io/utils/lru"
	"pgregory.net/rapid"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/cache/eventlog"
	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/internal/cache/replica"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/object"
	"github.com/freshet-io/freshet/storage"
)

type (
	model = *metav1.PartialObjectMetadata
	plain = map[string]model // the model of a state
)

var errUnreadable = errors.New("unreadable")

var (
	genKey = rapid.Custom(func(t *rapid.T) string {
		return "/r/" + rapid.SampledFrom([]string{"a", "ab", "b"}).Draw(t, "namespace") + "/" + rapid.SampledFrom([]string{"x", "xy", "y", "z"}).Draw(t, "name")
	})
	genLabels = rapid.MapOf(rapid.SampledFrom([]string{"app", "tier"}), rapid.SampledFrom([]string{"", "1", "2"}))
	genScope  = rapid.OneOf(
		rapid.Map(rapid.SampledFrom([]string{"/r/", "/r/", "/r/a/", "/r/b/"}), func(key string) storage.Range { return storage.Range{Key: key, Recursive: true} }),
		rapid.Map(genKey, func(key string) storage.Range { return storage.Range{Key: key} }))
	genPredicate = rapid.Custom(func(t *rapid.T) apistorage.SelectionPredicate {
		label, err := labels.Parse(rapid.SampledFrom([]string{
			"", "", "app=1", "app=", "app!=1", "app", "!tier", "app in (1,2)", "app in (,2),tier=1", "app=1,app=2", "tier notin (2)",
		}).Draw(t, "labels"))
		require.NoError(t, err)
		field := rapid.SampledFrom([]string{"", "", "metadata.name=x", "metadata.name!=x", "metadata.namespace=ab", "absent="}).Draw(t, "fields")
		return apistorage.SelectionPredicate{Label: label, Field: fields.ParseSelectorOrDie(field), GetAttrs: apistorage.DefaultNamespaceScopedAttr}
	})
	genAttribute = rapid.SampledFrom([]index.Attribute{{Name: "app", Label: true}, {Name: "tier", Label: true}, index.Name, {Name: "absent"}})
)

// machine drives the replica, its reads and its watchers on one goroutine, beside plain maps.
type machine struct {
	server  *Server
	replica *replica.Replica
	epoch   int
	// states has the content at each revision.
	states []plain
	// spoiled has the versions that came as bad items, and unreadable those of them that were never healed.
	spoiled, unreadable map[model]bool
	followers           []*follower
}

type follower struct {
	eventFilter
	cursor   *eventlog.Cursor
	pred     apistorage.SelectionPredicate
	position int64
	woken    bool
}

func show(obj runtime.Object) string {
	o := obj.(model)
	return fmt.Sprint(o.Namespace, "/", o.Name, "@", o.ResourceVersion, o.Labels)
}

func selects(t *rapid.T, pred apistorage.SelectionPredicate, obj model) bool {
	if obj == nil {
		return false
	}
	matches, err := pred.Matches(obj)
	require.NoError(t, err)
	return matches
}

func (m *machine) head() int64 { return int64(len(m.states) - 1) }

// write makes one revision. Without changes, that is progress.
func (m *machine) write(t *rapid.T) {
	state, revision := maps.Clone(m.states[m.head()]), storage.Revision{Number: m.head() + 1}
	for _, key := range slices.Sorted(slices.Values(rapid.SliceOfNDistinct(genKey, 0, 4, rapid.ID).Draw(t, "keys"))) {
		change := storage.Change{Key: key, Created: state[key] == nil}
		if !change.Created && rapid.Bool().Draw(t, "delete") {
			delete(state, key)
		} else {
			parts := strings.Split(key, "/")
			state[key] = &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
				Namespace: parts[2], Name: parts[3], Labels: genLabels.Draw(t, "labels"), ResourceVersion: strconv.FormatInt(revision.Number, 10),
			}}
			change.Item = &storage.Item{Stamp: storage.Stamp{Key: key, Revision: revision.Number}, Size: 100, Object: state[key].DeepCopy()}
			if rapid.IntRange(0, 15).Draw(t, "fault") == 15 {
				change.Item.Object, change.Item.Err = nil, errUnreadable
				m.spoiled[state[key]] = true
				m.unreadable[state[key]] = true
			}
		}
		revision.Changes = append(revision.Changes, change)
	}
	require.NoError(t, m.replica.Apply(revision, time.Time{}))
	m.replica.Log.Woken().Wake()
	m.states = append(m.states, state)
}

func (m *machine) position(t *rapid.T) int64 {
	return rapid.Int64Range(m.replica.Log.Floor(), m.head()).Draw(t, "revision")
}

func (m *machine) trim(t *rapid.T) {
	upTo := m.position(t)
	m.replica.Log.Trim(0, func(r *eventlog.Record) bool { return r.Revision <= upTo })
}

// covers reports whether a scope has one of the bad versions at a revision.
func (m *machine) covers(scope storage.Range, revision int64, bad map[model]bool) bool {
	for key, obj := range m.states[revision] {
		if scope.Contains(key) && bad[obj] {
			return true
		}
	}
	return false
}

// heal reads the bad entries of an earlier state again, as the healer does under writes.
func (m *machine) heal(t *rapid.T) {
	var items []storage.Item
	then := m.states[m.position(t)]
	for _, key := range slices.Sorted(maps.Keys(then)) {
		obj := then[key]
		if !m.unreadable[obj] {
			continue
		}
		revision, err := strconv.ParseInt(obj.ResourceVersion, 10, 64)
		require.NoError(t, err)
		items = append(items, storage.Item{Stamp: storage.Stamp{Key: key, Revision: revision}, Size: 100, Object: obj.DeepCopy()})
		if m.states[m.head()][key] == obj {
			delete(m.unreadable, obj)
		}
	}
	m.replica.Heal(items)
}

// index lets a write or a healing come between building and adopting, as the indexer does.
func (m *machine) index(t *rapid.T) {
	attribute := genAttribute.Draw(t, "attribute")
	if m.replica.State.Index(attribute) != nil {
		m.replica.DropIndex(attribute)
		return
	}
	built := index.Build(m.replica.BeginIndex(), attribute, time.Time{})
	between := rapid.SampledFrom([]func(*rapid.T){m.write, m.write, m.heal, m.trim})
	for range rapid.IntRange(0, 3).Draw(t, "steps") {
		between.Draw(t, "step")(t)
	}
	m.replica.AddIndex(built)
	require.NotNil(t, m.replica.State.Index(attribute), "an index is kept however late it is")
}

func (m *machine) list(t *rapid.T) {
	at, scope, pred := m.position(t), genScope.Draw(t, "scope"), genPredicate.Draw(t, "selector")
	pred.Limit = rapid.Int64Range(0, 4).Draw(t, "limit")
	var want, got []string
	for _, key := range slices.Sorted(maps.Keys(m.states[at])) {
		if scope.Contains(key) && selects(t, pred, m.states[at][key]) {
			want = append(want, show(m.states[at][key]))
		}
	}
	state, selector := m.replica.Log.StateAt(at), index.NewSelector(pred, index.Access{})
	if !isEmpty(state.Bad(scope, "")) {
		require.True(t, m.covers(scope, at, m.spoiled))
		err := m.server.checkFaults(state, scope, "", &selector)
		require.ErrorContains(t, err, errUnreadable.Error())
		return
	}
	require.False(t, m.covers(scope, at, m.unreadable))
	for req := (request.List{Range: scope, From: scope.Key}); ; {
		var page []string
		_, lastKey, err := selectPage(t.Context(), state, ListRequest{req, pred, selector}, func(entry *index.Entry) {
			page = append(page, show(m.server.cache.Objects.Get(&entry.Value)))
		})
		require.NoError(t, err)
		got = append(got, page...)
		if lastKey == "" {
			break
		}
		require.Len(t, page, int(pred.Limit))
		if pred.Empty() {
			require.EqualValues(t, len(want)-len(got), m.server.countRemaining(Point{State: state, Revision: at}, req, len(page), lastKey, m.epoch))
		}
		req.From, req.Continued = lastKey+"\x00", true
	}
	require.Equal(t, want, got)
}

func (m *machine) open(t *rapid.T) {
	f := &follower{pred: genPredicate.Draw(t, "selector"), position: m.position(t) + rapid.Int64Range(0, 2).Draw(t, "ahead")}
	current := func() *cache.Snapshot { return &cache.Snapshot{State: m.replica.State, Revision: m.replica.Revision} }
	f.eventFilter = eventFilter{plain: true, current: current, scope: genScope.Draw(t, "scope"), selector: index.NewSelector(f.pred, index.Access{})}
	f.cursor = m.replica.Log.Open(f.position, f.scope, f.selector.Terms, func() { f.woken = true })
	f.woken = true // A watcher starts with a read.
	m.followers = append(m.followers, f)
}

// owed returns the events that the model has for a follower, up to a revision.
func (m *machine) owed(t *rapid.T, f *follower, upTo int64) (events []string) {
	for revision := f.position + 1; revision <= min(upTo, m.head()); revision++ {
		before, after := m.states[revision-1], m.states[revision]
		keys := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
		for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
			was, is := selects(t, f.pred, before[key]), selects(t, f.pred, after[key])
			switch {
			case before[key] == after[key] || !f.scope.Contains(key):
			case m.unreadable[after[key]] && m.states[m.head()][key] == after[key]:
				events = append(events, "500")
			case m.unreadable[before[key]], m.spoiled[after[key]] && m.states[m.head()][key] != after[key]:
				events = append(events, "410")
			case is && was:
				events = append(events, fmt.Sprint(watch.Modified, show(after[key])))
			case is:
				events = append(events, fmt.Sprint(watch.Added, show(after[key])))
			case was:
				gone := before[key].DeepCopy()
				gone.ResourceVersion = strconv.FormatInt(revision, 10)
				events = append(events, fmt.Sprint(watch.Deleted, show(gone)))
			}
		}
	}
	return events
}

func (m *machine) read(t *rapid.T) {
	if len(m.followers) == 0 {
		t.Skip("no watcher")
	}
	i := rapid.IntRange(0, len(m.followers)-1).Draw(t, "watcher")
	f := m.followers[i]
	if !f.woken {
		require.Empty(t, m.owed(t, f, m.head()), "it was not woken")
	}
	read := f.cursor.Read(nil)
	records, position := read.Records, read.Position
	if read.Gone {
		require.Less(t, position, m.replica.Log.Floor())
		require.Empty(t, m.owed(t, f, position), "it would catch up from too late")
		f.cursor.Close()
		m.followers = slices.Delete(m.followers, i, i+1)
		return
	}
	var got []string
	for _, record := range records {
		for j := range record.Changes {
			event, err := f.eventFor(&record.Changes[j], record.Revision, object.Live)
			if apierrors.IsResourceExpired(err) {
				got = append(got, "410")
			} else if errors.Is(err, errUnreadable) {
				got = append(got, "500")
			}
			if event.Type != "" {
				got = append(got, fmt.Sprint(event.Type, show(event.Object)))
			}
		}
	}
	require.GreaterOrEqual(t, position, f.position)
	require.Equal(t, m.owed(t, f, position), got)
	f.position, f.woken = position, read.More
}

// A failure prints its seed, which -rapid.seed runs again.
func TestTheReplicaAgreesWithAPlainMap(t *testing.T) {
	pods := &cache.Cache{Root: storage.Range{Key: "/r/", Recursive: true}, Objects: object.NewPool(object.Config{})}
	pods.Metrics = &monitor.Recorder{}
	server, epochs := &Server{cache: pods, remaining: lru.New(maxRemembered)}, 0
	rapid.Check(t, func(t *rapid.T) {
		epochs++
		m := &machine{server: server, epoch: epochs, states: []plain{{}, {}}, spoiled: map[model]bool{}, unreadable: map[model]bool{}}
		historyBytes := rapid.SampledFrom([]int64{1, 20_000, 1 << 30}).Draw(t, "history")
		m.replica = replica.New(index.NewBuilder(), m.head(), pods.Memory.History(historyBytes, 0), apistorage.DefaultNamespaceScopedAttr, pods.Objects)
		t.Repeat(map[string]func(*rapid.T){
			"write": m.write, "write again": m.write, "trim": m.trim, "heal": m.heal,
			"index": m.index, "list": m.list, "open": m.open, "read": m.read,
		})
	})
}
