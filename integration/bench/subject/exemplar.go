package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// template is the pod of upstream's benchmarks.
type template struct {
	text string
	pod  corev1.Pod
	// times, containers and tokens are the parts of the text that differ between two pods of a workload.
	times, containers, tokens []string
}

var exemplar = sync.OnceValue(func() *template {
	paths := testFiles()
	found := slices.IndexFunc(paths, func(path string) bool {
		return strings.HasSuffix(filepath.ToSlash(path), "/storage/testing/testdata/exemplar_pod.yaml")
	})
	expect("a module has exemplar_pod.yaml", found >= 0, true)
	text := must(yaml.ToJSON(must(os.ReadFile(paths[found]))))
	t := &template{text: string(text)}
	check(json.Unmarshal(text, &t.pod))
	distinct := func(pattern string) []string {
		matches := regexp.MustCompile(pattern).FindAllString(t.text, -1)
		expect("the exemplar has "+pattern, len(matches) > 0, true)
		slices.Sort(matches)
		return slices.Compact(matches)
	}
	t.times = distinct(`\d{4}-\d\d-\d\dT[\d:]{8}Z`)
	t.containers = distinct(`containerd://[0-9a-f]{64}`)
	t.tokens = distinct(`kube-api-access-\w{5}`)
	return t
})

// fill returns the JSON of a pod. Ten pods in a row are one workload.
func (t *template) fill(i int) []byte {
	workload := i / perApp
	deployment := fmt.Sprintf("deployment-%.4x", digest("deployment", workload))
	hash := fmt.Sprintf("%.5x", digest("template", workload))
	node := i * 7919 % 500
	pairs := []string{
		t.pod.Name, fmt.Sprintf("%s-%s-%.4x", deployment, hash, digest("name", i)),
		t.pod.Namespace, namespace(i),
		string(t.pod.UID), string(uid("object", i)),
		string(t.pod.OwnerReferences[0].UID), string(uid("owner", workload)),
		t.pod.Labels["name"], deployment,
		t.pod.Labels["pod-template-hash"], hash,
		t.pod.Labels["svc"], fmt.Sprintf("service-%.4x", digest("service", workload)),
		t.pod.Labels["app.kubernetes.io/name"], fmt.Sprintf("application-%.3x", digest("application", workload)),
		t.pod.Spec.NodeName, fmt.Sprint("node-", node),
		t.pod.Status.HostIP, fmt.Sprintf("172.18.%d.%d", node>>8, node&255),
		t.pod.Status.PodIP, fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255),
	}
	for step, old := range t.times {
		pairs = append(pairs, old, moment(i, step).UTC().Format(time.RFC3339))
	}
	for _, old := range t.containers {
		pairs = append(pairs, old, fmt.Sprintf("containerd://%x", digest(old, i)))
	}
	for _, old := range t.tokens {
		pairs = append(pairs, old, fmt.Sprintf("kube-api-access-%.3x", digest(old, i)))
	}
	expect("the exemplar has every part that varies", slices.Contains(pairs, ""), false)
	return []byte(strings.NewReplacer(pairs...).Replace(t.text))
}

// largePod is about 10 KB of protobuf.
func largePod(i, _ int) runtime.Object {
	p := &corev1.Pod{}
	check(json.Unmarshal(exemplar().fill(i), p))
	p.ResourceVersion = ""
	return p
}

// largeWidget is the same as a custom resource, of about 14 KB of JSON.
func largeWidget(i, _ int) runtime.Object {
	w := &unstructured.Unstructured{}
	check(w.UnmarshalJSON(exemplar().fill(i)))
	w.SetAPIVersion("example.com/v1")
	w.SetKind("LargeWidget")
	w.SetResourceVersion("")
	return w
}
