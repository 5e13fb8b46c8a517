package freshet_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/freshet-io/freshet"
)

func ExampleWrap() {
	config := newConfig()
	config.RESTOptionsGetter = freshet.Wrap(config.RESTOptionsGetter, freshet.WithHistoryBytes(32<<20))

	// Registries get the same options as before, with another storage layer.
	opts, err := config.RESTOptionsGetter.GetRESTOptions(schema.GroupResource{Group: "example.com", Resource: "widgets"}, nil)
	fmt.Println(opts.StorageConfig.Prefix, opts.ResourcePrefix, err)
	// Output: /registry example.com/widgets <nil>
}

// newConfig stands for a server's own setup, which applies the etcd options.
func newConfig() *server.Config {
	codecs := serializer.NewCodecFactory(runtime.NewScheme())
	config := server.NewConfig(codecs)
	etcd := options.NewEtcdOptions(storagebackend.NewDefaultConfig("/registry", codecs.LegacyCodec()))
	etcd.SkipHealthEndpoints = true // These examples have no etcd.
	if err := etcd.ApplyTo(config); err != nil {
		panic(err)
	}
	return config
}

func ExampleOptions() {
	storage := freshet.NewOptions()
	storage.AddFlags(pflag.CommandLine)
	pflag.Parse()
	if err := errors.Join(storage.Validate()...); err != nil {
		log.Fatal(err)
	}

	config := newConfig() // Your own setup, which applies the etcd options.
	if err := storage.ApplyTo(config); err != nil {
		log.Fatal(err)
	}
}

func ExampleWithMemoryBytes() {
	config := newConfig()
	config.RESTOptionsGetter = freshet.Wrap(config.RESTOptionsGetter,
		freshet.WithMemoryBytes(512<<20),
		freshet.WithDecodedObjects(schema.GroupResource{Group: "example.com", Resource: "tags"}),
	)
}
