package main

import (
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/storage/storagebackend"
)

// newEtcdFlagSet returns a flag set with kube-apiserver's flags for reaching etcd.
func newEtcdFlagSet(command string, etcd *storagebackend.TransportConfig) *pflag.FlagSet {
	flags := newFlagSet(command)
	flags.StringSliceVar(&etcd.ServerList, "etcd-servers", nil, "etcd `URLs`, separated by commas")
	flags.StringVar(&etcd.TrustedCAFile, "etcd-cafile", "", "`file` with the authority that signed etcd's certificate")
	flags.StringVar(&etcd.CertFile, "etcd-certfile", "", "`file` with the client certificate for etcd")
	flags.StringVar(&etcd.KeyFile, "etcd-keyfile", "", "`file` with that certificate's key")
	return flags
}

func parseEtcdFlags(flags *pflag.FlagSet, args []string, etcd *storagebackend.TransportConfig) error {
	err := parseFlags(flags, args)
	switch {
	case err != nil:
		return err
	case (etcd.CertFile == "") != (etcd.KeyFile == ""):
		err = errors.New("--etcd-certfile and --etcd-keyfile go together")
	case len(etcd.ServerList) == 0 && flags.Changed("etcd-servers"):
		err = errors.New("--etcd-servers is empty")
	case len(etcd.ServerList) == 0 && etcd.CertFile+etcd.TrustedCAFile != "":
		err = errors.New("the etcd TLS flags need --etcd-servers")
	}
	for _, server := range etcd.ServerList {
		if err == nil && !isEndpoint(server) {
			err = fmt.Errorf("--etcd-servers: %q is not a URL such as https://HOST:PORT", server)
		}
	}
	if err != nil {
		return usageError{err}
	}
	return nil
}

func isEndpoint(server string) bool {
	if !strings.Contains(server, "://") {
		server = "http://" + server
	}
	u, err := url.Parse(server)
	if err != nil {
		return false
	}
	if u.Scheme == "unix" || u.Scheme == "unixs" {
		return u.Host+u.Path != ""
	}
	return (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != ""
}
