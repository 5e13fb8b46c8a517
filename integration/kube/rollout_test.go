//go:build kube

package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/base/report"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// balancer is one address for whichever server is the current one.
type balancer struct {
	current atomic.Pointer[httputil.ReverseProxy]
}

func (b *balancer) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	b.current.Load().ServeHTTP(w, req)
}

func (b *balancer) use(t *testing.T, s *rig.Server) {
	target, err := url.Parse(s.Config.Host)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(s.Config)
	require.NoError(t, err)
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	b.current.Store(proxy)
}

// ledger is one resource with one writer, so that each answer is known beforehand.
type ledger struct {
	t       *testing.T
	objects dynamic.ResourceInterface
	kind    schema.GroupVersionKind
	// versions has the resource version of each object. A failed write makes it nil, as its outcome is unknown.
	versions map[string]string
	checked  atomic.Int64
}

func versionsOf(items []object) map[string]string {
	versions := map[string]string{}
	for _, item := range items {
		versions[item.GetName()] = item.GetResourceVersion()
	}
	return versions
}

func (l *ledger) step(ctx context.Context) {
	list, err := l.objects.List(ctx, metav1.ListOptions{})
	if err != nil {
		return
	}
	if l.versions != nil {
		assert.Equal(l.t, l.versions, versionsOf(list.Items))
		l.checked.Add(1)
	}
	l.versions = versionsOf(list.Items)
	name := fmt.Sprint("object-", rand.N(10))
	switch got, err := l.objects.Get(ctx, name, metav1.GetOptions{}); {
	case err == nil:
		assert.Equal(l.t, l.versions[name], got.GetResourceVersion())
	case apierrors.IsNotFound(err):
		assert.NotContains(l.t, l.versions, name)
	}
	if l.write(ctx, name) != nil {
		l.versions = nil
		time.Sleep(time.Second) // Let a write that is still on its way arrive.
	}
}

func (l *ledger) write(ctx context.Context, name string) error {
	if l.versions[name] != "" && rand.N(4) == 0 {
		delete(l.versions, name)
		return l.objects.Delete(ctx, name, metav1.DeleteOptions{})
	}
	obj := &object{}
	obj.SetGroupVersionKind(l.kind)
	obj.SetName(name)
	obj.SetLabels(map[string]string{"rollout": fmt.Sprint(rand.Uint32())})
	obj, err := l.objects.Apply(ctx, name, obj, metav1.ApplyOptions{FieldManager: "rollout"})
	if err == nil {
		l.versions[name] = obj.GetResourceVersion()
	}
	return err
}

// follow runs an informer, which must never be taken back to an older version.
func follow(t *testing.T, client dynamic.Interface, resource schema.GroupVersionResource) cache.Store {
	informer := dynamicinformer.NewFilteredDynamicInformer(client, resource, "rollout", 0, nil, nil).Informer()
	revision := func(obj any) int {
		number, _ := strconv.Atoi(obj.(*object).GetResourceVersion())
		return number
	}
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(old, now any) { assert.LessOrEqual(t, revision(old), revision(now)) }})
	require.NoError(t, err)
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(t.Context()) })
	t.Cleanup(running.Wait)
	return informer.GetStore()
}

func fetchReport(t testing.TB, s *rig.Server) (r report.Report) {
	require.NoError(t, json.Unmarshal([]byte(s.RunKubectl(t, "get", "--raw", report.Path)), &r))
	return r
}

func TestOneBinaryGoesThroughEachMode(t *testing.T) {
	etcd := rig.Etcd(t, rig.New)
	run := func(mode string) *rig.Server {
		server, err := rig.StartKube(ourBinary(t), t.TempDir(), etcd.URL, "--freshet-mode", mode, "--etcd-compaction-interval", "3s")
		require.NoError(t, err)
		t.Cleanup(server.Kill)
		require.Regexp(t, `"Starting Freshet" version=".+" modes="`+mode+`"`, server.Stderr.String())
		return server
	}
	server := run("off")
	server.RunKubectl(t, "create", "namespace", "rollout")
	server.InstallWidgets(t)
	var front balancer
	front.use(t, server)
	listener := httptest.NewServer(&front)
	t.Cleanup(listener.Close)
	client := dynamic.NewForConfigOrDie(&rest.Config{Host: listener.URL, QPS: -1})

	ctx, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	informers := map[*ledger]cache.Store{}
	for kind, resource := range map[string]schema.GroupVersionResource{"Secret": {Version: "v1", Resource: "secrets"}, "Widget": rig.Widgets} {
		l := &ledger{t: t, objects: client.Resource(resource).Namespace("rollout"), kind: resource.GroupVersion().WithKind(kind)}
		informers[l] = follow(t, client, resource)
		writers.Go(func() {
			for group.Sleep(ctx, 5*time.Millisecond) {
				l.step(t.Context())
			}
		})
	}
	work := func() {
		for l := range informers {
			wanted := l.checked.Load() + 50
			fixture.Eventually(t, "answers have been checked", func() bool { return l.checked.Load() >= wanted })
		}
	}

	work()
	for _, mode := range []string{"shadow", "on", "off"} {
		next := run(mode)
		next.Widgets(t)
		front.use(t, next)
		server.Kill()
		server = next
		work()
		checkMode(t, server, mode)
	}
	stop()
	writers.Wait()
	for l, informer := range informers {
		list, err := l.objects.List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		fixture.Eventually(t, "the informer equals the list", func() bool {
			var held []object
			for _, obj := range informer.List() {
				held = append(held, *obj.(*object))
			}
			return maps.Equal(versionsOf(held), versionsOf(list.Items))
		})
	}
}

func checkMode(t *testing.T, server *rig.Server, mode string) {
	found := fetchReport(t, server)
	require.Equal(t, mode, found.Process.Modes)
	require.Equal(t, mode == "off", len(found.Resources) == 0)
	require.Contains(t, server.RunKubectl(t, "get", "--raw", "/metrics"), "\nfreshet_build_info{")
	compared := 0
	for _, one := range found.Resources {
		require.Equal(t, mode == "shadow", one.Shadow != nil, one.Name)
		if one.Shadow == nil {
			continue
		}
		require.Nil(t, one.Shadow.Last, one.Name)
		// The widgets' other version has a store too, which nobody reads.
		if one.Name == "secrets" || one.Name == "widgets.example.com" && one.Version == rig.Widgets.Version {
			require.NotContains(t, []int64{one.Shadow.Gets.Compared, one.Shadow.Lists.Compared, one.Shadow.Events.Compared}, int64(0), one.Name)
			compared++
		}
	}
	require.Equal(t, mode == "shadow", compared == 2)
}

func TestTheExampleHasARealVersion(t *testing.T) {
	out, err := exec.Command(ourBinary(t), "--version").Output()
	require.NoError(t, err)
	require.Regexp(t, `^Kubernetes v1\.37\.\d+\+freshet\n$`, string(out))

	server, err := rig.StartKube(ourBinary(t), t.TempDir(), rig.Etcd(t, rig.New).URL, "--freshet-resource-modes", "gizmos.example.com=off")
	require.NoError(t, err)
	defer server.Kill()
	require.Contains(t, server.RunKubectl(t, "version"), "Server Version: "+strings.Fields(string(out))[1])
	require.Regexp(t, `A flag names a resource that this server does not have.*gizmos.example.com`, server.Stderr.String())
}

func TestAResourceThatTheServerLacksStopsIt(t *testing.T) {
	_, err := rig.StartKube(ourBinary(t), t.TempDir(), rig.Etcd(t, rig.New).URL,
		"--freshet-resource-modes", "deployments=off,ingress.networking.k8s.io=off,leases.coordination.k8s=off")
	require.ErrorContains(t, err, `--freshet-resource-modes: this server stores no resource "deployments"; it has deployments.apps`)
	require.ErrorContains(t, err, `no resource "ingress.networking.k8s.io"; it has `)
	require.ErrorContains(t, err, `no resource "leases.coordination.k8s"; it has `)

	out, err := exec.Command(ourBinary(t), "--freshet-memory-bytes=1GB").CombinedOutput()
	require.Error(t, err)
	require.Regexp(t, `^Error: invalid argument "1GB" for "--freshet-memory-bytes".*\n$`, string(out))
}
