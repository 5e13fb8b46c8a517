package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/freshet-io/freshet/integration/rig"
)

// build makes the subjects: one for Freshet and v0.37, and one for v0.38 if that is wanted.
func (r *runner) build(ctx context.Context) error {
	if err := r.compile(ctx, v037, nil); err != nil {
		return err
	}
	if !slices.Contains(r.layers, v038) {
		return nil
	}
	return r.compile(ctx, v038, []string{"GOTOOLCHAIN=go1.27.3"}, "-modfile=bench/v0.38.mod", "-tags=peer")
}

func (r *runner) buildKube() (err error) {
	r.kube = map[string]string{}
	for layer, main := range map[string]string{freshet: rig.KubeOnFreshet, v037: rig.KubeStock} {
		r.kube[layer], err = rig.KubeBinary(main)
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *runner) compile(ctx context.Context, name string, env []string, flags ...string) error {
	args := slices.Concat([]string{"build", "-o", filepath.Join(r.dir, name)}, flags, []string{"./bench/subject"})
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Env = append(os.Environ(), env...)
	return inModule(cmd)
}

// moduleDirs returns the directories of the Kubernetes modules whose test data the subject loads.
func moduleDirs(ctx context.Context) ([]string, error) {
	var out strings.Builder
	cmd := exec.CommandContext(ctx, "go", "list", "-f", "{{.Module.Dir}}",
		"k8s.io/api/core/v1", "k8s.io/apiextensions-apiserver/pkg/apiserver", "k8s.io/apimachinery/pkg/runtime", "k8s.io/apiserver/pkg/storage",
		"k8s.io/client-go/rest", "k8s.io/kube-openapi/pkg/common", "sigs.k8s.io/controller-runtime", "sigs.k8s.io/structured-merge-diff/v6/typed")
	cmd.Stdout = &out
	err := inModule(cmd)
	return strings.Split(strings.TrimSpace(out.String()), "\n"), err
}

func inModule(cmd *exec.Cmd) error {
	cmd.Dir = rig.Path("integration")
	cmd.Stderr = os.Stderr
	return cmd.Run()
}
