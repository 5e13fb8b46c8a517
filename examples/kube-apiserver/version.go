package main

// Kubernetes' own build stamps the version in with linker flags. A plain "go build"
// leaves a placeholder that kubectl cannot parse, so this file takes the module's version.

import (
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/version"
	utilcompatibility "k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/component-base/compatibility"
	_ "k8s.io/component-base/version/verflag" // It defines --version.
)

func kubernetesVersion() string {
	info, _ := debug.ReadBuildInfo()
	for _, module := range info.Deps {
		if module.Path == "k8s.io/kubernetes" {
			return module.Version + "+freshet"
		}
	}
	return ""
}

type moduleVersion struct {
	compatibility.MutableEffectiveVersion
}

func (v moduleVersion) Info() *version.Info {
	info := v.MutableEffectiveVersion.Info()
	info.GitVersion, info.GitCommit = kubernetesVersion(), ""
	return info
}

// registerVersion replaces the placeholder. It must come before the server's options are made.
func registerVersion() error {
	utilcompatibility.DefaultComponentGlobalsRegistry.Reset()
	effective := moduleVersion{utilcompatibility.DefaultBuildEffectiveVersion()}
	return utilcompatibility.DefaultComponentGlobalsRegistry.Register(compatibility.DefaultKubeComponent, effective, feature.DefaultMutableFeatureGate)
}

func printVersionIfAsked() {
	if pflag.Lookup("version").Value.String() != "false" {
		fmt.Println("Kubernetes", kubernetesVersion())
		os.Exit(0)
	}
}
