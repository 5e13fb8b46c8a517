//go:build kube

package kube

// This file follows "Owner references to a view's objects" in docs/upgrading.md.
// No view serves its source's UIDs any more, so the tests write the old references themselves.

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

func TestMigrateOwners(t *testing.T) {
	c := startCluster(t)
	ofWidgets := func(name string, change adjust) *restartable {
		return c.addRestartable(t, name, func() (subject, gadgets.Server) { return serveGadgets(t, name, c, change) })
	}
	recorded, unrecorded := ofWidgets("recorded", unchanged), ofWidgets("unrecorded", unchanged)
	keeper := ofWidgets("aside", func(c *gadgets.Config, _ *view.Writes) { c.Rename.Namespace = view.Prefix("behind-") })
	machines := c.addRestartable(t, "machines", func() (subject, gadgets.Server) { return serveMachines(t) })
	c.apply(t, fmt.Sprintf(thingsCRD, recorded.served.Group, "v2"))

	// The collector would not let an old reference stand beside a view that is served.
	t.Run("a view that is served", func(t *testing.T) { recorded.try(t).recordNames() })
	c.startControllers(t)
	t.Run("an upgrade with interruptions", func(t *testing.T) { recorded.try(t).upgrade() })
	t.Run("nothing matched", func(t *testing.T) { machines.try(t).matchNothing() })
	t.Run("UIDs that are not version 4", func(t *testing.T) { machines.try(t).moveListedUIDs() })
	t.Run("a kind in lower case", func(t *testing.T) { unrecorded.try(t).spellTheKind() })
	t.Run("a singular resource", func(t *testing.T) { unrecorded.try(t).spellTheResource() })
	t.Run("references that a served view keeps", func(t *testing.T) { unrecorded.try(t).moveThroughAView(keeper) })
	t.Run("references that a stopped view keeps", func(t *testing.T) { unrecorded.try(t).moveInAnnotations(keeper) })
}

// restartable is a view whose server comes and goes behind one APIService.
type restartable struct {
	subject
	cluster  *cluster
	serve    func() (subject, gadgets.Server)
	balancer *service
	// server is nil while it is stopped.
	server *gadgets.Server
}

func (c *cluster) addRestartable(t *testing.T, name string, serve func() (subject, gadgets.Server)) *restartable {
	s, server := serve()
	s.name = name
	return &restartable{subject: s, cluster: c, serve: serve, balancer: c.aggregate(t, s, server), server: &server}
}

// stop lasts until start, or the end of the test.
func (r *restartable) stop(t *testing.T) {
	r.server.Stop()
	r.server = nil
	t.Cleanup(r.resume)
}

func (r *restartable) resume() {
	if r.server == nil {
		_, server := r.serve()
		r.server = &server
		r.balancer.backends.Store(&[]string{server.URL})
	}
}

func (r *restartable) start(t *testing.T) {
	r.resume()
	r.cluster.awaitGroup(t, r.served.Group)
}

// machineUIDs are those of a source that is no apiserver, by name. The last looks like a view's own.
var machineUIDs = map[string]types.UID{
	"timed":    "6ba7b810-9dad-11d1-80b4-00c04fd430c8",
	"instance": "i-0abc123",
	"hashed":   "2ed6657d-e927-568b-95e1-2665a8aea6a2",
}

const machineNamespace = "machines"

func serveMachines(t *testing.T) (subject, gadgets.Server) {
	list := func(context.Context) (all []*object, _ error) {
		for name, uid := range machineUIDs {
			machine := &object{}
			machine.SetName(name)
			machine.SetUID(uid)
			all = append(all, machine)
		}
		return all, nil
	}
	group := gadgets.ReadOnly(t, "machines.example.com", gadgets.Config{
		Source: view.FromPoll(view.Poll[*object]{List: list, Every: time.Minute}),
		Convert: func(machine *object) (runtime.Object, error) {
			return &gadgets.Gadget{ObjectMeta: metav1.ObjectMeta{Namespace: machineNamespace, Name: machine.GetName(), UID: machine.GetUID()}}, nil
		},
	})
	return subject{served: group.Resource, source: rig.Widgets, kind: "Gadget"}, gadgets.Serve(t, group)
}

// migration is a trial of one view.
type migration struct {
	trial
	view *restartable
}

// try removes the trial's dependents at its end, since the command counts those of all namespaces.
func (r *restartable) try(t *testing.T) migration {
	r.start(t)
	m := migration{r.cluster.try(t, r.subject), r}
	t.Cleanup(func() {
		require.NoError(t, m.maps.DeleteCollection(context.WithoutCancel(t.Context()), metav1.DeleteOptions{}, metav1.ListOptions{}))
	})
	return m
}

// newOldOwner creates an object, and returns the reference to it from before the upgrade, and its own UID.
func (m migration) newOldOwner() (old metav1.OwnerReference, own types.UID) {
	served, source := m.create(metav1.ObjectMeta{Name: "a"})
	old = referenceTo(served)
	old.UID = source.GetUID()
	return old, served.GetUID()
}

func (m migration) fullName() string { return "gadgets.v1." + m.served.Group }

func (m migration) spawn(resource string, flags ...string) *rig.Process {
	args := []string{"migrate-owners", "--kubeconfig", m.cluster.Kubeconfig, "--resource", resource}
	return rig.Run(m.t, rig.Command(m.t, "cmd/freshet"), append(args, flags...)...)
}

// run checks the exit status, and returns all that was printed.
func (m migration) run(status int, resource string, flags ...string) string {
	m.t.Helper()
	process := m.spawn(resource, flags...)
	got := process.Wait()
	output := process.Stdout.String() + process.Stderr.String()
	require.Equal(m.t, status, got, "the exit status, after:\n%s", output)
	return output
}

func counts(moved, already, left int) string {
	return fmt.Sprintf("\n%d moved, %d already moved, %d left", moved, already, left)
}

// owners counts the references of a side's dependents by their UID.
func (m migration) owners(side string) map[types.UID]int {
	found := map[types.UID]int{}
	for _, dependent := range m.dependents(side) {
		for _, owner := range dependent.OwnerReferences {
			found[owner.UID]++
		}
	}
	return found
}

// startAndKeep starts the view, and has the collector judge each dependent anew.
func (m migration) startAndKeep(dependents int) {
	m.t.Helper()
	m.view.start(m.t)
	for _, dependent := range m.dependents("") {
		dependent.OwnerReferences = append(dependent.OwnerReferences, nobody)
		_, err := m.maps.Update(m.t.Context(), &dependent, metav1.UpdateOptions{})
		require.NoError(m.t, err)
	}
	// The collector looks for kinds every 30 s. If the view was away just then, a dependent's retry comes after 41 s.
	const rediscovery = 41 * time.Second
	require.Equal(m.t, dependents, m.awaitOwnersWithin(rediscovery+fixture.Timeout, 1))
}

func (m migration) recordNames() {
	t := m.t
	old, own := m.newOldOwner()
	m.addDependents("served", 2, old)
	annotations := func() string {
		return m.cluster.RunKubectl(t, "get", "apiservice", "v1."+m.served.Group, "-o", "jsonpath={.metadata.annotations}")
	}
	before := annotations()

	output := m.run(0, "Gadget."+m.served.Group, "--dry-run")
	require.Contains(t, output, fmt.Sprintf("would move configmaps %s/served-0: owner a, UID %s to %s", m.namespace, old.UID, own))
	require.Contains(t, output, counts(2, 0, 0)+" (dry run)")
	require.Contains(t, m.run(1, "gadgets"), "ambiguous")
	require.Contains(t, m.run(1, "gizmos."+m.served.Group), m.fullName())
	require.Contains(t, m.run(1, m.fullName(), "--kind", "Widget"), "is Gadget, not Widget")
	require.Equal(t, before, annotations())

	output = m.run(1, "gadget."+m.served.Group)
	require.Contains(t, output, "stop all its replicas")
	require.Contains(t, output, "--resource "+m.fullName())
	require.NotEqual(t, before, annotations())
	require.Equal(t, map[types.UID]int{old.UID: 2}, m.owners("served"))
}

// upgrade needs the names that recordNames has left.
func (m migration) upgrade() {
	// At the command's rate these take seconds, so a signal comes in time.
	const many = 300
	t := m.t
	old, own := m.newOldOwner()
	m.view.stop(t)
	m.addDependents("served", many, old)
	m.addDependents("source", 5, metav1.OwnerReference{APIVersion: rig.Widgets.GroupVersion().String(), Kind: "Widget", Name: m.prefix + "a", UID: old.UID})
	// One more dependent is in the view's group.
	things := m.cluster.Client.Resource(schema.GroupVersionResource{Group: m.served.Group, Version: "v2", Resource: "things"}).Namespace(m.namespace)
	thing := &object{Object: map[string]any{"apiVersion": m.served.Group + "/v2", "kind": "Thing"}}
	thing.SetName("a")
	thing.SetOwnerReferences([]metav1.OwnerReference{old})
	_, err := things.Create(t.Context(), thing, metav1.CreateOptions{})
	require.NoError(t, err)
	m.cluster.awaitCollector(t, m.namespace)

	require.Contains(t, m.run(0, m.fullName(), "--dry-run"), counts(many+1, 0, 0)+" (dry run)")
	require.Equal(t, map[types.UID]int{old.UID: many}, m.owners("served"))

	interrupt := func(signal os.Signal) *rig.Process {
		process := m.spawn("GADGET." + m.served.Group)
		require.NoError(t, process.Await(func() bool { return strings.Contains(process.Stdout.String(), "] moved ") }))
		process.Signal(signal)
		return process
	}
	interrupted := interrupt(os.Interrupt)
	require.Equal(t, 1, interrupted.Wait())
	require.Contains(t, interrupted.Stderr.String(), "interrupted")
	moved := m.owners("served")[own]
	require.Contains(t, interrupted.Stdout.String(), counts(moved, 0, many+1-moved))
	require.Equal(t, many+1-moved, strings.Count(interrupted.Stdout.String(), "\nleft "))
	require.Equal(t, -1, interrupt(os.Kill).Wait())

	output := m.run(0, "gadget."+m.served.Group)
	require.Regexp(t, `\nSearched \d+ of \d+ resources`, output)
	require.Regexp(t, `\n[1-9]\d* moved, [1-9]\d* already moved, 0 left\n$`, output)
	require.Contains(t, m.run(0, m.fullName(), "--kind", "Gadget"), counts(0, many+1, 0))
	require.Equal(t, map[types.UID]int{own: many}, m.owners("served"))
	require.Equal(t, map[types.UID]int{old.UID: 5}, m.owners("source"))

	m.startAndKeep(many + 5)
	thing, err = things.Get(t.Context(), "a", metav1.GetOptions{})
	require.NoError(t, err)
	require.Equal(t, own, thing.GetOwnerReferences()[0].UID)
	require.NoError(t, m.objects.Delete(t.Context(), "a", metav1.DeleteOptions{}))
	m.awaitDependents("", 0)
}

func (m migration) matchNothing() {
	m.view.stop(m.t)
	require.Contains(m.t, m.run(1, m.fullName(), "--kind", "Gadget"), "nothing matched")
	m.view.start(m.t)
	output := m.run(1, m.fullName(), "--dry-run")
	require.Contains(m.t, output, counts(0, 0, 0))
	require.Contains(m.t, output, "nothing matched")
}

func (m migration) moveListedUIDs() {
	t := m.t
	m.cluster.newNamespace(t, machineNamespace)
	m.maps = m.cluster.core.CoreV1().ConfigMaps(machineNamespace)
	m.view.stop(t)
	var lines string
	for name, uid := range machineUIDs {
		m.addDependents(name, 1, metav1.OwnerReference{APIVersion: m.served.GroupVersion().String(), Kind: m.kind, Name: name, UID: uid})
		lines += string(uid) + "\r\n"
	}

	output := m.run(1, m.fullName(), "--kind", "Gadget")
	require.Contains(t, output, counts(0, 0, 3))
	for name, uid := range machineUIDs {
		require.Contains(t, output, fmt.Sprintf("left configmaps machines/%[1]s-0: owner %[1]s, UID %[2]s: ", name, uid))
		require.Equal(t, map[types.UID]int{uid: 1}, m.owners(name))
	}

	file := filepath.Join(t.TempDir(), "uids.txt")
	require.NoError(t, os.WriteFile(file, []byte(lines), 0o600))
	require.Contains(t, m.run(0, m.fullName(), "--source-uids", file), counts(3, 0, 0))
	require.Contains(t, m.run(0, m.fullName(), "--source-uids", file), counts(0, 3, 0))
	require.Contains(t, m.run(0, m.fullName()), counts(0, 3, 0))
	m.startAndKeep(3)
}

func (m migration) spellTheKind() {
	old, own := m.newOldOwner()
	m.view.stop(m.t)
	m.addDependents("served", 3, old)
	output := m.run(0, m.fullName(), "--kind", "gadget")
	require.Equal(m.t, map[types.UID]int{own: 3}, m.owners("served"))
	require.Contains(m.t, output, counts(3, 0, 0))
	m.startAndKeep(3)
}

func (m migration) spellTheResource() {
	t := m.t
	old, own := m.newOldOwner()
	m.view.stop(t)
	m.addDependents("served", 3, old)
	singular := m.spawn("gadget.v1."+m.served.Group, "--kind", "Gadget")
	status := singular.Wait()
	require.Equal(t, map[types.UID]int{old.UID: 3}, m.owners("served"), "the singular was hashed into the UIDs")
	require.Equal(t, 1, status)
	require.Contains(t, singular.Stderr.String(), "while the view is served")
	require.Contains(t, m.run(1, m.fullName(), "--kind", "Widget"), "is Gadget, not Widget")
	require.Equal(t, map[types.UID]int{old.UID: 3}, m.owners("served"))

	require.Contains(t, m.run(0, m.fullName(), "--kind", "Gadget"), counts(3, 0, 0))
	require.Equal(t, map[types.UID]int{own: 3}, m.owners("served"))
	m.startAndKeep(3)
}

// addKeptDependent stops the view, and gives it a dependent in keeper, which has the reference in its source's annotation.
// The function that it returns starts both views, and checks that keeper serves the new reference.
func (m migration) addKeptDependent(keeper *restartable) (check func()) {
	t := m.t
	old, own := m.newOldOwner()
	keeper.start(t)
	m.view.stop(t)
	kept := m.trial
	kept.subject = keeper.subject
	kept.objects = m.cluster.Client.Resource(keeper.served).Namespace(m.namespace)
	kept.behind = m.cluster.Client.Resource(keeper.source).Namespace("behind-" + m.namespace)
	m.cluster.newNamespace(t, "behind-"+m.namespace)
	dependent, source := kept.create(metav1.ObjectMeta{Name: "kept", OwnerReferences: []metav1.OwnerReference{old}})
	require.Empty(t, source.GetOwnerReferences())

	return func() {
		keeper.start(t)
		m.view.start(t)
		now, err := kept.objects.Get(t.Context(), "kept", metav1.GetOptions{})
		require.NoError(t, err)
		moved := old
		moved.UID = own
		require.Equal(t, []metav1.OwnerReference{moved}, now.GetOwnerReferences())
		require.NoError(t, kept.objects.Delete(t.Context(), dependent.GetName(), metav1.DeleteOptions{}))
	}
}

// moveThroughAView has the command find one reference twice: in the keeper's object, and in its source.
func (m migration) moveThroughAView(keeper *restartable) {
	check := m.addKeptDependent(keeper)
	require.Contains(m.t, m.run(0, m.fullName()), counts(1, 1, 0))
	require.Contains(m.t, m.run(0, m.fullName()), counts(0, 2, 0))
	check()
}

func (m migration) moveInAnnotations(keeper *restartable) {
	check := m.addKeptDependent(keeper)
	keeper.stop(m.t)
	down := keeper.served.GroupVersion().String()
	require.Regexp(m.t, "freshet: .*"+keeper.served.Group, m.run(1, m.fullName(), "--dry-run"))
	require.Contains(m.t, m.run(0, m.fullName(), "--skip", down), counts(1, 0, 0))
	require.Contains(m.t, m.run(0, m.fullName(), "--skip", down), counts(0, 1, 0))
	check()
}
