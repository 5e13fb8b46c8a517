// Package server is a standalone apiserver for custom resources, stored in Freshet.
package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/internal/base/group"
)

// Options configures the server.
type Options struct {
	DataDir string
	Listen  string
	// Etcd is the cluster to use. Without servers, one is embedded.
	Etcd         storagebackend.TransportConfig
	EtcdPrefix   string
	CompactEvery time.Duration
	// EtcdQuota bounds the bytes of the embedded etcd's database. Zero means etcd's default.
	EtcdQuota int64
	// Verifier returns a process that calls Verify on a directory, with its standard
	// output. If it is nil, the embedded etcd starts on files that nobody has checked.
	Verifier func(ctx context.Context, dir string) *exec.Cmd
	// Storage chooses the storage layer.
	Storage func(generic.RESTOptionsGetter) generic.RESTOptionsGetter
	// FilterResponses adds the response filter, which sends the lists and watches that Freshet answers.
	FilterResponses bool
	// Out is told how to reach the server, once that is ready.
	Out io.Writer
	// Ready, unless nil, is called with a client config once the server is ready.
	Ready func(*rest.Config)
}

// Run serves until ctx ends. What can be checked is checked before anything is
// logged, so that a failure to start is one line.
func Run(ctx context.Context, opts Options) error {
	listener, host, err := listen(opts.Listen)
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	dir, err := openDataDir(opts.DataDir)
	if err != nil {
		return err
	}
	defer func() { _ = dir.lock.Close() }()

	creds, err := dir.credentials(host)
	if err != nil {
		return fmt.Errorf("preparing credentials: %w", err)
	}

	var etcdStopped <-chan struct{}
	var checks []healthz.HealthChecker
	if len(opts.Etcd.ServerList) == 0 {
		etcd, err := startEtcd(ctx, dir, opts)
		if err != nil && ctx.Err() != nil {
			return nil // A signal has ended the start.
		}
		if err != nil {
			return fmt.Errorf("starting the embedded etcd in %s: %w", dir.file(etcdDir), err)
		}
		defer etcd.stop()
		var space healthz.HealthChecker
		opts, space = etcd.attach(opts)
		checks = append(checks, space)
		etcdStopped = etcd.stopped
	} else if err := checkReachable(ctx, opts.Etcd); err != nil {
		return err
	}
	server, err := assemble(opts, listener, creds)
	if err != nil {
		return err
	}
	if err := server.AddReadyzChecks(checks...); err != nil {
		return err
	}

	// The server treats a cancellation during its start as fatal, so it is cancelled only once it is ready. Until then
	// no client knows its address, so Run may return without stopping it.
	serving, shutDown := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- server.PrepareRun().RunWithContext(serving) }()
	ready := make(chan error, 1)
	go func() { ready <- awaitReady(ctx, server.LoopbackClientConfig) }()
	started := false
	defer func() {
		if started {
			shutDown()
			<-done //nolint:errcheck // a slow shutdown is logged, and loses nothing
		}
	}()
	for {
		select {
		case err := <-ready:
			if errors.Is(err, context.Canceled) {
				return nil
			}
			if err != nil {
				return err
			}
			started = true
			address := "https://" + net.JoinHostPort(host, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
			if err := announce(opts.Out, dir, address, creds); err != nil {
				return err
			}
			if opts.Ready != nil {
				opts.Ready(&rest.Config{Host: address, BearerToken: creds.token, TLSClientConfig: rest.TLSClientConfig{CAData: creds.ca}})
			}
		case err := <-done:
			started = false
			shutDown()
			return errors.Join(errors.New("the server stopped"), err)
		case <-etcdStopped:
			return errors.New("the embedded etcd stopped")
		case <-ctx.Done():
			return nil
		}
	}
}

// listen also returns the host by which a local client reaches the listener.
func listen(address string) (net.Listener, string, error) {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		return nil, "", fmt.Errorf("--listen %q is not HOST:PORT", address)
	}
	if host == "" {
		// To listen on every interface, the user must say so, as with 0.0.0.0.
		host = "127.0.0.1"
		address = host + address
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, "", fmt.Errorf("--listen %s: %w", address, err)
	}
	if net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return listener, host, nil
}

func awaitReady(ctx context.Context, loopback *rest.Config) error {
	client, err := rest.HTTPClientFor(loopback)
	if err != nil {
		return err
	}
	// The owner of a full store needs the server, to delete from it.
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, loopback.Host+"/readyz?exclude="+spaceCheck, nil)
	if err != nil {
		return err
	}
	for group.Sleep(ctx, 50*time.Millisecond) {
		resp, err := client.Do(req)
		if err != nil {
			continue
		}
		_ = resp.Body.Close()
		if resp.StatusCode == http.StatusOK {
			return nil
		}
	}
	return ctx.Err()
}

func announce(out io.Writer, dir *dataDir, address string, creds credentials) error {
	if err := dir.writeKubeconfig(address, creds); err != nil {
		return fmt.Errorf("writing the kubeconfig: %w", err)
	}
	_, err := fmt.Fprintf(out, "Freshet is ready at %s\n  kubectl --kubeconfig %s get crds\n  curl --cacert %s -H \"Authorization: Bearer $(cat %s)\" %s\n",
		address, quote(dir.file(kubeconfigFile)), quote(dir.file(caFile)), quote(dir.file(tokenFile)), quote(address+"/apis"))
	return err
}

var plainWord = regexp.MustCompile(`^[\w./:-]+$`)

// quote makes s one word for a POSIX shell.
func quote(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
