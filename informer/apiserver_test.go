package informer_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/server"
	serveroptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/freshet-io/freshet/informer"
)

// It follows docs/informers.md. Nothing is started, so the cluster is never dialled.
func TestAnApiserversAdmissionGetsAPackedInformer(t *testing.T) {
	options := serveroptions.NewRecommendedOptions("", nil)
	options.Etcd, options.SecureServing, options.Authentication, options.Authorization = nil, nil, nil, nil
	options.CoreAPI.CoreAPIKubeconfigPath = filepath.Join(t.TempDir(), "kubeconfig")
	const kubeconfig = `{"current-context":"a","contexts":[{"name":"a","context":{"cluster":"a"}}],"clusters":[{"name":"a","cluster":{"server":"https://127.0.0.1:0"}}]}`
	require.NoError(t, os.WriteFile(options.CoreAPI.CoreAPIKubeconfigPath, []byte(kubeconfig), 0o600))
	options.ExtraAdmissionInitializers = packNamespaces
	config := server.NewRecommendedConfig(scheme.Codecs)
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	require.NoError(t, options.ApplyTo(config))
	require.IsType(t, informer.New(nil, &corev1.Namespace{}, 0, nil).GetStore(), config.SharedInformerFactory.Core().V1().Namespaces().Informer().GetStore())
}
