package join

// This file works out the served objects at a reading's revision, from the objects at the frontier and the steps in
// between.

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/memstore"
	"github.com/freshet-io/freshet/view/internal/source"
)

const (
	// A reading that needs more conversions or more checks of single objects waits for the frontier instead, unless that
	// is stopped.
	maxConversions  = 256
	maxObjectChecks = 8
)

// preview is a range of the view at a reading's revision, provided that its checks hold.
type preview struct {
	// base is the revision of the cached state that the preview builds on, or zero for none.
	base int64
	// changed has the objects that differ from that state, by served key.
	changed map[string]*memstore.Record
	checks  []check
}

// pending has the revisions at which each dependency has changed since the frontier, in order.
type pending map[dependency][]int64

// last returns the highest revision, not above upTo, at which any of the dependencies changed, or zero.
func (p pending) last(read []dependency, upTo int64) (last int64) {
	for _, d := range read {
		for _, changed := range []dependency{d, {source: d.source}} {
			if later, _ := slices.BinarySearch(p[changed], upTo+1); later > 0 {
				last = max(last, p[changed][later-1])
			}
		}
	}
	return last
}

func (r *Reading) pendingSince(base int64) pending {
	all := pending{}
	for _, t := range r.timelines {
		for _, s := range t.steps[1:] {
			if base < s.revision && s.revision <= r.revision {
				for _, d := range s.changed {
					all[d] = append(all[d], s.revision)
				}
			}
		}
	}
	return all
}

// survey is what the engine knows of the origins in a scope.
type survey struct {
	base int64
	// mayWait says that the reading can wait for the frontier. tooLarge says that it must, and the fields below are then
	// unset.
	mayWait, tooLarge bool
	pending           pending
	// dirty has the origins that an unapplied step affects. read has the look-ups of the other origins.
	dirty sets.Set[string]
	read  []dependency
}

func (r *Reading) survey(part scope, mayWait bool) (s survey, _ error) {
	e := r.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := r.extend(); err != nil {
		return s, err
	}
	if !e.hasGap {
		s.base = min(e.revision, r.revision)
	}
	first := &r.timelines[e.first.number]
	s.mayWait = mayWait && !e.isStopped()
	s.tooLarge = s.mayWait && part.exceeds(first.at(r.revision), r.budget)
	if s.tooLarge || s.base == r.revision {
		return s, nil
	}
	s.pending, s.dirty = r.pendingSince(s.base), sets.New[string]()
	for _, step := range first.steps[1:] {
		for _, key := range step.keys {
			if s.base < step.revision && step.revision <= r.revision && part.Contains(key) {
				s.dirty.Insert(key)
			}
		}
	}
	for key := range part.keys(first.at(r.revision)) {
		switch read := e.origins[key].read; {
		case s.base == 0 || s.pending.last(read, r.revision) > 0:
			s.dirty.Insert(key)
		case !s.dirty.Has(key):
			s.read = append(s.read, read...)
		}
	}
	return s, nil
}

// preview converts the origins in a scope of the first source. With firstOnly, it takes the joined sources as they
// were last known.
func (r *Reading) preview(part scope, firstOnly bool) (preview, error) {
	e := r.engine
	s, err := r.survey(part, !firstOnly)
	p := preview{base: s.base, changed: map[string]*memstore.Record{}}
	if err != nil || s.base == r.revision {
		return p, err
	}
	if s.tooLarge || e.Many && len(s.dirty) > 0 {
		return r.afterFrontier(s)
	}
	conversions := 0
	for key := range s.dirty {
		now := r.convert(key, r.revision)
		s.read = append(s.read, now.read...)
		since := r.revision
		if s.base > 0 && now.Exists() {
			var converted int
			since, converted = r.lastChange(key, now, s.pending)
			conversions += converted
		}
		if conversions > maxConversions && s.mayWait {
			return r.afterFrontier(s)
		}
		if since == 0 || now.Key == "" {
			continue
		}
		now.SetRevision(since)
		p.changed[now.Key] = now.Record
		// An object may have come and gone since that revision, and both its events may be late.
		if since < r.revision && now.sawAbsence && now.Exists() {
			p.checks = append(p.checks, r.checksOf(now.read, since)...)
		}
	}
	p.checks = slices.DeleteFunc(p.checks, func(c check) bool { return firstOnly || r.timelines[c.in.number].through >= c.revision })
	if len(p.checks) > maxObjectChecks && s.mayWait {
		return r.afterFrontier(s)
	}
	p.checks = p.checks[:min(len(p.checks), maxObjectChecks)]
	if !firstOnly {
		p.checks = append(p.checks, r.checksOf(s.read, r.revision)...)
	}
	p.checks = append(p.checks, check{scope: part, revision: r.revision})
	return p, nil
}

// afterFrontier returns a preview whose checks hold only once the frontier has reached the reading's revision.
func (r *Reading) afterFrontier(s survey) (p preview, _ error) {
	if s.base == 0 {
		return p, errStarting()
	}
	for _, in := range r.engine.inputs {
		p.checks = append(p.checks, check{scope: in.scope(types.NamespacedName{}), revision: r.revision, byProof: true})
	}
	return p, nil
}

// conversion is the result of converting one origin at one revision. Its key is empty if the origin has no name in the
// view.
type conversion struct {
	*memstore.Record
	read       []dependency
	sawAbsence bool
}

func (r *Reading) convert(key string, revision int64) conversion {
	e, at := r.engine, r.sourcesAt(revision)
	id, lookup := source.IDOfKey(e.first.Prefix, key), e.newLookup(at)
	var item storage.Item
	if served, inView := e.ServedID(id); inView {
		item.Key = source.Key(memstore.Prefix, served)
	}
	if entry := at[e.first.number].state.Get(key); entry != nil {
		if items, _ := e.Convert(lookup, id, *entry.Item()); len(items) > 0 && source.Present(items[0]) {
			item = items[0]
		}
	}
	return conversion{new(memstore.Propose(nil, item).To), lookup.end(), lookup.sawAbsence}
}

// lastChange returns the revision that the engine will give an origin's served object, or zero if the object has not
// changed since the frontier. After maxConversions it gives up, and returns a later revision at which the object is
// the same.
func (r *Reading) lastChange(key string, now conversion, changes pending) (revision int64, conversions int) {
	for upTo, read := r.revision, now.read; ; {
		conversions++
		last := changes.last(append(slices.Clip(read), r.engine.first.objectAt(key)), upTo)
		if last == 0 || conversions > maxConversions {
			return last, conversions
		}
		before := r.convert(key, last-1)
		if before.Digest != now.Digest {
			return last, conversions
		}
		upTo, read = last-1, before.read
	}
}
