package main

import (
	"errors"
	"slices"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
)

// cluster has the standard options of a server behind an APIService, which asks its host about users and their rights.
type cluster struct {
	serving        *options.SecureServingOptionsWithLoopback
	authentication *options.DelegatingAuthenticationOptions
	authorization  *options.DelegatingAuthorizationOptions
}

func newCluster(flags *pflag.FlagSet) cluster {
	c := cluster{options.NewSecureServingOptions().WithLoopback(), options.NewDelegatingAuthenticationOptions(), options.NewDelegatingAuthorizationOptions()}
	c.serving.AddFlags(flags)
	c.authentication.AddFlags(flags)
	c.authorization.AddFlags(flags)
	return c
}

func (c cluster) applyTo(config *server.Config) error {
	if c.serving.ServerCert.CertKey.CertFile == "" {
		return errors.New("--aggregated needs --tls-cert-file and --tls-private-key-file")
	}
	if err := errors.Join(slices.Concat(c.serving.Validate(), c.authentication.Validate(), c.authorization.Validate())...); err != nil {
		return err
	}
	if err := c.serving.ApplyTo(&config.SecureServing, &config.LoopbackClientConfig); err != nil {
		return err
	}
	if err := c.authentication.ApplyTo(&config.Authentication, config.SecureServing, config.OpenAPIConfig); err != nil {
		return err
	}
	return c.authorization.ApplyTo(&config.Authorization)
}
