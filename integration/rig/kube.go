package rig

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"
)

// The main packages of the two builds of kube-apiserver.
const (
	KubeOnFreshet = "."
	KubeStock     = "k8s.io/kubernetes/cmd/kube-apiserver"
)

// KubeBinary builds a kube-apiserver in examples/kube-apiserver, and returns its path.
func KubeBinary(main string) (string, error) {
	name := fmt.Sprintf("kube-apiserver-%.4x", sha256.Sum256([]byte(Path()+main)))
	return build(name, false, Path("examples", "kube-apiserver"), "-buildvcs=false", main)
}

// ControllerManagerBinary builds the stock kube-controller-manager, and returns its path.
func ControllerManagerBinary() (string, error) {
	return buildPinned("kube-controller-manager", Path("examples", "kube-apiserver"), "k8s.io/kubernetes/cmd/kube-controller-manager")
}

// KubeadmBinary builds kubeadm, and returns its path.
func KubeadmBinary() (string, error) {
	return buildPinned("kubeadm", Path("examples", "kube-apiserver"), "k8s.io/kubernetes/cmd/kubeadm")
}

// StartKube starts a kube-apiserver with its files in dir, and waits until it
// is ready. No controller runs beside it. The caller must Kill it.
func StartKube(binary, dir, etcd string, flags ...string) (*Server, error) {
	address, err := FreeAddress()
	if err != nil {
		return nil, err
	}
	host, port, _ := strings.Cut(address, ":")
	token := rand.Text()
	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return nil, err
	}
	keyFile, tokenFile := filepath.Join(dir, "accounts.key"), filepath.Join(dir, "tokens.csv")
	s := &Server{Kubeconfig: filepath.Join(dir, "kubeconfig")}
	err = errors.Join(
		os.WriteFile(keyFile, key, 0o600),
		os.WriteFile(tokenFile, []byte(token+",admin,admin,system:masters\n"), 0o600),
		clientcmd.WriteToFile(api.Config{
			Clusters:       map[string]*api.Cluster{"kube": {Server: "https://" + address, CertificateAuthority: "apiserver.crt"}},
			AuthInfos:      map[string]*api.AuthInfo{"kube": {Token: token}},
			Contexts:       map[string]*api.Context{"kube": {Cluster: "kube", AuthInfo: "kube"}},
			CurrentContext: "kube",
		}, s.Kubeconfig))
	if err != nil {
		return nil, err
	}

	s.Process, err = Spawn(exec.Command(binary, append([]string{
		"--etcd-servers", etcd, "--bind-address", host, "--advertise-address", host, "--secure-port", port,
		"--endpoint-reconciler-type", "none", "--cert-dir", dir, "--token-auth-file", tokenFile, "--authorization-mode", "RBAC",
		"--service-account-key-file", keyFile, "--service-account-signing-key-file", keyFile, "--service-account-issuer", "https://" + address,
		"--service-cluster-ip-range", "10.0.0.0/24", "--disable-admission-plugins", "ServiceAccount",
	}, flags...)...))
	if err != nil {
		return nil, err
	}
	if err := s.Await(s.ready); err != nil {
		s.Kill()
		return nil, err
	}
	return s, nil
}

// CollectGarbage has a kube-apiserver collect twice, because a sync.Pool keeps its contents through one collection.
func (s *Server) CollectGarbage(ctx context.Context) error {
	for range 2 {
		if _, err := s.Raw().Get().RequestURI("/debug/pprof/heap?gc=1").DoRaw(ctx); err != nil {
			return err
		}
	}
	return nil
}

// ready fails at first because the server has yet to write its certificate.
func (s *Server) ready() bool {
	if s.Client == nil && s.connect() != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	if s.Raw().Get().AbsPath("/readyz").Do(ctx).Error() == nil {
		return true
	}
	s.Client = nil // The certificate may have been read half written.
	time.Sleep(100 * time.Millisecond)
	return false
}
