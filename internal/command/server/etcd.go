package server

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/freshet-io/freshet/internal/etcd/embedded"
	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
)

const (
	reachTimeout = 4 * time.Second
	// progressEvery keeps quiet resources ahead of compaction on the embedded etcd.
	progressEvery = 5 * time.Second
)

func embed(dir *dataDir) (servers []string, stopped <-chan struct{}, stop func(), err error) {
	data, err := dir.private(etcdDir)
	if err != nil {
		return nil, nil, nil, err
	}
	socket, remove, err := dir.socket()
	if err != nil {
		return nil, nil, nil, err
	}
	// etcd logs a failure to start, which is returned anyway, and logs its
	// listeners' end as an error. In between, its errors are worth reading.
	level := zap.NewAtomicLevelAt(zapcore.FatalLevel)
	logger := zap.New(zapcore.NewCore(zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig()), os.Stderr, level))
	logger = logger.Named("etcd").WithOptions(zap.WrapCore(func(core zapcore.Core) zapcore.Core { return quietCore{core} }))
	member, err := embedded.Start(embedded.Config{Dir: data, Listen: socket, ProgressEvery: progressEvery, Logger: logger})
	if err != nil {
		remove()
		return nil, nil, nil, err
	}
	level.SetLevel(zapcore.ErrorLevel)
	return []string{socket.String()}, member.Server.StopNotify(), func() {
		level.SetLevel(zapcore.FatalLevel)
		member.Close()
		remove()
	}, nil
}

// quietCore drops the error that every new member logs once, and then gets over.
type quietCore struct{ zapcore.Core }

func (c quietCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if entry.Message == "failed to update storage version" {
		return checked
	}
	return c.Core.Check(entry, checked)
}

// reach checks that the cluster answers a read.
func reach(ctx context.Context, transport storagebackend.TransportConfig) error {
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
