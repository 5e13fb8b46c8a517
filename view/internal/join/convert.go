package join

// This file converts origins, and records what each conversion has read and produced.

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/memstore"
	"github.com/freshet-io/freshet/view/internal/source"
)

// origin has the look-ups and the served keys of an origin's last conversion.
type origin struct {
	read []dependency
	keys []string
	// since is a revision after which nothing that the conversion read has changed.
	since int64
}

// convert converts some origins again, and commits the results together. So a served object that moves from one of
// them to another is never deleted in between.
func (e *Engine) convert(dirty sets.Set[string]) {
	sources := e.applied()
	results := map[string]map[string]storage.Item{}
	touched := sets.New[string]()
	for key := range dirty {
		touched.Insert(e.origins[key].keys...)
		results[key] = e.reconvert(sources, key)
		touched.Insert(e.origins[key].keys...)
	}
	var edits []memstore.Edit
	for key := range touched {
		item := storage.Item{Stamp: storage.Stamp{Key: key}}
		var since int64
		if claims := e.claims[key]; len(claims) > 0 {
			winner := slices.Min(claims)
			since = e.origins[winner].since
			if results[winner] == nil {
				results[winner] = e.reconvert(sources, winner) // Only a served object is held.
			}
			if given, ok := results[winner][key]; ok {
				item = given
			}
			e.reportTwins(key, claims)
		}
		if edit := memstore.Propose(e.Store.Get(key), item); edit.Changes {
			if !e.Store.IsFilled() {
				edit.Since = since // This is the first conversion, so other replicas may know the object by that revision.
			}
			edits = append(edits, edit)
		}
	}
	e.Store.CommitAt(e.position(), edits...)
	// A failure is shown before the store changes, and is taken back only afterwards.
	e.failures.Store(new(slices.Collect(maps.Values(e.failed))))
}

func (e *Engine) reportTwins(key string, claims []string) {
	if len(claims) > 1 {
		e.Served.Metrics.SourceFailed(fmt.Errorf("%s comes from each of %v, and the first is served",
			strings.TrimPrefix(key, memstore.Prefix+"/"), slices.Sorted(slices.Values(claims))))
	}
}

// reconvert converts one origin again, and returns its served objects by key.
func (e *Engine) reconvert(sources sources, key string) map[string]storage.Item {
	before := e.origins[key]
	e.forget(key)
	given := map[string]storage.Item{}
	entry := sources[e.first.number].state.Get(key)
	if entry == nil {
		return given
	}
	lookup := e.newLookup(sources)
	id, original := source.IDOfKey(e.first.Prefix, key), *entry.Item()
	items, err := e.Convert(lookup, id, original)
	if err != nil {
		items = e.fail(key, original.Object, before.keys, err)
	}
	now := origin{read: lookup.end(), since: max(entry.Revision, lookup.newest)}
	if lookup.sawAbsence || e.Many {
		now.since = max(now.since, e.revision)
	}
	for _, item := range items {
		if _, twice := given[item.Key]; twice {
			e.reportTwins(item.Key, []string{key, key})
		} else if item = e.Served.Admit(item); source.Present(item) {
			given[item.Key] = item
			now.keys = append(now.keys, item.Key)
			e.noteNamespaces(id, item.Key)
		}
	}
	e.remember(key, now)
	return given
}

func (e *Engine) remember(key string, o origin) {
	e.origins[key] = o
	for _, served := range o.keys {
		e.claims[served] = append(e.claims[served], key)
	}
	namespace := source.IDOfKey(e.first.Prefix, key).Namespace
	for _, d := range o.read {
		if e.readers[d] == nil {
			e.readers[d] = sets.New[string]()
		}
		e.readers[d].Insert(key)
		in := e.inputOf[d.source]
		in.readByConvert = true
		in.readAcrossNamespaces = in.readAcrossNamespaces || d.namespace != namespace
	}
}

func (e *Engine) forget(key string) {
	o := e.origins[key]
	delete(e.origins, key)
	delete(e.failed, key)
	for _, served := range o.keys {
		e.claims[served] = slices.DeleteFunc(e.claims[served], func(claim string) bool { return claim == key })
		if len(e.claims[served]) == 0 {
			delete(e.claims, served)
		}
	}
	for _, d := range o.read {
		if e.readers[d].Delete(key).Len() == 0 {
			delete(e.readers, d)
		}
	}
}
