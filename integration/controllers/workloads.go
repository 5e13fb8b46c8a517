package main

// This file makes the objects of the cluster.

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/freshet-io/freshet/integration/dump"
)

const (
	namespaces      = 20
	podsPerWorkload = 10
	nodes           = 40
)

// model is a deployment with one of its running pods. Each workload is a copy of one.
type model struct {
	deployment *appsv1.Deployment
	pod        *corev1.Pod
}

// readModels returns each deployment of a dump that has a running pod.
func readModels(path string) (models []model, _ error) {
	objects, err := dump.Read(path)
	if err != nil {
		return nil, err
	}
	var deployments []*appsv1.Deployment
	// podOf has a pod for the namespace and name of each deployment.
	podOf := map[[2]string]*corev1.Pod{}
	for _, obj := range objects {
		switch obj.GetKind() {
		case "Deployment":
			deployment := &appsv1.Deployment{}
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, deployment)
			deployments = append(deployments, deployment)
		case "Pod":
			pod := &corev1.Pod{}
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(obj.Object, pod)
			name, owned := strings.CutSuffix(pod.GenerateName, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]+"-")
			if owned && pod.Status.Phase == corev1.PodRunning {
				podOf[[2]string{pod.Namespace, name}] = pod
			}
		}
		if err != nil {
			return nil, fmt.Errorf("reading the %s %s: %w", obj.GetKind(), obj.GetName(), err)
		}
	}
	for _, deployment := range deployments {
		if pod := podOf[[2]string{deployment.Namespace, deployment.Name}]; pod != nil {
			models = append(models, model{deployment, pod})
		}
	}
	if len(models) == 0 {
		return nil, errors.New("the dump has no deployment with a running pod")
	}
	return models, nil
}

func namespaceOf(workload int) string { return fmt.Sprint("team-", workload%namespaces) }
func nodeOf(pod int) string           { return fmt.Sprint("node-", pod%nodes) }
func hash(text string) string         { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func with(labels map[string]string, name, value string) map[string]string {
	all := map[string]string{}
	maps.Copy(all, labels)
	all[name] = value
	return all
}

func (m model) newDeployment(workload int) *appsv1.Deployment {
	name := fmt.Sprintf("%.40s-%d", m.deployment.Name, workload)
	deployment := &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespaceOf(workload), Name: name, Labels: m.deployment.Labels, Annotations: m.deployment.Annotations},
		Spec:       *m.deployment.Spec.DeepCopy(),
	}
	deployment.Spec.Replicas = new(int32(podsPerWorkload))
	deployment.Spec.Selector.MatchLabels = with(deployment.Spec.Selector.MatchLabels, "instance", name)
	deployment.Spec.Template.Labels = with(deployment.Spec.Template.Labels, "instance", name)
	return deployment
}

func newService(of *appsv1.Deployment) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: of.Namespace, Name: of.Name, Labels: of.Labels},
		Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Selector: of.Spec.Selector.MatchLabels, Ports: []corev1.ServicePort{{Name: "https", Port: 8443}}},
	}
}

func childOf(owner metav1.Object, kind, suffix string, labels map[string]string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: owner.GetNamespace(), Name: owner.GetName() + "-" + suffix, Labels: labels,
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, appsv1.SchemeGroupVersion.WithKind(kind))},
	}
}

// newReplicaSet returns a replica set that the deployment controller accepts as the deployment's current one.
func newReplicaSet(owner *appsv1.Deployment) *appsv1.ReplicaSet {
	spec, revision := owner.Spec.DeepCopy(), hash(owner.Name)[:10]
	spec.Selector.MatchLabels[appsv1.DefaultDeploymentUniqueLabelKey] = revision
	spec.Template.Labels[appsv1.DefaultDeploymentUniqueLabelKey] = revision
	return &appsv1.ReplicaSet{
		ObjectMeta: childOf(owner, "Deployment", revision, spec.Template.Labels),
		Spec:       appsv1.ReplicaSetSpec{Replicas: spec.Replicas, Selector: spec.Selector, Template: spec.Template},
	}
}

// newPod gives each pod what differs between real ones: its name, node, address, token volume and containers' IDs.
func (m model) newPod(owner *appsv1.ReplicaSet, number int) *corev1.Pod {
	own, address := hash(fmt.Sprint(number)), fmt.Sprintf("10.128.%d.%d", number>>8, number&255)
	pod := m.pod.DeepCopy()
	annotations := pod.Annotations
	for name, value := range annotations {
		annotations[name] = strings.ReplaceAll(value, m.pod.Status.PodIP, address)
	}
	pod.ObjectMeta = childOf(owner, "ReplicaSet", own[:5], owner.Spec.Template.Labels)
	pod.GenerateName, pod.Annotations = owner.Name+"-", annotations
	pod.Spec.NodeName = nodeOf(number)

	const tokenVolume = "kube-api-access-"
	rename := func(volume *string) {
		if strings.HasPrefix(*volume, tokenVolume) {
			*volume = tokenVolume + own[5:10]
		}
	}
	for i := range pod.Spec.Volumes {
		rename(&pod.Spec.Volumes[i].Name)
	}
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for _, container := range containers {
			for i := range container.VolumeMounts {
				rename(&container.VolumeMounts[i].Name)
			}
		}
	}

	pod.Status.PodIP, pod.Status.PodIPs = address, []corev1.PodIP{{IP: address}}
	for _, statuses := range [][]corev1.ContainerStatus{pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses} {
		for i := range statuses {
			statuses[i].ContainerID = "cri-o://" + hash(own+statuses[i].Name)
		}
	}
	setReady(pod, true)
	return pod
}

func setReady(pod *corev1.Pod, ready bool) {
	for i := range pod.Status.Conditions {
		if condition := &pod.Status.Conditions[i]; condition.Type == corev1.PodReady {
			condition.Status, condition.LastTransitionTime = corev1.ConditionFalse, metav1.Now()
			if ready {
				condition.Status = corev1.ConditionTrue
			}
		}
	}
}
