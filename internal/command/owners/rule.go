package owners

// This file decides what to do with a reference.

import (
	"strings"

	"github.com/google/uuid"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/freshet-io/freshet/view"
)

const (
	// storedVersion is the UUID version of the UIDs that an apiserver assigns.
	storedVersion uuid.Version = 4
	// derivedVersion is the UUID version of view.UID's results. A source's UID may have that version too.
	derivedVersion uuid.Version = 5
)

type rule struct {
	target target
	// listed is Migration.SourceUIDs.
	listed sets.Set[types.UID]
	// derived has the UIDs that are proven to be the view's own.
	derived sets.Set[types.UID]
}

// newRule collects the view's own UIDs from all dependents. A UID is proven if this command wrote it, or if it derives
// from a source's UID that is listed or found in a reference. One reference may be seen twice, in a source and through
// another view of that source, and be marked in only one place.
func newRule(t target, listed sets.Set[types.UID], dependents []dependent) rule {
	r := rule{target: t, listed: listed, derived: sets.New[types.UID]()}
	for uid := range listed {
		r.derived.Insert(r.newUID(uid))
	}
	for _, d := range dependents {
		for _, ref := range r.references(d.object) {
			if ref.marked && hasVersion(ref.UID, derivedVersion) {
				r.derived.Insert(ref.UID)
			} else if r.isSource(ref.UID) {
				r.derived.Insert(r.newUID(ref.UID))
			}
		}
	}
	return r
}

func (r rule) newUID(source types.UID) types.UID { return view.UID(r.target.resource, source) }

// references returns an object's references to the view. The garbage collector also follows a kind in lower case.
func (r rule) references(object metav1.Object) (found []reference) {
	for _, ref := range referencesOf(object, r.target.resource.Group) {
		if strings.EqualFold(ref.Kind, r.target.kind) {
			found = append(found, ref)
		}
	}
	return found
}

func (r rule) isSource(uid types.UID) bool {
	if r.listed != nil {
		return r.listed.Has(uid)
	}
	return hasVersion(uid, storedVersion)
}

// plan has an object's references to the view, by what becomes of them.
type plan struct{ move, alreadyMoved, unknown []reference }

func (r rule) plan(object metav1.Object) (p plan) {
	for _, ref := range r.references(object) {
		switch {
		case r.derived.Has(ref.UID): // This comes first, so that no list can have a reference moved twice.
			p.alreadyMoved = append(p.alreadyMoved, ref)
		case r.isSource(ref.UID):
			p.move = append(p.move, ref)
		default:
			p.unknown = append(p.unknown, ref)
		}
	}
	return p
}

// whyUnknown explains plan.unknown.
func (r rule) whyUnknown() string {
	if r.listed != nil {
		return "--source-uids has neither this UID nor one that it is derived from"
	}
	return "this may be a source's UID or the view's own: list the sources' UIDs in --source-uids"
}

func hasVersion(uid types.UID, version uuid.Version) bool {
	// Parse also takes 32 bare digits, as in a hash, and other forms that no apiserver gives out.
	parsed, err := uuid.Parse(string(uid))
	return err == nil && parsed.String() == string(uid) && parsed.Variant() == uuid.RFC4122 && parsed.Version() == version
}
