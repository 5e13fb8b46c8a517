// Command printers is the smallest apiserver with a view. It serves each line of printers.txt as a Printer.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"strings"
	"time"

	metaopenapi "k8s.io/apiextensions-apiserver/pkg/generated/openapi"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/util/compatibility"
	clientrest "k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/view"
)

var version = schema.GroupVersion{Group: "example.com", Version: "v1"}

// A Printer has only metadata, so this program needs no generated code.
type (
	Printer     = metav1.PartialObjectMetadata
	PrinterList = metav1.PartialObjectMetadataList
)

func readLines(context.Context) ([]string, error) {
	text, err := os.ReadFile("printers.txt")
	return strings.Fields(string(text)), err
}

func newPrinters() (*view.View, error) {
	return view.New(view.Config[string]{
		Source:   view.FromPoll(view.Poll[string]{List: readLines, Every: time.Second}),
		Resource: version.WithResource("printers").GroupResource(),
		Singular: "printer",
		New:      func() runtime.Object { return &Printer{} },
		NewList:  func() runtime.Object { return &PrinterList{} },
		Convert: func(line string) (runtime.Object, error) {
			name, floor, _ := strings.Cut(line, ",")
			return &Printer{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"floor": floor}}}, nil
		},
	})
}

// newServer returns an ordinary generic apiserver, without TLS or authentication.
func newServer(address string) (*server.GenericAPIServer, error) {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypeWithName(version.WithKind("Printer"), &Printer{})
	scheme.AddKnownTypeWithName(version.WithKind("PrinterList"), &PrinterList{})
	metav1.AddToGroupVersion(scheme, version)
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	codecs := serializer.NewCodecFactory(scheme)

	config := server.NewConfig(codecs)
	config.ExternalAddress = address
	config.LoopbackClientConfig = &clientrest.Config{Host: "http://" + address}
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.OpenAPIV3Config = server.DefaultOpenAPIV3Config(metaopenapi.GetOpenAPIDefinitions, openapi.NewDefinitionNamer(scheme))
	s, err := config.Complete(nil).New("printers", server.NewEmptyDelegate())
	if err != nil {
		return nil, err
	}

	printers, err := newPrinters()
	if err != nil {
		return nil, err
	}
	group := server.NewDefaultAPIGroupInfo(version.Group, scheme, metav1.ParameterCodec, codecs)
	group.VersionedResourcesStorageMap[version.Version] = map[string]rest.Storage{"printers": printers}
	return s, s.InstallAPIGroup(&group)
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:7080")
	if err != nil {
		log.Fatal(err)
	}
	s, err := newServer(listener.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("Serving printers at http://" + listener.Addr().String())
	log.Fatal(http.Serve(listener, s.Handler))
}
