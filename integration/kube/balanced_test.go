//go:build kube

package kube

// This file runs the same clients on the example's two replicas, which take requests in turn, and on a CRD.

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	ctrlcache "sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

const (
	manyApplications = 600
	tenantLabel      = "apps.example.com/tenant"
	twinCRD          = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: applications.twin.example.com}
spec:
  group: twin.example.com
  scope: Namespaced
  names: {plural: applications, kind: Application}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {chart: {type: string}, replicas: {type: integer}}}`
)

var twin = schema.GroupVersionResource{Group: "twin.example.com", Version: "v1", Resource: "applications"}

func newObject(resource schema.GroupVersionResource, kind, name string, labels map[string]string) *object {
	obj := &object{}
	obj.SetGroupVersionKind(resource.GroupVersion().WithKind(kind))
	obj.SetName(name)
	obj.SetLabels(labels)
	return obj
}

// createAll creates the objects that a function gives for 0, 1 and so on.
func (c *cluster) createAll(t testing.TB, resource schema.GroupVersionResource, namespace string, count int, numbered func(int) *object) {
	var running errgroup.Group
	running.SetLimit(16)
	for i := range count {
		running.Go(func() error {
			_, err := c.Client.Resource(resource).Namespace(namespace).Create(t.Context(), numbered(i), metav1.CreateOptions{})
			return err
		})
	}
	require.NoError(t, running.Wait())
}

// renewLeases keeps the host's revision moving, as its nodes would.
func (c *cluster) renewLeases(t testing.TB, every time.Duration) {
	c.RunKubectl(t, "create", "configmap", "lease")
	ctx := t.Context()
	go func() {
		for ctx.Err() == nil {
			c.renewLease(ctx)
			time.Sleep(every)
		}
	}()
}

func (c *cluster) renewLease(ctx context.Context) {
	patch := fmt.Appendf(nil, `{"data":{"renewed":"%d"}}`, time.Now().UnixNano())
	_, _ = c.core.CoreV1().ConfigMaps("default").Patch(ctx, "lease", types.MergePatchType, patch, metav1.PatchOptions{})
}

// session is the tenant red's work on one resource. Its transcript has what the clients have shown.
type session struct {
	t          *testing.T
	cluster    *cluster
	resource   schema.GroupVersionResource
	transcript []string
}

func TestTwoReplicasOfAJoinedViewAnswerAsACRDDoes(t *testing.T) {
	t.Setenv("KUBE_EDITOR", "sed -i s/wordpress/ghost/")
	c := startCluster(t)
	c.deployApplications(t)
	c.apply(t, twinCRD)
	c.awaitGroup(t, twin.Group)
	c.RunKubectl(t, "create", "clusterrole", "twins", "--verb=*", "--resource=applications."+twin.Group)
	c.RunKubectl(t, "create", "clusterrolebinding", "twins", "--clusterrole=twins", "--user=red")
	c.newNamespace(t, "many")
	c.renewLeases(t, 200*time.Millisecond)

	var transcripts [][]string
	for _, resource := range []schema.GroupVersionResource{twin, applications.served} {
		s := &session{t: t, cluster: c, resource: resource}
		c.createAll(t, resource, "many", manyApplications, func(i int) *object { return s.application(fmt.Sprintf("n%03d", i)) })
		s.useKubectl()
		s.useAnInformer()
		s.useControllerRuntime()
		transcripts = append(transcripts, s.transcript)
	}
	require.Equal(t, transcripts[0], transcripts[1])
}

func (s *session) application(name string) *object {
	app := newObject(s.resource, "Application", name, map[string]string{tenantLabel: "red"})
	app.Object["spec"] = map[string]any{"chart": "wordpress", "replicas": int64(1)}
	return app
}

// note leaves the group out.
func (s *session) note(what ...any) {
	s.transcript = append(s.transcript, strings.ReplaceAll(fmt.Sprintln(what...), s.resource.Group, "GROUP"))
}

// changedLines finds those of a diff, without its file names.
var changedLines = regexp.MustCompile(`(?m)^[-+] .*$`)

func (s *session) useKubectl() {
	t, resource := s.t, s.resource.GroupResource().String()
	run := func(wantCode int, args ...string) string {
		p := s.cluster.Kubectl(t, append(args, "--as=red")...)
		require.Equal(t, wantCode, p.Wait(), "kubectl %v: %s%s", args, &p.Stdout, &p.Stderr)
		return p.Stdout.String()
	}
	manifest := func(replicas int64) string {
		app := s.application("blog")
		require.NoError(t, unstructured.SetNestedField(app.Object, replicas, "spec", "replicas"))
		text, err := app.MarshalJSON()
		require.NoError(t, err)
		path := filepath.Join(t.TempDir(), "blog.json")
		require.NoError(t, os.WriteFile(path, text, 0o600))
		return path
	}
	for _, page := range []string{"500", "70"} {
		names := run(0, "get", resource, "--namespace=many", "--chunk-size", page, "-o", "name")
		require.Len(t, strings.Fields(names), manyApplications)
		s.note(names)
	}

	s.note(run(0, "apply", "-f", manifest(1)))
	watcher := s.cluster.Kubectl(t, "get", resource, "--as=red", "-w", "--output-watch-events", "-o", `jsonpath={.type} {.object.spec.chart} {.object.spec.replicas}{"\n"}`)
	awaitEvent := func(text string) {
		require.NoError(t, watcher.Await(func() bool { return strings.Contains(watcher.Stdout.String(), text) }))
	}
	awaitEvent("ADDED")
	s.note(run(0, "diff", "-f", manifest(1)))
	s.note(changedLines.FindAllString(run(1, "diff", "-f", manifest(2)), -1))
	s.note(run(0, "apply", "-f", manifest(2)))
	s.note(run(0, "diff", "-f", manifest(2)))
	s.note(run(0, "apply", "-f", manifest(2)))
	s.note(run(0, "apply", "--server-side", "--force-conflicts", "-f", manifest(3)))
	s.note(run(0, "diff", "--server-side", "-f", manifest(3)))

	waiter := s.cluster.Kubectl(t, "wait", resource+"/blog", "--as=red", "--for=jsonpath={.spec.chart}=ghost")
	s.note(run(0, "edit", resource+"/blog"))
	require.Zero(t, waiter.Wait(), waiter.Stderr.String())
	s.note(waiter.Stdout.String())
	s.note(run(0, "delete", resource+"/blog"))
	awaitEvent("DELETED")
	s.note(watcher.Stdout.String(), watcher.Stderr.String())
	watcher.Kill()
}

// shortWatches has each watch time out after 3 s, so that the next goes to another replica. It counts the lists of either kind.
func shortWatches(config *rest.Config, lists, watches *atomic.Int64) *rest.Config {
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return fixture.RoundTripper(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			query := req.URL.Query()
			if !query.Has("watch") || query.Has("sendInitialEvents") {
				lists.Add(1)
			}
			if query.Has("watch") {
				watches.Add(1)
				query.Set("timeoutSeconds", "3")
			}
			if query.Has("sendInitialEvents") {
				query.Set("timeoutSeconds", "10") // A watch-list may first wait for a proof.
			}
			query.Del("timeout")
			req.URL.RawQuery = query.Encode()
			return next.RoundTrip(req)
		})
	})
	return config
}

func (s *session) useAnInformer() {
	t := s.t
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var lists, watches, updates atomic.Int64
	watching := dynamic.NewForConfigOrDie(shortWatches(s.cluster.as("red"), &lists, &watches))
	informer := dynamicinformer.NewFilteredDynamicInformer(watching, s.resource, "many", 0, nil, nil).Informer()
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) { updates.Add(1) }})
	require.NoError(t, err)
	go informer.RunWithContext(ctx)
	require.True(t, cache.WaitForCacheSync(ctx.Done(), informer.HasSynced))
	const writes = 4
	for i := range int64(writes) {
		patch := fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, i+2)
		_, err := s.cluster.Client.Resource(s.resource).Namespace("many").Patch(ctx, "n000", types.MergePatchType, patch, metav1.PatchOptions{})
		require.NoError(t, err)
		fixture.Eventually(t, "the informer has the write, and has moved", func() bool { return updates.Load() > i && watches.Load() > i+1 })
	}
	require.EqualValues(t, 1, lists.Load())
	s.note("the informer has", len(informer.GetStore().ListKeys()), "objects after", updates.Load(), "updates")
}

// typedApplication exists because controller-runtime's reads wait only for writes of typed objects.
type typedApplication struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Chart string `json:"chart"`
	} `json:"spec"`
}

type typedList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`
	Items           []typedApplication `json:"items"`
}

func (a *typedApplication) DeepCopyObject() runtime.Object {
	return &typedApplication{a.TypeMeta, *a.DeepCopy(), a.Spec}
}

func (l *typedList) DeepCopyObject() runtime.Object {
	return &typedList{l.TypeMeta, l.ListMeta, slices.Clone(l.Items)}
}

func (s *session) useControllerRuntime() {
	t, config := s.t, s.cluster.as("red")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ctrllog.SetLogger(logr.Discard())
	scheme, version := runtime.NewScheme(), s.resource.GroupVersion()
	scheme.AddKnownTypeWithName(version.WithKind("Application"), &typedApplication{})
	scheme.AddKnownTypeWithName(version.WithKind("ApplicationList"), &typedList{})
	metav1.AddToGroupVersion(scheme, version)
	informers, err := ctrlcache.New(config, ctrlcache.Options{Scheme: scheme})
	require.NoError(t, err)
	go func() { _ = informers.Start(ctx) }()
	require.True(t, informers.WaitForCacheSync(ctx))
	c, err := client.New(config, client.Options{Scheme: scheme, Cache: &client.CacheOptions{Reader: informers, EnableReadYourWritesConsistency: new(true)}})
	require.NoError(t, err)
	c = client.NewNamespacedClient(c, "default")
	read := func() *typedApplication {
		got := &typedApplication{}
		err := c.Get(ctx, client.ObjectKey{Name: "controlled"}, got)
		require.NoError(t, client.IgnoreNotFound(err))
		s.note(got.GetName(), got.GetAnnotations(), err)
		return got
	}
	created := &typedApplication{ObjectMeta: metav1.ObjectMeta{Name: "controlled"}}
	created.Spec.Chart = "wordpress"
	require.NoError(t, c.Create(ctx, created))
	for round := range 3 {
		cached := read()
		stale := cached.DeepCopyObject().(*typedApplication)
		cached.SetAnnotations(map[string]string{"round": fmt.Sprint(round)})
		require.NoError(t, c.Update(ctx, cached))
		s.note(c.Update(ctx, stale))
	}
	require.NoError(t, c.Delete(ctx, read()))
	read()
}
