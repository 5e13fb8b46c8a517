package read

// This file prepares a read of a view that has a join engine.

import (
	"context"
	"errors"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/freshet-io/freshet/internal/base/request"
	"github.com/freshet-io/freshet/view/internal/join"
	"github.com/freshet-io/freshet/view/internal/memstore"
)

// prepareJoined decides the user's access, and the revision at which to answer.
func (r *Reader) prepareJoined(ctx context.Context, q *query, asked verb) error {
	if _, err := strconv.ParseInt(q.ResourceVersion, 10, 64); errors.Is(err, strconv.ErrRange) {
		return apierrors.NewResourceExpired("too old resource version: it has more than 64 bits")
	}
	prepare := r.prepareOwn
	if r.Engine.OnHost() {
		prepare = r.prepareOnHost
	}
	if err := prepare(ctx, q, asked); err != nil {
		return err
	}
	switch {
	case !q.Recursive && r.Engine.Store.Get(q.Key).Exists():
		return nil
	case asked == verbGet && r.Access.ControlPlane.Includes(ctx):
		// The collector deletes the dependents of a missing owner, and a failed conversion may have had that owner in any namespace.
		return r.Engine.Incomplete("", q.Access)
	}
	return r.Engine.Incomplete(q.namespace, q.Access)
}

func (r *Reader) prepareOnHost(ctx context.Context, q *query, asked verb) (err error) {
	onHost := join.Read{Limit: q.Predicate.Limit, IsWatch: asked == verbWatch, FirstOnly: q.firstOnly, Access: q.question}
	var startsCurrent bool
	if onHost.Age, startsCurrent, err = memstore.Parse(&q.Query, onHost.IsWatch); err != nil {
		return err
	}
	if onHost.Range, err = request.ParseRange(memstore.Prefix, q.Key, q.Recursive); err != nil {
		return err
	}
	onHost.Resumes = onHost.IsWatch && !startsCurrent
	if q.at, q.grant, err = r.Engine.Read(ctx, onHost); err != nil {
		return err
	}
	if startsCurrent && q.at.State == nil {
		return apierrors.NewTooManyRequests("the view changes faster than its history can hold", 1)
	}
	if !onHost.IsWatch {
		q.grant = nil // The access is that of the answer's revision, so a later change does not matter.
	}
	return nil
}

// prepareOwn is for a view with its own revisions. It refuses a revision from before a change of access, and makes a
// consistent read wait for the sources.
func (r *Reader) prepareOwn(ctx context.Context, q *query, asked verb) (err error) {
	if q.grant, err = r.Engine.Grant(ctx, q.question); err != nil {
		return err
	}
	if err := r.prepareSource(ctx, q, asked); err != nil {
		return err
	}
	age, startsCurrent, err := memstore.Parse(&q.Query, asked == verbWatch)
	if err != nil {
		return err
	}
	scope, err := request.ParseRange(memstore.Prefix, q.Key, q.Recursive)
	switch {
	case err != nil:
		return err
	case !startsCurrent && age.Revision > 0 && !q.grant.HeldAt(age.Revision):
		return join.ErrAccessChanged()
	case age == request.Age{} && startsCurrent:
		r.Engine.AwaitArrivals(ctx, scope)
		return nil
	case !age.Latest:
		return nil
	}
	at, err := r.Engine.Sync(ctx, scope, q.firstOnly)
	if err == nil && at.State != nil && (startsCurrent || asked != verbWatch) {
		q.at = at
	}
	return err
}
