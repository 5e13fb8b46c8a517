package informer_test

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/server"
	serveroptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/freshet-io/freshet/informer"
)

func ExampleRegister() {
	web := map[string]string{"app": "web"}
	client := fake.NewClientset( // For a cluster, use kubernetes.NewForConfig.
		&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web-0", Labels: web}},
		&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db-0"}},
	)
	factory := informers.NewSharedInformerFactory(client, 0)
	pods := factory.Core().V1().Pods()
	if err := informer.Register(factory, pods); err != nil {
		panic(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())

	matches, err := informer.List[*corev1.Pod](pods.Informer(), "shop", labels.SelectorFromSet(web))
	if err != nil {
		panic(err)
	}
	fmt.Println("found", matches[0].Name, "among", informer.StatsOf(pods.Informer()).Packed, "packed pods")
	// Output: found web-0 among 2 packed pods
}

// RecommendedOptions.ApplyTo creates an apiserver's informer factory, and passes it to the admission plugins in the
// same call. ExtraAdmissionInitializers is the hook that runs in between.
func ExampleRegister_apiserver() {
	options := serveroptions.NewRecommendedOptions("/registry/example.com", nil)
	options.ExtraAdmissionInitializers = packNamespaces
}

func packNamespaces(config *server.RecommendedConfig) ([]admission.PluginInitializer, error) {
	factory := config.SharedInformerFactory
	return nil, informer.Register(factory, factory.Core().V1().Namespaces())
}
