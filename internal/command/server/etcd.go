package server

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/freshet-io/freshet/internal/etcd/embedded"
	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
)

const (
	// cacheTimeout is how long a compaction waits for the caches. A cache that falls behind the compaction is rebuilt,
	// which costs less than an etcd that refuses writes.
	cacheTimeout = 2 * time.Second
	reachTimeout = 4 * time.Second
	// progressEvery keeps quiet resources ahead of compaction on the embedded etcd.
	progressEvery = 5 * time.Second
)

// spaceCheck names the readiness check that fails while the embedded etcd is full.
const spaceCheck = "etcd-space"

// embeddedEtcd is the embedded etcd, with its keeper at work.
type embeddedEtcd struct {
	url     string
	keeper  *embedded.Keeper
	stores  *Stores
	stopped <-chan struct{}
	stop    func()
}

func startEtcd(ctx context.Context, dir *dataDir, opts Options) (*embeddedEtcd, error) {
	data, err := dir.private(etcdDir)
	if err != nil {
		return nil, err
	}
	if err := verify(ctx, opts.Verifier, data); err != nil {
		return nil, err
	}
	socket, remove, err := dir.socket()
	if err != nil {
		return nil, err
	}
	// etcd logs a failure to start, which is returned anyway, and logs its
	// listeners' end as an error. In between, its errors are worth reading.
	level := zap.NewAtomicLevelAt(zapcore.FatalLevel)
	logger := zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig()), os.Stderr, level))
	logger = logger.Named("etcd").WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return quietCore{core} }))
	member, err := embedded.Start(embedded.Config{Dir: data, Listen: socket, Quota: opts.EtcdQuota, ProgressEvery: progressEvery, Logger: logger})
	if err != nil {
		remove()
		return nil, err
	}
	level.SetLevel(zapcore.ErrorLevel)

	stores := &Stores{}
	keeper := embedded.NewKeeper(member.Server, keeperConfig(opts, stores))
	// An alarm from the last run is dealt with before any client can meet it.
	keeper.Step(ctx)
	keeping, stopKeeper := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { keeper.Run(keeping) })
	stop := func() {
		stopKeeper()
		running.Wait()
		level.SetLevel(zapcore.FatalLevel)
		member.Close()
		remove()
	}
	return &embeddedEtcd{url: socket.String(), keeper: keeper, stores: stores, stopped: member.Server.StopNotify(), stop: stop}, nil
}

func keeperConfig(opts Options, stores *Stores) embedded.KeeperConfig {
	config := embedded.KeeperConfig{Remedy: "delete objects, or raise --etcd-quota"}
	config.AwaitReaders = func(ctx context.Context, revision int64) {
		ctx, cancel := context.WithTimeout(ctx, cacheTimeout)
		defer cancel()
		stores.AwaitRevision(ctx, revision)
	}
	if opts.CompactEvery == 0 {
		config.KeepHistory = true
		config.Remedy = "--etcd-compaction-interval=0 keeps all history, so set an interval or raise --etcd-quota"
	}
	return config
}

// attach returns the options of a server on this etcd, and its readiness check.
func (e *embeddedEtcd) attach(opts Options) (Options, healthz.HealthChecker) {
	storage := opts.Storage
	opts.Storage = func(getter generic.RESTOptionsGetter) generic.RESTOptionsGetter {
		return e.stores.Track(storage(getter), nil)
	}
	opts.Etcd.ServerList = []string{e.url}
	return opts, healthz.NamedCheck(spaceCheck, func(*http.Request) error { return e.keeper.Check() })
}

// quietCore drops a harmless error that every new member logs once.
type quietCore struct{ zapcore.Core }

func (c quietCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if entry.Message == "failed to update storage version" {
		return checked
	}
	return c.Core.Check(entry, checked)
}

// checkReachable checks that the cluster answers a read.
func checkReachable(ctx context.Context, transport storagebackend.TransportConfig) error {
	client, err := etcdconn.Dial(transport)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	attempt, cancel := context.WithTimeout(ctx, reachTimeout)
	defer cancel()
	_, err = client.KV.Get(attempt, "health")
	if err == nil {
		return nil
	}
	// A read only times out. Asking an endpoint tells why.
	attempt, cancel = context.WithTimeout(ctx, time.Second)
	defer cancel()
	if _, why := etcdconn.Ask(attempt, client.Client, transport.ServerList[0]); why != nil {
		err = why
	}
	return fmt.Errorf("etcd at %s is unreachable: %w", strings.Join(transport.ServerList, ","), err)
}
