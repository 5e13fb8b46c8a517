// Package freshettest runs etcd, Freshet's storage, and an apiserver for custom resources inside a test's process. The
// servers listen only on loopback, and stop when the test ends. Nothing is downloaded.
//
//	etcd := freshettest.StartEtcd(t)
//	config := etcd.StartServer(t, freshettest.ReadCRDs(t, "config/crd")...)
//
// The package needs k8s.io/apiserver v0.37. The apiserver logs through klog. Importing this package links an etcd server
// into the program, which Freshet's other library packages do not.
package freshettest

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"testing"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"google.golang.org/grpc"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/command/server"
	"github.com/freshet-io/freshet/internal/etcd/embedded"
	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
)

const (
	// timeout only keeps a failing test from hanging.
	timeout = time.Minute
	// oldVersion is the last etcd 3.5 release that cannot answer progress requests.
	oldVersion = "3.5.12"
)

// Etcd is an etcd cluster with one member. Do not call its other methods while Restart is running.
type Etcd struct {
	config embedded.Config
	// version, unless empty, is reported in place of the real one.
	version string
	stores  server.Stores

	member *embed.Etcd
	// hangUp ends the member's gRPC streams. Otherwise closing the member would wait seconds for them.
	hangUp context.CancelFunc
}

// Option changes a default of StartEtcd.
type Option func(*Etcd)

// WithoutWatchList makes etcd report version 3.5.12, which is too old for progress requests. The apiserver then refuses
// watch-lists, and clients fall back to LIST.
func WithoutWatchList() Option { return func(e *Etcd) { e.version = oldVersion } }

// StartEtcd starts an empty etcd, and returns once it is serving.
func StartEtcd(t testing.TB, opts ...Option) *Etcd {
	t.Helper()
	e := &Etcd{config: embedded.Config{Dir: t.TempDir(), Listen: url.URL{Scheme: "http", Host: "127.0.0.1:0"}, Volatile: true}}
	for _, apply := range opts {
		apply(e)
	}
	if err := e.start(); err != nil {
		t.Fatalf("freshettest: starting etcd: %v", err)
	}
	e.config.Listen.Host = e.member.Clients[0].Addr().String()
	t.Cleanup(e.stop)
	return e
}

// URL returns etcd's client URL, which stays the same after a restart.
func (e *Etcd) URL() string { return e.config.Listen.String() }

// Restart breaks every connection, and returns once etcd is serving again, with the same data and address. Clients reconnect
// automatically. Requests in flight may fail.
func (e *Etcd) Restart(t testing.TB) {
	t.Helper()
	e.stop()
	// Retry, because an outgoing connection may briefly have the port.
	await(t, "restarting etcd", func(context.Context) error { return e.start() })
}

// Compact drops the history before the current revision, and returns once every store created from this Etcd has seen the
// compaction. A watch that still needs an event from the dropped history then gets 410 Gone. So does the next page of an
// earlier list.
func (e *Etcd) Compact(t testing.TB) {
	t.Helper()
	client, err := etcdconn.Dial(storagebackend.TransportConfig{ServerList: []string{e.URL()}})
	if err != nil {
		t.Fatalf("freshettest: %v", err)
	}
	defer func() { _ = client.Close() }()

	var revision int64
	await(t, "compacting etcd", func(ctx context.Context) error {
		// Each compaction needs a revision of its own.
		written, err := client.Put(ctx, "/freshettest/compaction", "")
		if err != nil {
			return err
		}
		revision = written.Header.Revision
		e.stores.AwaitRevision(ctx, revision)
		if _, err := client.Put(ctx, etcdconn.CompactKey, fmt.Sprint(revision)); err != nil {
			return err
		}
		_, err = client.Compact(ctx, revision)
		return err
	})
	await(t, "compacting etcd", func(context.Context) error {
		if slices.ContainsFunc(e.stores.All(), func(s *server.Store) bool { return s.CompactRevision() < revision }) {
			return errors.New("a store has not heard of it")
		}
		return nil
	})
}

func (e *Etcd) start() error {
	alive, hangUp := context.WithCancel(context.Background())
	config := e.config
	config.ServerOptions = []grpc.ServerOption{grpc.ChainUnaryInterceptor(e.reportVersion), grpc.ChainStreamInterceptor(endWith(alive))}
	member, err := embedded.Start(config)
	if err != nil {
		hangUp()
		return err
	}
	e.member, e.hangUp = member, hangUp
	return nil
}

func (e *Etcd) stop() {
	if e.member != nil {
		e.hangUp()
		e.member.Close()
		e.member = nil
	}
}

// await retries attempt until it succeeds, and fails the test after the timeout.
func await(t testing.TB, what string, attempt func(context.Context) error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	for {
		err := attempt(ctx)
		if err == nil {
			return
		}
		if !group.Sleep(ctx, 10*time.Millisecond) {
			t.Fatalf("freshettest: %s: %v", what, err)
		}
	}
}
