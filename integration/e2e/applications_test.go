//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

var applications = schema.GroupVersionResource{Group: "apps.example.com", Version: "v1", Resource: "applications"}

// platform is examples/applications, on two replicas in front of "freshet serve".
type platform struct {
	t        *testing.T
	host     *rig.Server
	dir      string
	ports    [2]string
	replicas [2]*rig.Server
	// turn counts the commands, which go to the replicas in turn.
	turn int
}

func startPlatform(t *testing.T) *platform {
	p := &platform{t: t, host: rig.Serve(t, t.TempDir()), dir: t.TempDir()}
	crd := rig.Path("examples", "applications", "helmreleases.yaml")
	standIn := rig.Path("examples", "applications", "rolebindings.yaml")
	p.host.RunKubectl(t, "apply", "-f", crd, "-f", standIn)
	p.host.RunKubectl(t, "wait", "--for=condition=Established", "-f", crd, "-f", standIn)
	for i := range p.replicas {
		address, err := rig.FreeAddress()
		require.NoError(t, err)
		_, p.ports[i], _ = strings.Cut(address, ":")
		p.start(i)
	}
	return p
}

func (p *platform) start(i int) {
	process := rig.Run(p.t, rig.Command(p.t, "examples/applications"), "--host-kubeconfig", p.host.Kubeconfig, "--data-dir", p.dir, "--port", p.ports[i])
	var err error
	p.replicas[i], err = rig.Connect(process, filepath.Join(p.dir, p.ports[i]))
	require.NoError(p.t, err)
}

func (p *platform) next() *kubectl {
	p.turn++
	return newKubectl(p.t, p.replicas[p.turn%2])
}

func (p *platform) refused(reason string, args ...string) {
	p.t.Helper()
	process := p.next().start(args...)
	require.NotZero(p.t, process.Wait(), args)
	require.Contains(p.t, process.Stderr.String(), reason, args)
}

func (p *platform) client(i int) dynamic.ResourceInterface {
	return p.replicas[i%2].Client.Resource(applications).Namespace("default")
}

func application(name string) *unstructured.Unstructured {
	app := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"chart": "nginx"}}}
	app.SetGroupVersionKind(applications.GroupVersion().WithKind("Application"))
	app.SetName(name)
	return app
}

var blog = rig.Path("examples", "applications", "blog.yaml")

func TestApplications(t *testing.T) {
	p := startPlatform(t)
	for _, part := range []struct {
		name string
		run  func(*platform)
	}{
		{"kubectl", (*platform).useKubectl},
		{"two tenants", (*platform).keepTenantsApart},
		{"joins", (*platform).followJoins},
		{"an informer", (*platform).moveAnInformer},
		{"reads after writes", (*platform).readAfterWrites},
	} {
		// A replica that is restarted must outlast its part, so these are no subtests.
		t.Log(part.name)
		part.run(p)
	}
}

func (p *platform) useKubectl() {
	t := p.t
	get := func(path string) string {
		return p.next().run("get", "application", "blog", "--show-managed-fields", "-o", "jsonpath={"+path+"}")
	}
	p.next().run("create", "--dry-run=server", "-f", blog)
	p.refused("NotFound", "get", "application", "blog")
	p.next().run("create", "-f", blog)
	p.refused("AlreadyExists", "create", "-f", blog)
	p.next().run("delete", "-f", blog)

	p.next().run("apply", "--server-side", "-f", blog)
	applied := get(".metadata.resourceVersion")
	p.next().run("apply", "--server-side", "-f", blog)
	require.Equal(t, applied, get(".metadata.resourceVersion"), "the second apply changes nothing")
	require.Equal(t, "kubectl", get(".metadata.managedFields[*].manager"))
	require.Empty(t, get(".metadata.annotations"))

	p.host.RunKubectl(t, "patch", "helmrelease", "app-blog", "--type=merge", "-p", `{"spec":{"interval":"5m"}}`)
	t.Setenv("KUBE_EDITOR", "sed -i s/wordpress/ghost/")
	p.next().run("edit", "application", "blog")
	p.next().run("patch", "application", "blog", "--type=merge", "-p", `{"spec":{"replicas":3}}`)
	p.refused("Required value", "patch", "application", "blog", "--type=merge", "-p", `{"spec":{"chart":""}}`)
	p.refused(`conflicts with "kubectl-edit"`, "apply", "--server-side", "-f", blog)
	require.JSONEq(t, `{"chart":"ghost","interval":"5m","values":{"replicas":3}}`, p.host.RunKubectl(t, "get", "helmrelease", "app-blog", "-o", "jsonpath={.spec}"))

	waiting := p.next().start("wait", "--for=jsonpath={.status.phase}=Ready", "application/blog", "-v=6")
	awaitOutput(t, waiting, &waiting.Stderr, "watch=true")
	require.False(t, waiting.Exited())
	p.host.RunKubectl(t, "patch", "helmrelease", "app-blog", "--subresource=status", "--type=merge", "-p", `{"status":{"phase":"Ready"}}`)
	require.Zero(t, waiting.Wait(), waiting.Stderr.String())

	p.next().run("delete", "application", "blog")
	require.Empty(t, p.host.RunKubectl(t, "get", "helmreleases", "-o", "name"))
}

func (p *platform) keepTenantsApart() {
	t := p.t
	blue := func(args ...string) []string { return append(args, "--context=blue") }
	watching := p.next().start(blue("get", "applications", "-w", "-A")...)
	p.next().run("create", "-f", blog)
	before := p.host.RunKubectl(t, "get", "helmrelease", "app-blog", "-o", "yaml")
	p.next().run(blue("create", "-f", blog, "--namespace=blue")...)
	p.next().run("create", "-f", blog, "--namespace=later")

	for _, args := range [][]string{
		{"get", "application", "blog"},
		{"patch", "application", "blog", "--type=merge", "-p", `{"spec":{"replicas":9}}`},
		{"replace", "-f", blog},
		{"delete", "application", "blog"},
	} {
		p.refused("NotFound", blue(args...)...)
	}
	p.refused("already exists", blue("apply", "--server-side", "--force-conflicts", "-f", blog)...)
	p.refused("Forbidden", "label", "application", "blog", "--overwrite", "apps.example.com/tenant=blue")
	p.refused("Forbidden", blue("get", "applications", "--as=red")...)
	require.Equal(t, before, p.host.RunKubectl(t, "get", "helmrelease", "app-blog", "-o", "yaml"))

	for tenant, want := range map[string]string{"red": "default later", "blue": "blue", "admin": "blue default later"} {
		require.Equal(t, want, p.next().run("get", "applications", "-A", "--chunk-size=1", "--context", tenant, "-o", "jsonpath={.items[*].metadata.namespace}"))
	}
	page := p.next().run(blue("get", "--raw", "/apis/apps.example.com/v1/applications?limit=1")...)
	require.NotRegexp(t, "continue|remainingItemCount", page)
	require.NotRegexp(t, "default|later", p.next().run(blue("get", "applications", "-A")...))

	p.next().run(blue("create", "-f", blog, "--namespace=last")...)
	awaitOutput(t, watching, &watching.Stdout, "last")
	require.Regexp(t, `^NAMESPACE.*\nblue .*\nlast .*\n$`, watching.Stdout.String())
	p.next().run("delete", "applications", "--all", "-A", "--context=admin")
}

// followJoins has the commands of docs/views-api.md, views-access.md and views-joins.md.
func (p *platform) followJoins() {
	t := p.t
	example := func(file string) string { return rig.Path("examples", "applications", file) }
	p.next().run("apply", "--server-side", "-f", blog)
	p.host.RunKubectl(t, "create", "-f", example("workload.yaml"))
	require.Equal(t, "2", p.next().run("get", "application", "blog", "-o", "jsonpath={.status.readyReplicas}"))

	blueSees := func(want string) {
		fixture.Eventually(t, "blue sees "+want, func() bool {
			return p.next().run("get", "applications", "--context=blue", "-o", "jsonpath={.items[*].metadata.name}") == want
		})
	}
	blueSees("")
	p.host.RunKubectl(t, "create", "-f", example("member.yaml"))
	blueSees("blog")
	p.host.RunKubectl(t, "delete", "-f", example("member.yaml"), "-f", example("workload.yaml"))
	blueSees("")
	p.next().run("delete", "-f", blog)
}

func (p *platform) moveAnInformer() {
	t := p.t
	balancer := fixture.NewProxy(t, p.replicas[0].Config.Host)
	config := rest.CopyConfig(p.replicas[0].Config)
	config.Host = balancer.URL
	informer := dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(config), applications, "", 0, nil, nil).Informer()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go informer.RunWithContext(ctx)
	require.True(t, cache.WaitForCacheSync(ctx.Done(), informer.HasSynced))

	var want []string
	write := func(via int) {
		name := fmt.Sprint("moved-", p.turn)
		p.turn++
		_, err := p.client(via).Create(ctx, application(name), metav1.CreateOptions{})
		require.NoError(t, err)
		want = append(want, "default/"+name)
		if len(want) > 2 {
			require.NoError(t, p.client(via).Delete(ctx, path.Base(want[0]), metav1.DeleteOptions{}))
			want = want[1:]
		}
	}
	inStep := func() {
		fixture.Eventually(t, "the informer is in step", func() bool { return sets.New(informer.GetStore().ListKeys()...).Equal(sets.New(want...)) })
	}
	write(1)
	inStep()
	for _, step := range []struct {
		to      int
		restart bool
	}{{1, false}, {0, false}, {0, true}, {1, true}} {
		// It is held up while changes pass that a restarted replica never sees live.
		release := balancer.Hold()
		write(1 - step.to)
		if step.restart {
			p.replicas[step.to].Kill()
			write(1 - step.to)
			p.start(step.to)
		}
		balancer.Aim(p.replicas[step.to].Config.Host)
		release()
		inStep()
		write(step.to)
		inStep()
	}
}

func (p *platform) readAfterWrites() {
	const writers, each = 8, 125
	t, ctx := p.t, p.t.Context()
	var running errgroup.Group
	for writer := range writers {
		running.Go(func() error {
			for i := range each {
				name := fmt.Sprint("app-", writer, "-", i)
				if _, err := p.client(i).Create(ctx, application(name), metav1.CreateOptions{}); err != nil {
					return err
				}
				if _, err := p.client(i+1).Get(ctx, name, metav1.GetOptions{}); err != nil {
					return err
				}
			}
			return nil
		})
	}
	require.NoError(t, running.Wait())

	current, err := p.client(0).Get(ctx, "app-0-0", metav1.GetOptions{})
	require.NoError(t, err)
	for i := range 50 {
		stale := current
		stale.SetAnnotations(map[string]string{"round": fmt.Sprint(i)})
		current, err = p.client(i).Update(ctx, stale, metav1.UpdateOptions{})
		require.NoError(t, err)
		_, err = p.client(i+1).Update(ctx, stale, metav1.UpdateOptions{})
		require.True(t, apierrors.IsConflict(err), "%v", err)
	}
}
