//go:build release

package release

// This file runs the commands of the recipes, as they stand in docs.

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/command/inspect"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

const (
	kubernetes = "v1.37.2"
	stock      = "stock"
	// stepTimeout covers the starts of two servers on a busy machine.
	stepTimeout = 5 * time.Minute
)

// plane is a control plane as kubeadm sets it up, on a node whose directory stands in for /etc/kubernetes.
type plane struct {
	*node
	dist string
	// address is where a recipe reaches a server.
	address string
	// sync does what a kubelet would do next.
	sync func()
}

func newPlane(t *testing.T, dist, address string) *plane {
	p := &plane{node: &node{t: t, dir: t.TempDir(), running: map[string]*container{}}, dist: dist, address: address}
	etcd := rig.SecureEtcd(t, rig.New)
	// kubeadm refuses a loopback advertiseAddress. The server gets the one of extraArgs.
	config := fmt.Sprintf(`
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.1}
nodeRegistration: {name: node, criSocket: "unix://%[1]s/none.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %[2]s
imageRepository: %[3]s
certificatesDir: %[1]s/pki
controlPlaneEndpoint: %[4]s
etcd: {external: {endpoints: [%[5]q], caFile: %[6]s, certFile: %[7]s, keyFile: %[8]s}}
apiServer:
  extraArgs: [{name: advertise-address, value: 127.0.0.1}, {name: bind-address, value: 127.0.0.1}, {name: endpoint-reconciler-type, value: none}]
`, p.dir, kubernetes, stockRepository, address, etcd.URL, etcd.TLS.TrustedCAFile, etcd.TLS.CertFile, etcd.TLS.KeyFile)
	require.NoError(t, os.WriteFile(filepath.Join(p.dir, "kubeadm.yaml"), []byte(config), 0o600))
	kubeadm, err := rig.KubeadmBinary()
	require.NoError(t, err)
	// A dry run writes the same manifest, but not to /etc/kubernetes.
	shell(t, p.dir, `phase() { `+kubeadm+` init phase "$@" --config kubeadm.yaml; }
		phase certs all
		phase kubeconfig super-admin --kubeconfig-dir .
		KUBEADM_INIT_DRYRUN_DIR=$PWD phase control-plane all --dry-run
		mkdir manifests && mv kube-*.yaml manifests && mv super-admin.conf admin.conf`)
	return p
}

func (p *plane) manifest() (pod corev1.Pod) {
	require.NoError(p.t, yaml.Unmarshal([]byte(read(p.t, p.dir, "manifests", "kube-apiserver.yaml")), &pod))
	return pod
}

func (p *plane) connect(c *container) *rig.Server {
	require.False(p.t, c.Exited(), &c.Stderr)
	config, err := clientcmd.BuildConfigFromFlags("https://"+c.address, filepath.Join(p.dir, "admin.conf"))
	require.NoError(p.t, err)
	return &rig.Server{Config: config, Client: dynamic.NewForConfigOrDie(config)}
}

func (p *plane) isReady(c *container) bool {
	return p.connect(c).Raw().Get().AbsPath("/readyz").Do(p.t.Context()).Error() == nil
}

// await returns a server, once there are so many and all are in a mode.
func (p *plane) await(replicas int, mode string) (server *rig.Server) {
	fixture.Within(p.t, stepTimeout, "the servers are "+mode, func() bool {
		p.sync()
		return len(p.running) == replicas && !slices.ContainsFunc(slices.Collect(maps.Values(p.running)), func(c *container) bool {
			server = p.connect(c)
			found, _, err := inspect.Fetch(p.t.Context(), server.Config)
			return !p.isReady(c) || found.Process.Modes != mode && (mode != stock || err == nil)
		})
	})
	return server
}

var codeBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// ownFlag is one that an operator adds in the middle of a rollout.
const ownFlag = "--event-ttl=2h"

// walk runs each step after the page's first block, as a shell does what is pasted. In between, it writes an object and reads all.
func (p *plane) walk(page string, replicas int, kubeconfig string, addOwnFlag func()) {
	local := strings.NewReplacer("/etc/kubernetes", p.dir, "127.0.0.1:6443", p.address, "127.0.0.1:8443", p.address, "hosted.conf", filepath.Join(p.dir, "admin.conf"))
	blocks := codeBlock.FindAllStringSubmatch(local.Replace(read(p.t, rig.Path("docs", page))), -1)
	modes := []string{"off", "shadow", "on", "off", stock}
	require.Len(p.t, blocks, 1+len(modes))
	environment := append(p.environment(), "KUBECONFIG="+kubeconfig)
	run := func(step int, dir string) *rig.Process {
		command := exec.Command("bash", "-c", blocks[0][1]+blocks[1+step][1])
		command.Dir, command.Env = dir, environment
		running := rig.RunCommand(p.t, command)
		fixture.Within(p.t, stepTimeout, "the step to "+modes[step]+" has ended", func() bool {
			p.sync()
			return running.Exited()
		})
		return running
	}

	rig.Create(p.t, p.await(replicas, stock).InstallWidgets(p.t), "first")
	damaged := p.t.TempDir()
	shell(p.t, damaged, "ln -s "+p.dist+"/* . && rm kube-apiserver-linux-amd64.oci.tar && touch kube-apiserver-linux-amd64.oci.tar")
	require.NotZero(p.t, run(0, damaged).Wait())
	p.await(replicas, stock)

	for i, step := range []int{0, 0, 1, 2, 3, 4} {
		ran := run(step, p.dist)
		require.Zero(p.t, ran.Wait(), "%s%s", &ran.Stdout, &ran.Stderr)
		if modes[step] == "shadow" {
			require.Regexp(p.t, `(?s)Healthy\. .*\nFreshet: `+regexp.QuoteMeta(releasedVersion(p.t, p.dist))+`, .*=on,widgets.example.com=on\n$`, ran.Stdout.String())
		}
		widgets := p.await(replicas, modes[step]).Widgets(p.t)
		rig.Create(p.t, widgets, fmt.Sprint("step-", i))
		list, err := widgets.List(p.t.Context(), metav1.ListOptions{})
		require.NoError(p.t, err)
		require.Len(p.t, list.Items, 2+i)
		if modes[step] == "shadow" {
			addOwnFlag()
		}
	}
	for _, c := range p.running {
		require.Contains(p.t, c.args, ownFlag)
	}
}

func freeAddress(t *testing.T) string {
	address, err := rig.FreeAddress()
	require.NoError(t, err)
	return address
}

func walkKubeadm(t *testing.T, dist string) {
	p := newPlane(t, dist, freeAddress(t))
	var current string
	p.sync = func() {
		require.Equal(t, "600\n600\n600", shell(t, p.dir, "find manifests -type f -printf '%m\\n'"), "a kubelet would run each file")
		if pod := p.manifest(); pod.String() != current {
			current = pod.String()
			p.stop("static")
			p.start("static", pod.Spec, p.address)
		}
	}
	p.walk("kubeadm.md", 1, os.DevNull, func() {
		shell(t, p.dir, `sed -i 's/^\( *\)- kube-apiserver$/&\n\1- `+ownFlag+`/' manifests/kube-apiserver.yaml`)
	})
}

func walkDeployment(t *testing.T, dist string) {
	const replicas = 2
	forwarded := fixture.NewProxy(t, "http://"+freeAddress(t))
	p := newPlane(t, dist, strings.TrimPrefix(forwarded.URL, "http://"))
	host := startHost(t)
	client := clientset.NewForConfigOrDie(host.Config)
	labels := map[string]string{"app": "kube-apiserver"}
	_, err := client.AppsV1().Deployments("default").Create(t.Context(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: "kube-apiserver"},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(replicas)), Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: p.manifest().Spec},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	p.sync = func() {
		p.syncPods(client)
		if target := p.running[p.optional("forwarded")]; target != nil {
			forwarded.Aim("http://" + target.address)
		}
	}
	p.walk("deployment.md", replicas, host.Kubeconfig, func() {
		host.RunKubectl(t, "patch", "deployment/kube-apiserver", "--type=json", "-p", `[{"op": "add", "path": "/spec/template/spec/containers/0/command/-", "value": "`+ownFlag+`"}]`)
		fixture.Within(t, stepTimeout, "that has been rolled out", func() bool {
			p.sync()
			return strings.Contains(host.RunKubectl(t, "rollout", "status", "--watch=false", "deployment/kube-apiserver"), "successfully")
		})
	})
}

func startHost(t *testing.T) *rig.Server {
	binary, err := rig.KubeBinary(rig.KubeStock)
	require.NoError(t, err)
	host, err := rig.StartKube(binary, t.TempDir(), rig.Etcd(t, rig.New).URL)
	require.NoError(t, err)
	t.Cleanup(host.Kill)
	manager, err := rig.ControllerManagerBinary()
	require.NoError(t, err)
	rig.Run(t, manager, "--kubeconfig", host.Kubeconfig, "--secure-port=0", "--leader-elect=false", "--controllers=deployment-controller,replicaset-controller")
	return host
}

func (p *plane) syncPods(host *clientset.Clientset) {
	pods := host.CoreV1().Pods("default")
	list, err := pods.List(p.t.Context(), metav1.ListOptions{})
	require.NoError(p.t, err)
	gone := maps.Clone(p.running)
	for _, pod := range list.Items {
		delete(gone, pod.Name)
		if p.running[pod.Name] == nil {
			p.start(pod.Name, pod.Spec, freeAddress(p.t))
		}
		if pod.Status.Phase != corev1.PodRunning && p.isReady(p.running[pod.Name]) {
			pod.Status.Phase = corev1.PodRunning
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.Now()}}
			_, err := pods.UpdateStatus(p.t.Context(), &pod, metav1.UpdateOptions{})
			require.True(p.t, err == nil || apierrors.IsNotFound(err) || apierrors.IsConflict(err), err)
		}
	}
	for name := range gone {
		p.stop(name)
	}
}
