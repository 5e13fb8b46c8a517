// Package embedded runs a single etcd member inside the process.
package embedded

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"google.golang.org/grpc"
)

const startTimeout = time.Minute

// Config describes the member.
type Config struct {
	// Dir holds its data.
	Dir string
	// Listen is where clients reach it. It listens nowhere else.
	Listen url.URL
	// ProgressEvery is the interval of progress notifications, or zero for etcd's default.
	ProgressEvery time.Duration
	// Quota bounds the bytes of its database. Zero means DefaultQuota.
	Quota int64
	// Volatile gives durability up for speed.
	Volatile bool
	// ServerOptions are added to those of its gRPC server.
	ServerOptions []grpc.ServerOption
	// Logger may be nil.
	Logger *zap.Logger
}

// Start returns once the member serves. The caller must Close it.
func Start(config Config) (*embed.Etcd, error) {
	if config.Logger == nil {
		config.Logger = zap.NewNop()
	}
	c := embed.NewConfig()
	c.Dir = config.Dir
	c.QuotaBackendBytes = cmp.Or(config.Quota, DefaultQuota)
	c.UnsafeNoFsync = config.Volatile
	c.ListenClientUrls = []url.URL{config.Listen}
	c.AdvertiseClientUrls = []url.URL{config.Listen}
	c.ListenPeerUrls = nil // a lone member has a peer URL only as its name
	c.GRPCAdditionalServerOptions = config.ServerOptions
	c.EnableGRPCGateway = false
	c.WatchProgressNotifyInterval = config.ProgressEvery
	// A lone member elects itself, so the default second of waiting gains nothing.
	c.TickMs = 10
	c.ElectionMs = 100
	c.ZapLoggerBuilder = embed.NewZapLoggerBuilder(config.Logger)
	member, err := start(c)
	if err != nil {
		return nil, err
	}
	select {
	case <-member.Server.ReadyNotify():
		return member, nil
	case err = <-member.Err():
	case <-time.After(startTimeout):
		err = errors.New("it did not get ready in time")
	}
	member.Close()
	return nil, err
}

// start turns the panics with which etcd meets damaged files into an error.
func start(c *embed.Config) (member *embed.Etcd, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%v", cause)
		}
	}()
	return embed.StartEtcd(c)
}
