// Package flagged builds storage as a server does that has Freshet's flags.
package flagged

import (
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/registry/generic"
	"k8s.io/apiserver/pkg/server"

	"github.com/freshet-io/freshet"
)

// Config returns a server's config with the flags applied. Its own getter chooses one decorator for all resources.
func Config(upstream generic.StorageDecorator, args ...string) (*server.Config, error) {
	options, flags := freshet.NewOptions(), pflag.NewFlagSet("", pflag.ContinueOnError)
	options.AddFlags(flags)
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	config := server.NewConfig(serializer.NewCodecFactory(runtime.NewScheme()))
	config.RESTOptionsGetter = generic.RESTOptions{Decorator: upstream}
	return config, options.ApplyTo(config)
}

// Decorator returns what a resource gets from that config.
func Decorator(upstream generic.StorageDecorator, resource schema.GroupResource, args ...string) (generic.StorageDecorator, error) {
	config, err := Config(upstream, args...)
	if err != nil {
		return nil, err
	}
	opts, err := config.RESTOptionsGetter.GetRESTOptions(resource, nil)
	return opts.Decorator, err
}
