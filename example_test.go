package freshet_test

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/freshet-io/freshet"
)

func ExampleWrap() {
	codecs := serializer.NewCodecFactory(runtime.NewScheme())
	config := server.NewConfig(codecs)
	etcd := options.NewEtcdOptions(storagebackend.NewDefaultConfig("/registry", codecs.LegacyCodec()))
	etcd.SkipHealthEndpoints = true // this example has no etcd
	if err := etcd.ApplyTo(config); err != nil {
		panic(err)
	}

	config.RESTOptionsGetter = freshet.Wrap(config.RESTOptionsGetter, freshet.WithHistoryBytes(32<<20))

	// Registries get the options that they had, on another storage layer.
	opts, err := config.RESTOptionsGetter.GetRESTOptions(schema.GroupResource{Group: "example.com", Resource: "widgets"}, nil)
	fmt.Println(opts.StorageConfig.Prefix, opts.ResourcePrefix, err)
	// Output: /registry example.com/widgets <nil>
}
