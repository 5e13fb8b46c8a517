package main

// This file runs a stock control plane, and plays its kubelets.

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/integration/rig"
)

// churnPeriod is the time in which one pod of each namespace changes its readiness.
const churnPeriod = 45 * time.Second

var (
	byUser       = metav1.CreateOptions{FieldManager: "kubectl-create"}
	byController = metav1.CreateOptions{FieldManager: "kube-controller-manager"}
	byKubelet    = metav1.UpdateOptions{FieldManager: "kubelet"}
)

// cluster is a stock control plane with simulated workloads. It is not safe for concurrent use.
type cluster struct {
	etcd   *rig.Member
	server *rig.Server
	client *kubernetes.Clientset
	// flapping has the pod of each namespace whose readiness changes.
	flapping           [namespaces]*corev1.Pod
	workloads, changes int
}

// startCluster starts an empty cluster, with its files in dir. The caller must stop the cluster, even after an error.
func startCluster(ctx context.Context, dir string) (c *cluster, err error) {
	c = &cluster{}
	binary, err := rig.KubeBinary(rig.KubeStock)
	if err != nil {
		return c, err
	}
	etcd, err := rig.NewMember(rig.New, filepath.Join(dir, "etcd"))
	if err != nil {
		return c, err
	}
	if err := etcd.Launch(); err != nil {
		return c, err
	}
	c.etcd = etcd
	// Real pods may be privileged, and name priority classes that this cluster lacks.
	if c.server, err = rig.StartKube(binary, dir, etcd.URL, "--allow-privileged", "--disable-admission-plugins", "Priority"); err != nil {
		return c, err
	}
	config := rest.CopyConfig(c.server.Config)
	config.ContentType, config.QPS, config.DisableCompression = runtime.ContentTypeProtobuf, -1, true
	config.WarningHandlerWithContext = rest.NoWarnings{}
	c.client = kubernetes.NewForConfigOrDie(config)
	return c, c.addNamespacesAndNodes(ctx)
}

func (c *cluster) stop() {
	if c.server != nil {
		c.server.Kill()
	}
	if c.etcd != nil {
		c.etcd.Kill()
	}
}

func (c *cluster) addNamespacesAndNodes(ctx context.Context) error {
	for i := range namespaces {
		if _, err := c.client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespaceOf(i)}}, byUser); err != nil {
			return err
		}
	}
	for i := range nodes {
		if _, err := c.client.CoreV1().Nodes().Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeOf(i)}}, byUser); err != nil {
			return err
		}
	}
	return nil
}

// grow adds workloads up to the given total. It writes through the API, so that the objects get real managed fields.
func (c *cluster) grow(ctx context.Context, models []model, workloads int) error {
	writers, ctx := errgroup.WithContext(ctx)
	writers.SetLimit(8)
	for i := c.workloads; i < workloads; i++ {
		writers.Go(func() error { return c.loadWorkload(ctx, models[i%len(models)], i) })
	}
	c.workloads = workloads
	return writers.Wait()
}

func (c *cluster) loadWorkload(ctx context.Context, m model, workload int) error {
	core, apps, namespace := c.client.CoreV1(), c.client.AppsV1(), namespaceOf(workload)
	deployment, err := apps.Deployments(namespace).Create(ctx, m.newDeployment(workload), byUser)
	if err != nil {
		return err
	}
	if _, err := core.Services(namespace).Create(ctx, newService(deployment), byUser); err != nil {
		return err
	}
	set, err := apps.ReplicaSets(namespace).Create(ctx, newReplicaSet(deployment), byController)
	if err != nil {
		return err
	}
	for i := range podsPerWorkload {
		running := m.newPod(set, workload*podsPerWorkload+i)
		pod, err := core.Pods(namespace).Create(ctx, running, byController)
		if err != nil {
			return err
		}
		running.Status.QOSClass = pod.Status.QOSClass
		pod.Status = running.Status
		if pod, err = core.Pods(namespace).UpdateStatus(ctx, pod, byKubelet); err != nil {
			return err
		}
		if workload < namespaces {
			c.flapping[workload] = pod
		}
	}
	return nil
}

// churn changes the readiness of one pod after another, for some time.
func (c *cluster) churn(ctx context.Context, duration time.Duration) error {
	const pause = churnPeriod / namespaces
	ticks := time.Tick(pause)
	for range duration / pause {
		<-ticks
		pod := c.flapping[c.changes%namespaces]
		setReady(pod, c.changes/namespaces%2 == 1)
		updated, err := c.client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, byKubelet)
		if err != nil {
			return err
		}
		*pod = *updated
		c.changes++
	}
	return nil
}

// readyPods returns how many pods are ready. The changes make all flapping pods unready, then all ready, and so on.
func (c *cluster) readyPods() int {
	phase := c.changes % (2 * namespaces)
	return c.workloads*podsPerWorkload - min(phase, 2*namespaces-phase)
}

// awaitControllers waits until the deployments and the endpoint slices show the pods that are ready.
func (c *cluster) awaitControllers(ctx context.Context) error {
	var inDeployments, inSlices int
	err := wait.PollUntilContextTimeout(ctx, time.Second, 5*time.Minute, true, func(ctx context.Context) (bool, error) {
		deployments, err := c.client.AppsV1().Deployments("").List(ctx, metav1.ListOptions{})
		if err != nil {
			return false, err
		}
		slices, err := c.client.DiscoveryV1().EndpointSlices("").List(ctx, metav1.ListOptions{})
		if err != nil {
			return false, err
		}
		inDeployments, inSlices = 0, 0
		for _, deployment := range deployments.Items {
			inDeployments += int(deployment.Status.ReadyReplicas)
		}
		for _, slice := range slices.Items {
			for _, endpoint := range slice.Endpoints {
				if *endpoint.Conditions.Ready {
					inSlices++
				}
			}
		}
		return inDeployments == c.readyPods() && inSlices == c.readyPods(), nil
	})
	if err != nil {
		return fmt.Errorf("%d pods are ready, but the deployments show %d and the endpoint slices %d: %w", c.readyPods(), inDeployments, inSlices, err)
	}
	return nil
}
