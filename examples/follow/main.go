// Command follow prints each change to the given resources, in the cluster of your kubeconfig. It uses packed dynamic
// informers.
//
//	go run ./examples/follow apps/v1/deployments v1/pods
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/freshet-io/freshet/informer"
	"github.com/freshet-io/freshet/informer/dynamicinformer" // In place of k8s.io/client-go/dynamic/dynamicinformer.
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	resources, err := parseResources(os.Args[1:])
	if err != nil {
		return err
	}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
	if err != nil {
		return err
	}
	config.Wrap(informer.SplitLists)
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	return follow(ctx, client, resources, os.Stdout)
}

func parseResources(args []string) (resources []schema.GroupVersionResource, _ error) {
	if len(args) == 0 {
		return nil, errors.New("name some resources, such as apps/v1/deployments or v1/pods")
	}
	for _, arg := range args {
		prefix, name := path.Split(arg)
		version, err := schema.ParseGroupVersion(strings.TrimSuffix(prefix, "/"))
		if err != nil || version.Version == "" || name == "" {
			return nil, fmt.Errorf("%q is neither GROUP/VERSION/RESOURCE nor VERSION/RESOURCE", arg)
		}
		resources = append(resources, version.WithResource(name))
	}
	return resources, nil
}

// follow prints changes until ctx ends, and then prints each informer's statistics.
func follow(ctx context.Context, client dynamic.Interface, resources []schema.GroupVersionResource, to io.Writer) error {
	out := log.New(to, "", 0)
	factory := dynamicinformer.NewDynamicSharedInformerFactory(client, 0)
	for _, resource := range resources {
		tell := func(change string, obj any) {
			key, _ := cache.DeletionHandlingMetaNamespaceKeyFunc(obj) // An informer's objects have keys.
			out.Println(change, resource.GroupResource(), key)
		}
		_, err := factory.ForResource(resource).Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc:    func(obj any) { tell("added", obj) },
			UpdateFunc: func(_, obj any) { tell("updated", obj) },
			DeleteFunc: func(obj any) { tell("deleted", obj) },
		})
		if err != nil {
			return err
		}
	}
	factory.Start(ctx.Done())
	<-ctx.Done()
	factory.Shutdown()
	for _, resource := range resources {
		out.Printf("%s: %+v", resource.GroupResource(), informer.StatsOf(factory.ForResource(resource).Informer()))
	}
	return nil
}
