//go:build kube

package kube

// This file compares the decisions that kube-apiserver takes from its own informers.

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/integration/rig"
)

const (
	decided     = "decided"
	allowed     = "allowed"
	forbidden   = string(metav1.StatusReasonForbidden)
	unknownUser = string(metav1.StatusReasonUnauthorized)
)

var dryRun = []string{metav1.DryRunAll}

// padded makes an object large and regular enough to be packed.
func padded(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Annotations: map[string]string{"a": strings.Repeat("a", 900), "b": strings.Repeat("b", 900)}}
}

func privilegedPod(name, node, secret string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: padded(name), Spec: corev1.PodSpec{
		NodeName: node, ServiceAccountName: "worker", HostNetwork: true, Containers: []corev1.Container{{Name: "main", Image: "main"}},
		Volumes: []corev1.Volume{{Name: "secret", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secret}}}},
	}}
}

func boundTo(kind, name string) *authenticationv1.TokenRequest {
	return &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: kind, Name: name},
	}}
}

// tenancy has two nodes, each with a pod and its secret, and a token that is bound to each of those.
type tenancy struct {
	admin *clientset.Clientset
	// tokens has the kind and name of each token's object.
	tokens map[string]string
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		require.NoError(t, err)
		return value
	}
}

func newTenancy(t *testing.T, s *rig.Server) *tenancy {
	ctx, create := t.Context(), metav1.CreateOptions{}
	admin := clientset.NewForConfigOrDie(s.Config)
	core := admin.CoreV1()
	must(core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: decided}}, create))(t)
	must(core.ServiceAccounts(decided).Create(ctx, &corev1.ServiceAccount{ObjectMeta: padded("worker")}, create))(t)
	for _, name := range []string{"a", "b"} {
		must(core.Nodes().Create(ctx, &corev1.Node{ObjectMeta: padded(name)}, create))(t)
		must(core.Secrets(decided).Create(ctx, &corev1.Secret{ObjectMeta: padded(name)}, create))(t)
		must(core.Pods(decided).Create(ctx, privilegedPod(name, name, name), create))(t)
	}
	// These give a server something to do when it starts.
	for i := range 300 {
		must(core.Pods("default").Create(ctx, privilegedPod(fmt.Sprint("filler-", i), "c", "filler"), create))(t)
	}
	return &tenancy{admin: admin}
}

// mint makes new tokens. A server remembers for ten seconds that it has accepted one.
func (y *tenancy) mint(t *testing.T) {
	y.tokens = map[string]string{}
	for _, kind := range []string{"Pod", "Secret", "Node"} {
		for _, name := range []string{"a", "b"} {
			token := must(y.admin.CoreV1().ServiceAccounts(decided).CreateToken(t.Context(), "worker", boundTo(kind, name), metav1.CreateOptions{}))(t)
			y.tokens[kind+" "+name] = token.Status.Token
		}
	}
}

func outcome(err error) string {
	if err == nil {
		return allowed
	}
	return string(apierrors.ReasonForError(err))
}

type warnings []string

func (w *warnings) HandleWarningHeader(_ int, _, text string) { *w = append(*w, text) }

func (y *tenancy) decisions(t *testing.T, s *rig.Server) map[string]string {
	ctx, all := t.Context(), map[string]string{}
	for _, node := range []string{"a", "b"} {
		config := rest.CopyConfig(s.Config)
		config.Impersonate = rest.ImpersonationConfig{UserName: "system:node:" + node, Groups: []string{user.NodesGroup}}
		core := clientset.NewForConfigOrDie(config).CoreV1()
		for _, name := range []string{"a", "b"} {
			_, err := core.Secrets(decided).Get(ctx, name, metav1.GetOptions{})
			all[node+" reads secret "+name] = outcome(err)
			all[node+" deletes pod "+name] = outcome(core.Pods(decided).Delete(ctx, name, metav1.DeleteOptions{DryRun: dryRun}))
		}
	}
	for object, token := range y.tokens {
		config := rest.AnonymousClientConfig(s.Config)
		config.BearerToken = token
		_, err := clientset.NewForConfigOrDie(config).AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
		all["the token of "+object] = outcome(err)
	}

	var warned warnings
	config := rest.CopyConfig(s.Config)
	config.WarningHandler, config.WarningHandlerWithContext = &warned, nil
	baseline := []byte(`{"metadata":{"labels":{"pod-security.kubernetes.io/enforce":"baseline"}}}`)
	must(clientset.NewForConfigOrDie(config).CoreV1().Namespaces().Patch(ctx, decided, types.MergePatchType, baseline, metav1.PatchOptions{DryRun: dryRun}))(t)
	all["PodSecurity"] = strings.Join(warned, "; ")
	return all
}

func TestPackedInformersDecideAsStockOnes(t *testing.T) {
	etcd, stockDir := rig.Etcd(t, rig.New).URL, t.TempDir()
	start := func(main, dir string, flags ...string) *rig.Server {
		flags = append(flags, "--authorization-mode", "Node", "--enable-admission-plugins", "NodeRestriction")
		s := must(rig.StartKube(kubeBinary(t, main), dir, etcd, flags...))(t)
		t.Cleanup(s.Kill)
		return s
	}
	stock := start(rig.KubeStock, stockDir)
	// Ours accepts the stock server's tokens.
	startOurs := func() *rig.Server {
		return start(rig.KubeOnFreshet, t.TempDir(), "--freshet-packed-informers", "--api-audiences", stock.Config.Host,
			"--service-account-issuer", stock.Config.Host, "--service-account-key-file", filepath.Join(stockDir, "accounts.key"))
	}
	ours := startOurs()
	y := newTenancy(t, stock)
	const violation = `existing pods in namespace "decided" violate the new PodSecurity enforce level "baseline:latest"; `
	want := map[string]string{
		"a reads secret a": allowed, "a reads secret b": forbidden, "b reads secret a": forbidden, "b reads secret b": allowed,
		"a deletes pod a": allowed, "a deletes pod b": forbidden, "b deletes pod a": forbidden, "b deletes pod b": allowed,
		"the token of Pod a": allowed, "the token of Secret a": allowed, "the token of Node a": allowed,
		"the token of Pod b": allowed, "the token of Secret b": allowed, "the token of Node b": allowed,
		"PodSecurity": violation + "a (and 1 other pod): host namespaces",
	}
	check := func() {
		for _, s := range []*rig.Server{stock, ours} {
			require.EventuallyWithT(t, func(c *assert.CollectT) { assert.Equal(c, want, y.decisions(t, s)) }, time.Minute, 100*time.Millisecond)
		}
		ours.Kill()
		ours = startOurs()
		require.Equal(t, want, y.decisions(t, ours), "straight after a restart")
	}
	y.mint(t)
	check()

	// Pod b is made anew on node a. Secret a and node b go.
	y.mint(t)
	core, now := y.admin.CoreV1(), *metav1.NewDeleteOptions(0)
	require.NoError(t, core.Pods(decided).Delete(t.Context(), "b", now))
	must(core.Pods(decided).Create(t.Context(), privilegedPod("b", "a", "b"), metav1.CreateOptions{}))(t)
	require.NoError(t, core.Secrets(decided).Delete(t.Context(), "a", now))
	require.NoError(t, core.Nodes().Delete(t.Context(), "b", now))
	maps.Copy(want, map[string]string{
		"a reads secret a": string(metav1.StatusReasonNotFound), "a reads secret b": allowed, "b reads secret b": forbidden,
		"a deletes pod b": allowed, "b deletes pod b": forbidden,
		"the token of Pod b": unknownUser, "the token of Secret a": unknownUser, "the token of Node b": unknownUser,
	})
	check()
}

var openWatch = regexp.MustCompile(`(?m)^apiserver_longrunning_requests\{.*verb="WATCH".* [1-9]\d*$`)

func TestPackedInformersWatchWhatStockOnesDo(t *testing.T) {
	for name, flags := range map[string][]string{
		"all": {"--authorization-mode", "Node"},
		"few": {"--disable-admission-plugins", "LimitRanger,ResourceQuota", "--runtime-config", "resource.k8s.io/v1=false"},
	} {
		t.Run(name, func(t *testing.T) {
			etcd := rig.Etcd(t, rig.New).URL
			start := func(main string, more ...string) (watches func(*assert.CollectT) []string) {
				s := must(rig.StartKube(kubeBinary(t, main), t.TempDir(), etcd, append(more, flags...)...))(t)
				t.Cleanup(s.Kill)
				return func(c *assert.CollectT) []string {
					metrics, err := s.Raw().Get().AbsPath("/metrics").DoRaw(t.Context())
					require.NoError(c, err)
					return openWatch.FindAllString(string(metrics), -1)
				}
			}
			stock, ours := start(rig.KubeStock), start(rig.KubeOnFreshet, "--freshet-packed-informers")
			require.EventuallyWithT(t, func(c *assert.CollectT) {
				want := stock(c)
				assert.Greater(c, len(want), 20)
				assert.Equal(c, want, ours(c))
			}, time.Minute, 200*time.Millisecond)
		})
	}
}
