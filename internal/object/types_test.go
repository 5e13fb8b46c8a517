package object

import (
	"reflect"
	"testing"

	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/apitesting/roundtrip"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"
)

// Each field is filled, and the object then comes out of each decoder, as it does in a server or a client.
func TestEveryTypeOfKubernetesIsPacked(t *testing.T) {
	kinds := 0
	for kind, objectType := range scheme.Scheme.AllKnownTypes() {
		if _, stored := reflect.New(objectType).Interface().(metav1.Object); !stored {
			continue
		}
		kinds++
		filled, err := roundtrip.CompatibilityTestObject(scheme.Scheme, kind, nil)
		require.NoError(t, err)
		fields := metav1.NewFieldsV1(`{"f:metadata":{"f:labels":{".":{},"f:app":{}}}}`)
		filled.(metav1.Object).SetManagedFields([]metav1.ManagedFieldsEntry{{Manager: "kubectl", FieldsType: "FieldsV1", FieldsV1: fields, Time: new(metav1.Now())}})
		for _, mediaType := range []string{runtime.ContentTypeJSON, runtime.ContentTypeProtobuf} {
			format, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType)
			decoded, err := runtime.Decode(format.Serializer, []byte(runtime.EncodeOrDie(format.Serializer, filled)))
			require.NoError(t, err)
			require.NotEmpty(t, decoded.(metav1.Object).GetManagedFields()[0].FieldsV1.GetRawString())

			var v Value
			NewPool(Config{}).Hold(&v, Item{Object: decoded})
			require.True(t, v.IsPacked(), "%v from %s", kind, mediaType)
			require.True(t, reflect.DeepEqual(decoded, v.Copy()), "%v from %s", kind, mediaType)
		}
	}
	require.Greater(t, kinds, 100)
}

type withCallback struct {
	metav1.PartialObjectMetadata
	Spec struct{ Callbacks []struct{ Call func() } }
}

func TestATypeThatCannotBePackedIsLoggedOnceAndEachObjectCounted(t *testing.T) {
	var logged []string
	defer klog.CaptureState().Restore()
	klog.SetLogger(funcr.New(func(_, line string) { logged = append(logged, line) }, funcr.Options{}))
	reported.Clear()
	counted := 0
	for range 2 {
		pool := NewPool(Config{Unpackable: func() { counted++ }})
		for range 100 {
			obj := &withCallback{}
			obj.Spec.Callbacks = append(obj.Spec.Callbacks, struct{ Call func() }{func() {}})
			pool.Hold(&Value{}, Item{Object: obj})
		}
		require.True(t, newValue(pool).IsPacked())
	}
	require.Equal(t, 200, counted)
	require.Len(t, logged, 1)
	for _, part := range []string{"withCallback", "Spec.Callbacks.Call", "func()"} {
		require.Contains(t, logged[0], part)
	}
}
