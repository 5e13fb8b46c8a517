//go:build kube

package kube

// This file measures the shadow on a small control plane: its time to a verdict, its CPU, and its estimate.

import (
	"flag"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"

	"github.com/freshet-io/freshet/integration/dump"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/command/inspect"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

var (
	dumpFile = flag.String("dump", "", "`file` with a cluster's objects, for BenchmarkVerdict")
	idle     = flag.Duration("idle", 2*time.Minute, "how long BenchmarkVerdict measures an idle server")
)

// BenchmarkVerdict takes its own samples, so run it with -benchtime 1x.
func BenchmarkVerdict(b *testing.B) {
	for _, content := range []string{"empty", "cluster"} {
		for _, etcd := range []string{"plain", "plain3", "tls", "tls3"} {
			b.Run(content+"/"+etcd, func(b *testing.B) {
				plane := newPlane(b, etcd)
				if content == "cluster" {
					plane.load()
				}
				plane.measure(b)
			})
		}
	}
}

func TestTheEstimatedSavingIsNearTheMeasuredOne(t *testing.T) {
	p := newPlane(t, "tls3")
	servers, _ := p.startEachMode()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		h := p.heaps(servers)
		assert.InEpsilon(c, h.off-h.on, h.estimatedUpstream-h.estimatedFreshet, 0.3)
	}, 2*fixture.Timeout, time.Second)
}

// plane is the etcd of a control plane.
type plane struct {
	testing.TB
	urls  string
	flags []string
}

func newPlane(t testing.TB, etcd string) *plane {
	p := &plane{TB: t, flags: []string{
		"--service-cluster-ip-range=172.30.0.0/16", "--allow-privileged", "--disable-admission-plugins=NamespaceLifecycle,Priority,PodSecurity,ResourceQuota",
	}}
	size := 1
	if strings.HasSuffix(etcd, "3") {
		size = 3
	}
	if strings.HasPrefix(etcd, "plain") {
		p.urls = strings.Join(rig.URLs(rig.SteadyCluster(t, slices.Repeat([]string{rig.New}, size)...)), ",")
		return p
	}
	members := rig.SecureCluster(t, rig.New, size)
	p.urls = strings.Join(rig.URLs(members), ",")
	p.flags = append(p.flags, "--etcd-cafile", members[0].TLS.TrustedCAFile, "--etcd-certfile", members[0].TLS.CertFile, "--etcd-keyfile", members[0].TLS.KeyFile)
	return p
}

func (p *plane) start(mode string) *rig.Server {
	server, err := rig.StartKube(ourBinary(p), p.TempDir(), p.urls, append([]string{"--freshet-mode", mode}, p.flags...)...)
	require.NoError(p, err)
	p.Cleanup(server.Kill)
	server.Config.WarningHandler = rest.NoWarnings{}
	return server
}

// load leaves out what would make the server call a service, and what this release refuses or does not serve.
func (p *plane) load() {
	if *dumpFile == "" {
		p.Skip("it needs -dump")
	}
	objects, err := dump.Read(*dumpFile)
	require.NoError(p, err)
	objects = slices.DeleteFunc(objects, func(obj *object) bool {
		return obj.GetKind() == "APIService" || strings.HasSuffix(obj.GetKind(), "WebhookConfiguration")
	})
	server := p.start("off")
	defer server.Kill()
	definitions := slices.DeleteFunc(slices.Clone(objects), func(obj *object) bool { return obj.GetKind() != "CustomResourceDefinition" })
	for _, crd := range definitions {
		unstructured.RemoveNestedField(crd.Object, "spec", "conversion")
	}
	p.create(server, definitions)
	time.Sleep(10 * time.Second) // They have to be established.
	p.Logf("%d of %d objects are stored", p.create(server, objects), len(objects))
}

func (p *plane) create(server *rig.Server, objects []*object) (stored int) {
	groups, err := restmapper.GetAPIGroupResources(discovery.NewDiscoveryClientForConfigOrDie(server.Config))
	require.NoError(p, err)
	mapper := restmapper.NewDiscoveryRESTMapper(groups)
	outcomes := make([]error, len(objects))
	var writers errgroup.Group
	writers.SetLimit(8)
	for i, obj := range objects {
		mapping, err := mapper.RESTMapping(obj.GroupVersionKind().GroupKind(), obj.GroupVersionKind().Version)
		if outcomes[i] = err; err != nil {
			continue
		}
		writers.Go(func() error {
			client := server.Client.Resource(mapping.Resource).Namespace(obj.GetNamespace())
			obj.SetResourceVersion("")
			var created *object
			created, outcomes[i] = client.Create(p.Context(), obj, metav1.CreateOptions{FieldManager: "creator"})
			if status := obj.Object["status"]; outcomes[i] == nil && status != nil && obj.GetKind() != "CustomResourceDefinition" {
				created.Object["status"] = status
				_, _ = client.UpdateStatus(p.Context(), created, metav1.UpdateOptions{FieldManager: "controller"}) // Not each kind has one.
			}
			return nil
		})
	}
	require.NoError(p, writers.Wait())
	return len(slices.DeleteFunc(outcomes, func(err error) bool { return err != nil && !apierrors.IsAlreadyExists(err) }))
}

// watchAll has an informer of each resource's metadata, as the garbage collector does.
func (p *plane) watchAll(server *rig.Server) {
	served, err := discovery.NewDiscoveryClientForConfigOrDie(server.Config).ServerPreferredResources()
	require.NoError(p, err)
	resources, err := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"watch"}}, served))
	require.NoError(p, err)
	factory := metadatainformer.NewSharedInformerFactory(metadata.NewForConfigOrDie(server.Config), 0)
	for resource := range resources {
		factory.ForResource(resource)
	}
	factory.Start(p.Context().Done())
	factory.WaitForCacheSync(p.Context().Done())
	p.Cleanup(factory.Shutdown)
}

// startEachMode also tells when the shadow's server was started.
func (p *plane) startEachMode() (servers map[string]*rig.Server, began time.Time) {
	servers = map[string]*rig.Server{}
	for _, mode := range []string{"on", "off", "shadow"} {
		began = time.Now()
		servers[mode] = p.start(mode)
		p.watchAll(servers[mode])
	}
	return servers, began
}

// heaps are in MB.
type heaps struct{ off, shadow, on, estimatedUpstream, estimatedFreshet float64 }

func (p *plane) heaps(servers map[string]*rig.Server) heaps {
	h := heaps{off: liveHeap(p, servers["off"]) / 1e6, shadow: liveHeap(p, servers["shadow"]) / 1e6, on: liveHeap(p, servers["on"]) / 1e6}
	for _, one := range fetchReport(p, servers["shadow"]).Resources {
		h.estimatedUpstream += float64(one.Shadow.UpstreamBytes) / 1e6
		h.estimatedFreshet += float64(one.Shadow.FreshetBytes) / 1e6
	}
	return h
}

func (p *plane) measure(b *testing.B) {
	servers, began := p.startEachMode()
	var verdicts inspect.Verdicts
	comparing := addedCPU(b, servers, func() {
		for verdicts.Err() != nil {
			require.Less(b, time.Since(began), 5*time.Minute, verdicts.Err())
			time.Sleep(5 * time.Second) // A report costs CPU too, so few are asked for.
			verdicts = inspect.VerdictsOf(fetchReport(b, servers["shadow"]))
		}
	})
	b.ReportMetric(time.Since(began).Seconds(), "s-to-alike")
	b.ReportMetric(float64(len(verdicts.Alike)), "resources")
	b.ReportMetric(comparing, "%core-comparing")
	time.Sleep(*idle / 2)
	b.ReportMetric(addedCPU(b, servers, func() { time.Sleep(*idle) }), "%core-idle")

	h := p.heaps(servers)
	b.ReportMetric(h.off, "MB-off")
	b.ReportMetric(h.estimatedUpstream-h.estimatedFreshet, "MB-saving-estimated")
	b.ReportMetric(h.off-h.on, "MB-saving-measured")
	b.ReportMetric(h.estimatedFreshet, "MB-shadow-estimated")
	b.ReportMetric(h.shadow-h.off, "MB-shadow-measured")
}

// addedCPU is what the shadow takes beyond the mode off, in percent of a core.
func addedCPU(t testing.TB, servers map[string]*rig.Server, during func()) float64 {
	ahead := func() time.Duration {
		shadow, err := servers["shadow"].CPU()
		require.NoError(t, err)
		off, err := servers["off"].CPU()
		require.NoError(t, err)
		return shadow - off
	}
	began, before := time.Now(), ahead()
	during()
	return 100 * float64(ahead()-before) / float64(time.Since(began))
}

func liveHeap(t testing.TB, server *rig.Server) float64 {
	require.NoError(t, server.CollectGarbage(t.Context()))
	return float64(fetchReport(t, server).Process.HeapBytes)
}
