package pack

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// BenchmarkExemplarPod sets packing beside a deep copy, for upstream's benchmark pod.
func BenchmarkExemplarPod(b *testing.B) {
	module, err := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "k8s.io/apiserver").Output()
	require.NoError(b, err)
	text, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(module)), "pkg/storage/testing/testdata/exemplar_pod.yaml"))
	require.NoError(b, err)
	typed, untyped := &corev1.Pod{}, &unstructured.Unstructured{}
	require.NoError(b, yaml.Unmarshal(text, typed))
	require.NoError(b, yaml.Unmarshal(text, &untyped.Object))

	for name, obj := range map[string]runtime.Object{"typed": typed, "unstructured": untyped} {
		var c Compressor
		var packed Bytes
		run := func(step string, do func()) {
			b.Run(name+"/"+step, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					do()
				}
			})
		}
		run("pack", func() { packed, _, _ = c.Object(obj) })
		run("unpack", func() { packed.Object() })
		run("copy", func() { obj.DeepCopyObject() })
	}
}
