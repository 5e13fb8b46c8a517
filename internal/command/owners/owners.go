// Package owners rewrites the owner references that name a view's objects by their source's UID.
//
// If a reference has a wrong UID, the garbage collector takes the owner for deleted, and deletes the dependent. So a
// run resolves the view's names and reads the whole cluster before its first write, and never guesses about a UID.
// Each object changes in one patch, so a run may be interrupted at any point.
package owners

import (
	"context"
	"errors"
	"fmt"
	"io"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
)

// fieldManager is the manager of every write. A later run uses it to recognize the references that were moved.
const fieldManager = "freshet-migrate-owners"

// Migration moves the owner references to one view's objects.
type Migration struct {
	// Resource is the view, in any spelling that kubectl takes.
	Resource string
	// Kind, unless empty, must be the view's, in any case.
	Kind string
	// SourceUIDs are the only UIDs to move. If the set is nil, all version 4 UUIDs are moved.
	SourceUIDs sets.Set[types.UID]
	// Skip has the other group versions that are down with the view, and have no dependents of its objects.
	Skip []string
	// DryRun writes nothing, and is allowed while the view is served.
	DryRun bool
	// Out gets the progress, a line for each reference that is moved or left, and the counts.
	Out io.Writer
}

// cluster has the clients of the cluster that the view is registered in.
type cluster struct {
	discovery *discovery.DiscoveryClient
	dynamic   dynamic.Interface
	metadata  metadata.Interface
}

func connect(config *rest.Config) (c cluster, err error) {
	if c.discovery, err = discovery.NewDiscoveryClientForConfig(config); err != nil {
		return c, err
	}
	if c.dynamic, err = dynamic.NewForConfig(config); err != nil {
		return c, err
	}
	c.metadata, err = metadata.NewForConfig(config)
	return c, err
}

// Run returns nil only if it found references to the view, and left none. It goes on past an object that fails.
func (m Migration) Run(ctx context.Context, config *rest.Config) error {
	c, err := connect(config)
	if err != nil {
		return err
	}
	target, err := m.findTarget(ctx, c)
	if err != nil {
		return err
	}
	out := &report{out: m.Out, dryRun: m.DryRun}
	out.printf("Searching for references to %s", target)
	dependents, unsearched := c.search(ctx, target, m.Skip, out)
	if ctx.Err() != nil {
		return errors.New("interrupted before any write")
	}
	if target.kind == "" {
		if target.kind, err = guessKind(target.resource, dependents); err != nil {
			return errors.Join(err, unsearched)
		}
		if err := target.checkKind(m.Kind); err != nil {
			return err
		}
		out.printf("Discovery does not have the stopped view. Taking %s for the plural of %s", target.resource.Resource, target.kind)
	}
	// The search may have taken minutes.
	if err := m.checkStopped(ctx, c, target); err != nil {
		return err
	}

	mover := mover{client: c.metadata, rule: newRule(target, m.SourceUIDs, dependents), dryRun: m.DryRun, out: out}
	mover.moveAll(ctx, dependents)
	out.finish()
	if ctx.Err() != nil {
		return errors.New("interrupted: run it again before you start the view")
	}
	return errors.Join(out.failure(target), unsearched, m.checkStopped(ctx, c, target))
}

// findTarget refuses a view that is served, but first records its names for the run that follows.
func (m Migration) findTarget(ctx context.Context, c cluster) (target, error) {
	asked := parseSpelling(m.Resource)
	services, err := c.apiServices(ctx, asked.mayBeIn)
	if err != nil {
		return target{}, err
	}
	found, err := resolve(asked, services)
	if err != nil {
		return target{}, err
	}
	if err := found.checkKind(m.Kind); err != nil {
		return target{}, err
	}
	if m.DryRun || !found.isServed() {
		return found, nil
	}
	if err := c.recordNames(ctx, found.services); err != nil {
		return target{}, err
	}
	return target{}, fmt.Errorf("%s is being served, so only its names were recorded: stop all its replicas, leave its APIService in place, and run this again with --resource %s",
		found, found.fullName())
}

// checkStopped fails if the view answers. With either UID, the collector then deletes the dependents that have the other.
func (m Migration) checkStopped(ctx context.Context, c cluster, view target) error {
	if m.DryRun {
		return nil
	}
	for _, service := range view.services {
		_, served, err := c.discover(ctx, service.version)
		if err != nil {
			return err
		}
		if served {
			return fmt.Errorf("%s was started during the run: stop all its replicas, and run this again", view)
		}
	}
	return nil
}
