// Package freshettest gives tests an etcd, storage on it, and an apiserver for
// custom resources. All run in the test's process, listen only on loopback, and
// end with the test. Nothing is downloaded.
//
//	etcd := freshettest.StartEtcd(t)
//	config := etcd.StartServer(t, freshettest.ReadCRDs(t, "config/crd")...)
//
// It is for k8s.io/apiserver v0.37. The apiserver logs through klog.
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
	// oldVersion is the last of its line that cannot answer progress requests.
	oldVersion = "3.5.12"
)

// Etcd is a single member. Its methods must not run while Restart does.
type Etcd struct {
	config embedded.Config
	// version, unless empty, is reported in place of the real one.
	version string
	stores  server.Stores

	member *embed.Etcd
	// hangUp ends the member's streams, for which it would otherwise wait seconds.
	hangUp context.CancelFunc
}

// Option changes a default of StartEtcd.
type Option func(*Etcd)

// WithoutWatchList makes etcd report a version that is too old for progress
// requests. Watch-lists are then refused, and clients fall back to LIST.
func WithoutWatchList() Option { return func(e *Etcd) { e.version = oldVersion } }

// StartEtcd returns once an empty etcd serves.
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

// URL is where clients reach it, also after a restart.
func (e *Etcd) URL() string { return e.config.Listen.String() }

// Restart breaks every connection, and returns once etcd serves its data again.
// Clients reconnect by themselves, and a request that is under way may fail.
func (e *Etcd) Restart(t testing.TB) {
	t.Helper()
	e.stop()
	// Some connection may be using the port for a moment.
	await(t, "restarting etcd", func(context.Context) error { return e.start() })
}

// Compact drops the history before the current revision, and returns once every
// store from this Etcd knows. A watch that has missed an event of that history
// then gets 410, and so does the next page of a list from before.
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

// await tries until an attempt succeeds.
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
