// Package etcdconn holds what the stores on one etcd share: a few connections,
// the checks of its version and behaviour, and the compactor.
package etcdconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"k8s.io/apiserver/pkg/server/egressselector"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/component-base/tracing"

	"github.com/freshet-io/freshet/internal/kube/etcdclient"
)

const (
	// Timeout bounds the wait for one answer from etcd. It is the apiserver's
	// default timeout for a request.
	Timeout = time.Minute
	// connectTimeout leaves a busy etcd time for a TLS handshake.
	connectTimeout = 20 * time.Second
)

// Dial makes a client. It does not wait for a connection.
func Dial(config storagebackend.TransportConfig) (*kubernetes.Client, error) {
	if len(config.ServerList) == 0 {
		return nil, errors.New("no etcd servers are configured")
	}
	// By default gRPC comes to wait two minutes between attempts.
	retry := backoff.DefaultConfig
	retry.BaseDelay = 100 * time.Millisecond
	retry.MaxDelay = 2 * time.Second
	client := clientv3.Config{
		Endpoints:            config.ServerList,
		DialKeepAliveTime:    30 * time.Second,
		DialKeepAliveTimeout: 10 * time.Second,
		Logger:               zap.NewNop(), // every error is returned to a caller, who logs it
		DialOptions: []grpc.DialOption{
			grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: connectTimeout}),
			grpc.WithChainStreamInterceptor(etcdclient.Metrics().StreamClientInterceptor()),
			grpc.WithChainUnaryInterceptor(normalizeLearnerError, etcdclient.Metrics().UnaryClientInterceptor()),
		},
	}
	if config.TracerProvider != nil {
		traces := otelgrpc.NewClientHandler(otelgrpc.WithTracerProvider(config.TracerProvider), otelgrpc.WithPropagators(tracing.Propagators()))
		client.DialOptions = append(client.DialOptions, grpc.WithStatsHandler(traces))
	}
	if config.CertFile+config.KeyFile+config.TrustedCAFile != "" {
		files := transport.TLSInfo{TrustedCAFile: config.TrustedCAFile, CertFile: config.CertFile, KeyFile: config.KeyFile}
		secure, err := files.ClientConfig()
		if err != nil {
			return nil, fmt.Errorf("loading the TLS files for etcd: %w", err)
		}
		client.TLS = secure
	}
	if config.EgressLookup != nil {
		dial, err := config.EgressLookup(egressselector.Etcd.AsNetworkContext())
		if err != nil {
			return nil, fmt.Errorf("looking up the egress dialer for etcd: %w", err)
		}
		if dial != nil {
			client.DialOptions = append(client.DialOptions, grpc.WithContextDialer(
				func(ctx context.Context, address string) (net.Conn, error) {
					return dial(ctx, "tcp", hostPort(address))
				}))
		}
	}
	return kubernetes.New(client)
}

func hostPort(address string) string {
	if u, err := url.Parse(address); err == nil && strings.Contains(address, "//") {
		return u.Host
	}
	return address
}
