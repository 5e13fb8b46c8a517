package owners

// This file writes the dependents.

import (
	"bytes"
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"
)

// maxAttempts bounds the patches of an object whose references keep changing.
const maxAttempts = 5

type mover struct {
	client metadata.Interface
	rule   rule
	dryRun bool
	out    *report
}

// moveAll reports every reference, also those that an interrupt keeps it from moving.
func (m mover) moveAll(ctx context.Context, dependents []dependent) {
	for _, d := range dependents {
		m.out.toMove += len(m.rule.plan(d.object).move)
	}
	for _, d := range dependents {
		p, err := m.move(ctx, d)
		for _, ref := range p.move {
			if err != nil {
				m.out.leave(d, ref, err.Error())
			} else {
				m.out.move(d, ref, m.rule.newUID(ref.UID))
			}
		}
		for _, ref := range p.unknown {
			m.out.leave(d, ref, m.rule.whyUnknown())
		}
		m.out.alreadyMoved += len(p.alreadyMoved)
	}
}

// move returns the plan that it tried last, which is empty if the object is gone.
func (m mover) move(ctx context.Context, d dependent) (plan, error) {
	p := m.rule.plan(d.object)
	if len(p.move) == 0 || m.dryRun {
		return p, nil
	}
	if ctx.Err() != nil {
		return p, errors.New("the run was interrupted")
	}
	// A patch that was cut off might or might not have been applied, and the counts would be wrong.
	ctx = context.WithoutCancel(ctx)
	client := m.client.Resource(d.resource).Namespace(d.object.Namespace)
	patch := patchFor(d.object, p.move, m.rule.newUID)
	for attempt := 1; len(p.move) > 0; attempt++ {
		result, err := client.Patch(ctx, d.object.Name, types.JSONPatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
		if err == nil {
			return p, m.checkMoved(result)
		}
		current, getErr := client.Get(ctx, d.object.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(getErr) {
			return plan{}, nil
		}
		if getErr != nil || attempt == maxAttempts {
			return p, err
		}
		p = m.rule.plan(current)
		failed := patch
		patch = patchFor(current, p.move, m.rule.newUID)
		if bytes.Equal(patch, failed) {
			return p, err
		}
	}
	return p, nil
}

// checkMoved catches a webhook or a view that undoes the change.
func (m mover) checkMoved(result metav1.Object) error {
	if len(m.rule.plan(result).move) > 0 {
		return errors.New("the server accepted the patch, but kept an old UID")
	}
	return nil
}
