package api

import (
	"crypto/sha256"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Pod returns a pod of about 10 KB in JSON, with managed fields. Those of one workload differ in their names, hashes and addresses.
func Pod(number, workload int) *corev1.Pod {
	hash := func(parts ...int) string { return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, parts))) }
	own, template := hash(number), hash(workload, 0)
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: "ns", Name: fmt.Sprintf("web-%.10s-%05d", template, number), UID: types.UID(own[:32]),
			Labels: map[string]string{"app": fmt.Sprint("web-", workload), "pod-template-hash": template[:10]},
		},
		Spec:   corev1.PodSpec{NodeName: "node-" + own[32:36]},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, PodIP: fmt.Sprintf("10.0.%d.%d", number>>8&255, number&255)},
	}
	var managed []string
	for c := range 2 {
		container := corev1.Container{Name: fmt.Sprint("container-", c), Image: "registry.example/web@sha256:" + hash(workload, c)}
		var variables []string
		for v := range 24 {
			name := fmt.Sprintf("SETTING_%.8s", strings.ToUpper(hash(workload, c, v)))
			container.Env = append(container.Env, corev1.EnvVar{Name: name, Value: fmt.Sprintf("https://service-%.24s.svc.cluster.example/api", hash(v, c, workload, 0))})
			variables = append(variables, fmt.Sprintf(`"k:{\"name\":\"%s\"}":{".":{},"f:name":{},"f:value":{}}`, name))
		}
		managed = append(managed, fmt.Sprintf(`"k:{\"name\":\"%s\"}":{"f:env":{%s},"f:image":{}}`, container.Name, strings.Join(variables, ",")))
		pod.Spec.Containers = append(pod.Spec.Containers, container)
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: container.Name, Image: container.Image, Ready: true, ContainerID: "containerd://" + hash(number, c, 0, 0, 0),
		})
	}
	pod.ManagedFields = []metav1.ManagedFieldsEntry{{
		Manager: "kube-controller-manager", Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "v1", FieldsType: "FieldsV1",
		FieldsV1: metav1.NewFieldsV1(fmt.Sprintf(`{"f:spec":{"f:containers":{%s}}}`, strings.Join(managed, ","))),
	}}
	return pod
}
