package main

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

const (
	perNamespace = 100
	// perApp objects, spread over the namespaces, have one value of the label "app".
	perApp = 10
)

func name(i int) string      { return fmt.Sprintf("web-%07d", i) }
func namespace(i int) string { return fmt.Sprintf("team-%04d", i/perNamespace) }
func app(i, size int) string { return fmt.Sprintf("app-%d", i%(size/perApp)) }

func digest(salt string, i int) []byte {
	sum := sha256.Sum256(fmt.Append(nil, salt, i))
	return sum[:]
}

func uid(salt string, i int) types.UID {
	d := digest(salt, i)
	return types.UID(fmt.Sprintf("%x-%x-%x-%x-%x", d[:4], d[4:6], d[6:8], d[8:10], d[10:16]))
}

// moment differs for each object, so that no timestamp can be shared between two.
func moment(i, step int) metav1.Time { return metav1.NewTime(time.Unix(int64(1.7e9+10*i+step), 0)) }

func objectMeta(i, size int, ownerKind string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: name(i), Namespace: namespace(i), UID: uid("object", i), Generation: 1, CreationTimestamp: moment(i, 0),
		Labels:      map[string]string{"app": app(i, size), "instance": name(i), "tier": []string{"front", "back", "batch"}[i%3]},
		Annotations: map[string]string{"example.com/config-hash": fmt.Sprintf("%.8x", digest("config", i))},
		OwnerReferences: []metav1.OwnerReference{{
			APIVersion: "apps/v1", Kind: ownerKind, Name: app(i, size), UID: uid("owner", i%(size/perApp)), Controller: new(true),
		}},
	}
}

// pod is about 1 KB of protobuf.
func pod(i, size int) runtime.Object {
	image := fmt.Sprintf("registry.example.com/%s:v1.%d", app(i, size), i%7)
	ip := fmt.Sprintf("10.%d.%d.%d", i>>16, i>>8&255, i&255)
	amounts := func(cpu, memory string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
	}
	p := &corev1.Pod{
		ObjectMeta: objectMeta(i, size, "ReplicaSet"),
		Spec: corev1.PodSpec{
			NodeName: fmt.Sprint("node-", i%500), ServiceAccountName: "default", SchedulerName: "default-scheduler",
			RestartPolicy: corev1.RestartPolicyAlways, DNSPolicy: corev1.DNSClusterFirst,
			Tolerations: []corev1.Toleration{
				{Key: corev1.TaintNodeNotReady, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(300))},
				{Key: corev1.TaintNodeUnreachable, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(300))},
			},
			Containers: []corev1.Container{{
				Name: "main", Image: image, ImagePullPolicy: corev1.PullIfNotPresent,
				Ports:        []corev1.ContainerPort{{Name: "http", ContainerPort: 8080, Protocol: corev1.ProtocolTCP}},
				Env:          []corev1.EnvVar{{Name: "LOG_LEVEL", Value: "info"}, {Name: "TEAM", Value: namespace(i)}},
				Resources:    corev1.ResourceRequirements{Requests: amounts("100m", "128Mi"), Limits: amounts("1", "512Mi")},
				VolumeMounts: []corev1.VolumeMount{{Name: "scratch", MountPath: "/var/scratch"}},
			}},
			Volumes: []corev1.Volume{{Name: "scratch", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}}},
		},
		Status: corev1.PodStatus{
			Phase: corev1.PodRunning, PodIP: ip, StartTime: new(moment(i, 1)),
			ContainerStatuses: []corev1.ContainerStatus{{
				Name: "main", Image: image, Ready: true, ContainerID: fmt.Sprintf("containerd://%x", digest("container", i)),
				State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: moment(i, 2)}},
			}},
		},
	}
	for step, condition := range []corev1.PodConditionType{corev1.PodScheduled, corev1.PodInitialized, corev1.PodReady} {
		p.Status.Conditions = append(p.Status.Conditions, corev1.PodCondition{Type: condition, Status: corev1.ConditionTrue, LastTransitionTime: moment(i, step)})
	}
	return p
}

// secret holds 8 KB that nothing can compress.
func secret(i, size int) runtime.Object {
	data := make([]byte, 8<<10)
	must(rand.NewChaCha8([32]byte(digest("secret", i))).Read(data))
	return &corev1.Secret{ObjectMeta: objectMeta(i, size, "Deployment"), Type: corev1.SecretTypeOpaque, Data: map[string][]byte{"key": data}}
}

// settings makes config maps of 200 values of a length, which no other has.
func settings(length int) func(i, size int) runtime.Object {
	return func(i, size int) runtime.Object {
		random := rand.NewChaCha8([32]byte(digest("settings", i)))
		data := map[string]string{}
		for key := range 200 {
			value := make([]byte, length/2)
			must(random.Read(value))
			data[fmt.Sprint("setting-", key)] = hex.EncodeToString(value)
		}
		return &corev1.ConfigMap{ObjectMeta: objectMeta(i, size, "Deployment"), Data: data}
	}
}

// widget is a custom resource of about 2 KB of JSON.
func widget(i, size int) runtime.Object {
	meta := objectMeta(i, size, "Deployment")
	owns := func(step int, manager, subresource, fields string) metav1.ManagedFieldsEntry {
		return metav1.ManagedFieldsEntry{
			Manager: manager, Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "example.com/v1", Time: new(moment(i, step)),
			Subresource: subresource, FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(fields),
		}
	}
	meta.ManagedFields = []metav1.ManagedFieldsEntry{
		owns(0, "deployer", "", `{"f:metadata":{"f:labels":{".":{},"f:app":{},"f:tier":{}}},"f:spec":{".":{},"f:image":{},"f:replicas":{},"f:resources":{}}}`),
		owns(3, "operator", "status", `{"f:status":{".":{},"f:conditions":{},"f:endpoint":{},"f:phase":{}}}`),
	}
	condition := func(step int, kind, message string) metav1.Condition {
		return metav1.Condition{Type: kind, Status: metav1.ConditionTrue, Reason: kind, Message: message, LastTransitionTime: moment(i, step)}
	}
	conditions := []metav1.Condition{condition(2, "Provisioned", fmt.Sprintf("Volume %s is bound", uid("volume", i))), condition(3, "Ready", "All replicas are serving")}
	text := fmt.Appendf(nil, `{"apiVersion":"example.com/v1","kind":"Widget","metadata":%s,
		"spec":{"image":"registry.example.com/%s:v1.%d","replicas":%d,"secretName":"%s-credentials",
			"resources":{"requests":{"cpu":"%dm","memory":"%dMi"},"limits":{"cpu":"2","memory":"4Gi"}},
			"storage":{"class":"standard","size":"%dGi"},"backup":{"schedule":"%d %d * * *","keep":7},
			"ports":[{"name":"http","port":8080},{"name":"metrics","port":9090}],
			"env":[{"name":"LOG_LEVEL","value":"info"},{"name":"TEAM","value":%q}]},
		"status":{"phase":"Running","observedGeneration":1,"endpoint":"%s.%s.svc:8080","conditions":%s}}`,
		must(json.Marshal(meta)), app(i, size), i%7, 1+i%5, name(i), 100*(1+i%8), 128<<(i%5), 1+i%97, i%60, i%23,
		namespace(i), name(i), namespace(i), must(json.Marshal(conditions)))
	return must(runtime.Decode(unstructured.UnstructuredJSONScheme, text))
}
