package main

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

// kind is a resource to store.
type kind struct {
	name           string
	codec          runtime.Codec
	blank, newList func() runtime.Object
	object         func(i, size int) runtime.Object
	// least is a size that the JSON of every object exceeds.
	least int
}

var scheme = func() *runtime.Scheme {
	s := runtime.NewScheme()
	check(corev1.AddToScheme(s))
	return s
}()

var (
	codecs = serializer.NewCodecFactory(scheme)
	proto  = protobuf.NewSerializer(scheme, scheme)
	kinds  = map[string]*kind{
		"pods":          builtIn("pods", &corev1.Pod{}, &corev1.PodList{}, pod, 1000),
		"largepods":     builtIn("largepods", &corev1.Pod{}, &corev1.PodList{}, largePod, 10000),
		"kubepods":      builtIn("kubepods", &corev1.Pod{}, &corev1.PodList{}, largePod, 10000),
		"secrets":       builtIn("secrets", &corev1.Secret{}, &corev1.SecretList{}, secret, 10000),
		"settings":      builtIn("settings", &corev1.ConfigMap{}, &corev1.ConfigMapList{}, settings(1024), 200_000),
		"shortsettings": builtIn("shortsettings", &corev1.ConfigMap{}, &corev1.ConfigMapList{}, settings(512), 100_000),
		"widgets":       custom("widgets", widget, 1000),
		"largewidgets":  custom("largewidgets", largeWidget, 10000),
		"kubewidgets":   custom("kubewidgets", largeWidget, 10000),
		"manifests":     custom("manifests", manifest, 80),
	}
)

// builtIn returns a typed kind that is stored as protobuf.
func builtIn(name string, blank, list runtime.Object, object func(i, size int) runtime.Object, least int) *kind {
	codec := codecs.CodecForVersions(proto, proto, corev1.SchemeGroupVersion, corev1.SchemeGroupVersion)
	return &kind{name: name, codec: codec, blank: blank.DeepCopyObject, newList: list.DeepCopyObject, object: object, least: least}
}

// custom returns an unstructured kind that is stored as JSON.
func custom(name string, object func(i, size int) runtime.Object, least int) *kind {
	return &kind{
		name: name, codec: unstructured.UnstructuredJSONScheme, object: object, least: least,
		blank:   func() runtime.Object { return &unstructured.Unstructured{} },
		newList: func() runtime.Object { return &unstructured.UnstructuredList{} },
	}
}

// versioned makes an encoder state the objects' version and kind, which unstructured ones do themselves.
func (k *kind) versioned(encoder runtime.Encoder) runtime.Encoder {
	if k.codec == unstructured.UnstructuredJSONScheme {
		return encoder
	}
	return codecs.EncoderForVersion(encoder, corev1.SchemeGroupVersion)
}
