//go:build !peer

package main

// This file has the data of the edges.

import (
	"cmp"
	"encoding/pem"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/freshet-io/freshet/integration/dump"
	"github.com/freshet-io/freshet/internal/testkit/api"
)

var dumpFile = flag.String("dump", "", "`file` with a cluster's objects, for Edges/cluster")

func init() { check(apiextensionsv1.AddToScheme(api.Scheme)) }

// collection is a resource with its objects.
type collection struct {
	api.Resource
	objects []runtime.Object
}

var widgetKind = schema.GroupVersionKind{Group: "example.com", Version: "v1", Kind: "Widget"}

// edgeData makes each data set. Watchers follow its first collection.
var edgeData = map[string]func() []collection{
	"pods":     generated(coreKind("Pod"), 5000, pod),
	"widgets":  generated(widgetKind, 3000, widget),
	"services": generated(coreKind("Service"), 10000, service),
	"tls":      generated(coreKind("Secret"), 5000, tlsSecret),
	"texts":    generated(coreKind("ConfigMap"), 200, textConfigMap),
	"labelled": generated(coreKind("Node"), 2000, labelledNode),
	"cluster":  readDump,
}

func coreKind(kind string) schema.GroupVersionKind { return corev1.SchemeGroupVersion.WithKind(kind) }

// defaultServices is a registry's hook, as kube-apiserver has one for Services.
func defaultServices(obj runtime.Object) {
	switch typed := obj.(type) {
	case *corev1.Service:
		if typed.Spec.IPFamilyPolicy == nil {
			typed.Spec.IPFamilyPolicy = new(corev1.IPFamilyPolicySingleStack)
		}
	case *corev1.ServiceList:
		for i := range typed.Items {
			defaultServices(&typed.Items[i])
		}
	}
}

func generated(kind schema.GroupVersionKind, size int, object func(i, size int) runtime.Object) func() []collection {
	return func() []collection {
		c := collection{Resource: api.Resource{Kind: kind}}
		for i := range size {
			c.objects = append(c.objects, object(i, size))
		}
		return []collection{c}
	}
}

func service(i, size int) runtime.Object {
	ip := fmt.Sprintf("10.96.%d.%d", i>>8, i&255)
	return &corev1.Service{ObjectMeta: objectMeta(i, size, "Deployment"), Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeClusterIP, ClusterIP: ip, ClusterIPs: []string{ip}, IPFamilies: []corev1.IPFamily{corev1.IPv4Protocol},
		Selector: map[string]string{"app": app(i, size), "instance": name(i)}, SessionAffinity: corev1.ServiceAffinityNone,
		Ports: []corev1.ServicePort{
			{Name: "http", Protocol: corev1.ProtocolTCP, Port: 80, TargetPort: intstr.FromString("http")},
			{Name: "metrics", Protocol: corev1.ProtocolTCP, Port: 9090, TargetPort: intstr.FromInt32(9090)},
		},
	}}
}

// tlsSecret has a certificate and a key of its own, and an authority that all share. Each is random bytes in PEM.
func tlsSecret(i, size int) runtime.Object {
	block := func(kind string, seed, bytes int) []byte {
		data := make([]byte, bytes)
		must(rand.NewChaCha8([32]byte(digest(kind, seed))).Read(data))
		return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: data})
	}
	return &corev1.Secret{ObjectMeta: objectMeta(i, size, "Deployment"), Type: corev1.SecretTypeTLS, Data: map[string][]byte{
		"ca.crt": block("CERTIFICATE", -1, 800), "tls.crt": block("CERTIFICATE", i, 900), "tls.key": block("RSA PRIVATE KEY", i, 1200),
	}}
}

// textConfigMap has 200 KB of settings, which no other has.
func textConfigMap(i, size int) runtime.Object {
	words := strings.Fields("cache listen upstream timeout retry buffer route header limit worker log tls proxy pool health zone")
	random := rand.New(rand.NewPCG(uint64(i), 0))
	word := func() string { return words[random.IntN(len(words))] }
	var text strings.Builder
	for text.Len() < 200_000 {
		fmt.Fprintf(&text, "%s.%s.%s = \"%s-%d\"\n", word(), word(), word(), word(), random.IntN(100000))
	}
	return &corev1.ConfigMap{ObjectMeta: objectMeta(i, size, "Deployment"), Data: map[string]string{"settings": text.String()}}
}

// labelledNode has 150 labels, as node feature discovery leaves them.
func labelledNode(i, size int) runtime.Object {
	node := &corev1.Node{ObjectMeta: objectMeta(i, size, "Machine")}
	for feature := 0; len(node.Labels) < 150; feature++ {
		node.Labels[fmt.Sprintf("feature.node.kubernetes.io/cpu-cpuid.%.3X", digest("feature", feature))] = fmt.Sprint(digest("has", i+feature)[0] < 200)
	}
	return node
}

// readDump puts the pods first.
func readDump() []collection {
	all := []collection{{Resource: api.Resource{Kind: coreKind("Pod")}}}
	places := map[schema.GroupVersionKind]int{coreKind("Pod"): 0}
	for _, content := range must(dump.Read(*dumpFile)) {
		check(dump.AddManagedFields(content))
		content.SetNamespace(cmp.Or(content.GetNamespace(), metav1.NamespaceDefault))
		content.SetResourceVersion("")
		kind := content.GroupVersionKind()
		if _, known := places[kind]; !known {
			places[kind] = len(all)
			all = append(all, collection{Resource: api.Resource{Kind: kind}})
		}
		c := &all[places[kind]]
		obj := c.New()
		check(yaml.Unmarshal(must(content.MarshalJSON()), obj))
		c.objects = append(c.objects, obj)
	}
	expect("the dump has pods", len(all[0].objects) > 0, true)
	return all
}
