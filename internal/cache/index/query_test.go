package index_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	apistorage "k8s.io/apiserver/pkg/storage"
	"pgregory.net/rapid"

	"github.com/freshet-io/freshet/internal/cache/index"
	"github.com/freshet-io/freshet/storage"
)

var (
	app  = index.Attribute{Name: "app", Label: true}
	tier = index.Attribute{Name: "tier", Label: true}
	node = index.Attribute{Name: "node"}
)

func predicate(t require.TestingT, label, field string) apistorage.SelectionPredicate {
	byLabel, err := labels.Parse(label)
	require.NoError(t, err)
	byField, err := fields.ParseSelector(field)
	require.NoError(t, err)
	return apistorage.SelectionPredicate{Label: byLabel, Field: byField, GetAttrs: attrs}
}

func addIndex(b *index.Builder, a index.Attribute) {
	x := index.Build(b.Freeze(), a, time.Now())
	b.Add(x)
}

// run returns all keys that a label selector matches, and the finished query.
func run(t *testing.T, s *index.State, label string) (found []string, q index.Query) {
	t.Helper()
	selector := index.NewSelector(predicate(t, label, ""), index.Access{})
	q = index.Query{Range: everything, Selector: &selector}
	err := q.Run(s, func(e *index.Entry) bool {
		found = append(found, e.Key)
		return true
	})
	require.NoError(t, err)
	return found, q
}

func TestTermsAreTheEqualitiesOfASelector(t *testing.T) {
	term := func(a index.Attribute, values ...string) index.Term { return index.Term{Attribute: a, Values: values} }
	for _, test := range []struct {
		label, field string
		want         []index.Term
	}{
		{"", "", nil},
		{"app=x,tier==y", "", []index.Term{term(app, "x"), term(tier, "y")}},
		{"app in (y,x)", "", []index.Term{term(app, "x", "y")}},
		{"app!=x,tier notin (y),zone,!rack,size>1", "node!=n1", nil},
		{"app=x,tier!=y", "node=", []index.Term{term(node, ""), term(app, "x")}},
		{"app=x", "metadata.name==a,node=n1", []index.Term{term(index.Name, "a")}},
	} {
		selector := index.NewSelector(predicate(t, test.label, test.field), index.Access{})
		require.Equal(t, test.want, selector.Terms, "%q and %q", test.label, test.field)
	}
}

// The parser drops repeats itself, so this selector is built as a program would build it.
func TestARepeatedValueMakesOneTermValue(t *testing.T) {
	in, err := labels.NewRequirement("app", "in", []string{"y", "x", "y"})
	require.NoError(t, err)
	selector := index.NewSelector(apistorage.SelectionPredicate{Label: labels.NewSelector().Add(*in)}, index.Access{})
	require.Equal(t, []index.Term{{Attribute: app, Values: []string{"x", "y"}}}, selector.Terms)
}

func TestAnEmptySelectorMatchesAnyEntryButNoAbsence(t *testing.T) {
	selector := index.NewSelector(apistorage.SelectionPredicate{}, index.Access{})
	for e, want := range map[*index.Entry]bool{good("/ns/a", nil, ""): true, nil: false} {
		matches, err := selector.Matches(e)
		require.NoError(t, err)
		require.Equal(t, want, matches)
	}
}

func TestAQueryTakesTheNarrowestIndex(t *testing.T) {
	b := build(numbered(1000, func(i int) labels.Set {
		return labels.Set{"app": fmt.Sprint(i % 100), "tier": fmt.Sprint(i / 100), "all": "yes"}
	})...)
	for _, a := range []index.Attribute{app, tier, {Name: "all", Label: true}} {
		addIndex(b, a)
	}
	s := b.Freeze()
	for _, test := range []struct {
		selector, index string
		examined, found int
	}{
		{"all=yes", "l:all", 1000, 1000},
		{"all=yes,app=1,tier=1", "l:app", 10, 1},
		{"all=yes,tier=1", "l:tier", 100, 100},
		{"app in (1,2,none)", "l:app", 20, 20},
		{"app=1,tier=none", "l:tier", 0, 0},
		{"app!=1", "", 1000, 990},
	} {
		found, q := run(t, s, test.selector)
		require.Equal(t, test.index, q.Index, test.selector)
		require.Equal(t, test.examined, q.Examined, test.selector)
		require.Len(t, found, test.found, test.selector)
		require.Empty(t, q.Wanted, test.selector)
	}
}

func TestOnlyAWastefulScanAsksForAnIndex(t *testing.T) {
	withApp := func(int) labels.Set { return labels.Set{"app": "x"} }
	_, q := run(t, build(numbered(255, withApp)...).Freeze(), "app=y")
	require.Empty(t, q.Wanted)

	b := build(numbered(256, withApp)...)
	_, q = run(t, b.Freeze(), "app=x")
	require.Empty(t, q.Wanted)
	_, q = run(t, b.Freeze(), "app=y")
	require.Equal(t, []index.Attribute{app}, q.Wanted)

	addIndex(b, app)
	_, q = run(t, b.Freeze(), "app=x,tier=y")
	require.Equal(t, []index.Attribute{tier}, q.Wanted)
}

func TestTheWriterSeesWhenAReaderUsedAnIndex(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		built := time.Now()
		b := build(good("/ns/a", labels.Set{"app": "x"}, ""))
		addIndex(b, app)
		addIndex(b, tier)
		s := b.Freeze()
		time.Sleep(time.Minute)
		run(t, s, "app=x")
		require.WithinDuration(t, time.Now(), b.Index(app).LastUsed(), 0)
		require.WithinDuration(t, built, b.Index(tier).LastUsed(), 0)
	})
}

func TestAnIndexForgetsAnEntryWhileItIsBad(t *testing.T) {
	healthy := good("/ns/a", labels.Set{"app": "x"}, "")
	b := build(healthy, bad("/ns/b"))
	addIndex(b, app)
	b.Set("/ns/a", bad("/ns/a"))
	_, q := run(t, b.Freeze(), "app=x")
	require.Zero(t, q.Examined)

	b.Set("/ns/a", healthy)
	found, _ := run(t, b.Freeze(), "app=x")
	require.Equal(t, []string{"/ns/a"}, found)
}

// version is a frozen state, and a plain map of what it must hold.
type version struct {
	state *index.State
	model map[string]*index.Entry
}

// scan answers a query from the map, with the apiserver's own matching.
func (v version) scan(t *rapid.T, q index.Query, pred apistorage.SelectionPredicate) (found []*index.Entry) {
	for _, key := range slices.Sorted(maps.Keys(v.model)) {
		e := v.model[key]
		if key < q.From || !q.Contains(key) || e.Fault != nil {
			continue
		}
		matches, err := pred.Matches(e.Copy())
		require.NoError(t, err)
		if matches {
			found = append(found, e)
		}
	}
	return found
}

func TestQueriesAgreeWithAPlainScan(t *testing.T) {
	// Some names are prefixes of others, which is where a seek could go wrong.
	anyKey := rapid.SampledFrom([]string{"/a/p", "/a/pp", "/a/q", "/a/r", "/ab/p", "/ab/q", "/b/p", "/b/pp", "/b/q"})
	anyLabels := rapid.MapOf(rapid.SampledFrom([]string{"app", "tier"}), rapid.SampledFrom([]string{"", "x", "xx", "y"}))
	anyNode := rapid.SampledFrom([]string{"", "n1", "n2"})
	anyAttribute := rapid.SampledFrom([]index.Attribute{app, tier, node, index.Name})
	anyRange := rapid.SampledFrom([]storage.Range{everything, {Key: "/a/", Recursive: true}, {Key: "/b/", Recursive: true}, {Key: "/a/p"}})
	anyLabelSelector := rapid.SampledFrom([]string{"", "app=x", "app=", "app in (x,xx,y)", "app in (x,y),tier=x", "app!=x", "!app,tier in (x,y)"})
	anyFieldSelector := rapid.SampledFrom([]string{"", "node=n1", "node=", "node!=n1", "metadata.name=p", "metadata.name=p,node=n2"})

	var throughAnIndex int
	rapid.Check(t, func(t *rapid.T) {
		b := index.NewBuilder()
		model := map[string]*index.Entry{}
		var versions []version
		for range 40 {
			key := anyKey.Draw(t, "key")
			switch rapid.IntRange(0, 7).Draw(t, "action") {
			case 7:
				b.Set(key, nil)
				delete(model, key)
			case 6:
				model[key] = bad(key)
				b.Set(key, model[key])
			case 5:
				b.Drop(anyAttribute.Draw(t, "dropped"))
			case 4, 3:
				a := anyAttribute.Draw(t, "indexed")
				b.Drop(a)
				addIndex(b, a)
			default:
				model[key] = good(key, anyLabels.Draw(t, "labels"), anyNode.Draw(t, "node"))
				b.Set(key, model[key])
			}
			versions = append(versions, version{b.Freeze(), maps.Clone(model)})
		}

		// Each version is read only now, after all the changes that followed it.
		for _, v := range versions {
			pred := predicate(t, anyLabelSelector.Draw(t, "label"), anyFieldSelector.Draw(t, "field"))
			selector := index.NewSelector(pred, index.Access{})
			q := index.Query{Range: anyRange.Draw(t, "range"), Selector: &selector}
			if rapid.Bool().Draw(t, "continued") {
				q.From = anyKey.Draw(t, "from")
			}
			if len(keys(v.state.Bad(q.Range, q.From))) > 0 {
				continue // a caller fails such a read before it runs a query
			}
			limit := rapid.SampledFrom([]int{100, 1, 2}).Draw(t, "limit")
			var found []*index.Entry
			err := q.Run(v.state, func(e *index.Entry) bool {
				found = append(found, e)
				return len(found) < limit
			})
			require.NoError(t, err)
			want := v.scan(t, q, pred)
			want = want[:min(limit, len(want))]
			require.True(t, slices.Equal(want, found), "want %v, found %v", keys(slices.Values(want)), keys(slices.Values(found)))
			if q.Index != "" && len(found) > 0 {
				throughAnIndex++
			}
		}
	})
	require.Positive(t, throughAnIndex, "no query found anything through an index")
}
