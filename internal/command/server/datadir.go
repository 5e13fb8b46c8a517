package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	certutil "k8s.io/client-go/util/cert"
)

// What a data directory holds. Later releases must go on reading all of it.
const (
	lockFile  = "lock"
	etcdDir   = "etcd"
	socketDir = "run"
	tokenFile = "token"
	// servingFile holds both the certificates and the key, so that they change together.
	servingFile    = "serving.pem"
	caFile         = "ca.crt"
	kubeconfigFile = "kubeconfig"
)

const (
	// renewBefore is how long before its end a certificate is replaced at start.
	renewBefore = 90 * 24 * time.Hour
	// maxSocketPath is the limit on the strictest Unix.
	maxSocketPath = 100
)

// dataDir is a directory that this process has locked.
type dataDir struct {
	path string
	lock *fileutil.LockedFile
}

func openDataDir(path string) (*dataDir, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		err = os.MkdirAll(path, 0o700)
	}
	d := &dataDir{path: path}
	if err == nil {
		d.lock, err = fileutil.TryLockFile(d.file(lockFile), os.O_WRONLY|os.O_CREATE, 0o600)
	}
	if errors.Is(err, fileutil.ErrLocked) {
		return nil, fmt.Errorf("the data directory %s is in use by another process", path)
	} else if err != nil {
		return nil, fmt.Errorf("the data directory %s is not writable: %w", path, err)
	}
	return d, nil
}

func (d *dataDir) file(name string) string { return filepath.Join(d.path, name) }

// private makes a subdirectory that only the owner can enter, whatever the mode of d.
func (d *dataDir) private(name string) (string, error) {
	if err := os.MkdirAll(d.file(name), 0o700); err != nil {
		return "", err
	}
	return d.file(name), os.Chmod(d.file(name), 0o700)
}

// socket returns an address that only the owner can reach. If the data directory's path is long or unusual, the socket
// is in a private temporary directory.
func (d *dataDir) socket() (address url.URL, remove func(), err error) {
	const name = "etcd.sock"
	var dir string
	if fitsSocketURL(filepath.Join(d.file(socketDir), name)) {
		dir, err = d.private(socketDir)
	} else {
		dir, err = os.MkdirTemp("", "freshet")
	}
	path := filepath.Join(dir, name)
	remove = func() {
		_ = os.Remove(path)
		_ = os.Remove(dir)
	}
	return url.URL{Scheme: "unix", Path: path}, remove, err
}

// fitsSocketURL reports whether a path is short enough for a socket, and needs no escaping in a URL.
func fitsSocketURL(path string) bool {
	address := url.URL{Path: path}
	return len(path) <= maxSocketPath && address.EscapedPath() == path
}

// write replaces a file in one step, so that a crash leaves the old or the new.
func (d *dataDir) write(name string, data []byte) error {
	f, err := os.CreateTemp(d.path, name+".*") // Only the owner can read it.
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	err = errors.Join(err, f.Sync(), f.Close())
	if err == nil {
		err = os.Rename(f.Name(), d.file(name))
	}
	if err != nil {
		_ = os.Remove(f.Name())
	}
	return err
}

// credentials outlast a restart, so that clients need no new kubeconfig.
type credentials struct {
	token string
	// serving holds the certificates and then the key, in PEM.
	serving []byte
	ca      []byte
}

func (d *dataDir) credentials(host string) (c credentials, err error) {
	c.token, err = d.token()
	if err != nil {
		return c, err
	}

	c.serving, err = os.ReadFile(d.file(servingFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return c, err
	}
	if !isUsableFor(c.serving, host) {
		names := []string{"localhost"}
		if name, err := os.Hostname(); err == nil {
			names = append(names, name)
		}
		certs, key, err := certutil.GenerateSelfSignedCertKey(host, []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}, names)
		if err != nil {
			return c, err
		}
		c.serving = slices.Concat(certs, key)
		if err := d.write(servingFile, c.serving); err != nil {
			return c, err
		}
	}
	chain, err := certutil.ParseCertsPEM(c.serving)
	if err != nil {
		return c, err
	}
	c.ca, err = certutil.EncodeCertificates(chain[len(chain)-1])
	if err != nil {
		return c, err
	}
	return c, d.write(caFile, c.ca)
}

func isUsableFor(pem []byte, host string) bool {
	pair, err := tls.X509KeyPair(pem, pem)
	return err == nil && pair.Leaf.VerifyHostname(host) == nil && time.Until(pair.Leaf.NotAfter) > renewBefore
}

func (d *dataDir) writeKubeconfig(server string, c credentials) error {
	const name = "freshet"
	config := clientcmdapi.NewConfig()
	config.Clusters[name] = &clientcmdapi.Cluster{Server: server, CertificateAuthorityData: c.ca}
	config.AuthInfos[name] = &clientcmdapi.AuthInfo{Token: c.token}
	config.Contexts[name] = &clientcmdapi.Context{Cluster: name, AuthInfo: name}
	config.CurrentContext = name
	data, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}
	return d.write(kubeconfigFile, data)
}
