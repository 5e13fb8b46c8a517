package main

// This file has what a cluster would provide: an etcd, and a way in.

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/client/pkg/v3/fileutil"
	"go.etcd.io/etcd/server/v3/embed"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
)

// prepare sets the directory up, and starts an etcd that only this user can reach.
func prepare(dir string) (etcdURL string, stop func(), err error) {
	if err := os.MkdirAll(filepath.Join(dir, "devices"), 0o700); err != nil {
		return "", nil, err
	}
	export, err := os.OpenFile(filepath.Join(dir, "export"), os.O_CREATE, 0o600)
	if err != nil {
		return "", nil, err
	}
	lock, err := fileutil.TryLockFile(filepath.Join(dir, "lock"), os.O_WRONLY|os.O_CREATE, 0o600)
	err = errors.Join(err, export.Close())
	if err != nil {
		return "", nil, fmt.Errorf("taking %s: %w", dir, err)
	}
	sockets, err := os.MkdirTemp("", "fleet")
	if err != nil {
		return "", nil, err
	}
	socket := []url.URL{{Scheme: "unix", Path: filepath.Join(sockets, "etcd")}}
	config := embed.NewConfig()
	config.Dir = filepath.Join(dir, "etcd")
	config.LogLevel = "fatal"
	config.EnableGRPCGateway = false
	config.ListenClientUrls = socket
	config.AdvertiseClientUrls = socket
	config.ListenPeerUrls = nil
	etcd, err := embed.StartEtcd(config)
	if err != nil {
		return "", nil, errors.Join(err, os.RemoveAll(sockets))
	}
	<-etcd.Server.ReadyNotify()
	return socket[0].String(), func() {
		etcd.Close()
		_ = os.RemoveAll(sockets)
		_ = lock.Close()
	}, nil
}

// announce hands the server's own credentials to the directory's owner.
func announce(dir string, loopback *rest.Config) error {
	path := filepath.Join(dir, "kubeconfig")
	err := clientcmd.WriteToFile(api.Config{
		Clusters:       map[string]*api.Cluster{"fleet": {Server: loopback.Host, TLSServerName: loopback.ServerName, CertificateAuthorityData: loopback.CAData}},
		AuthInfos:      map[string]*api.AuthInfo{"fleet": {Token: loopback.BearerToken}},
		Contexts:       map[string]*api.Context{"fleet": {Cluster: "fleet", AuthInfo: "fleet"}},
		CurrentContext: "fleet",
	}, path)
	if err == nil {
		fmt.Printf("The fleet server is ready at %s\n  kubectl --kubeconfig %s get machines,endpoints,sandboxes,replicas,devices\n", loopback.Host, path)
	}
	return err
}
