package main

// "make release" stamps the version in with linker flags, as Kubernetes' own build does. A plain
// "go build" leaves a placeholder that kubectl cannot parse, so this file takes the module's version.

import (
	"fmt"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/pflag"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/version"
	utilcompatibility "k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/component-base/compatibility"
	baseversion "k8s.io/component-base/version"
	"k8s.io/component-base/version/verflag"
)

// withoutPlaceholder keeps a version that the linker or --version has set.
func withoutPlaceholder(info version.Info) version.Info {
	if !strings.Contains(info.GitVersion, "$Format") {
		return info
	}
	build, _ := debug.ReadBuildInfo()
	for _, module := range build.Deps {
		if module.Path == "k8s.io/kubernetes" {
			info.GitVersion, info.GitCommit = module.Version+"+freshet", ""
		}
	}
	return info
}

func buildVersion() version.Info { return withoutPlaceholder(baseversion.Get()) }

// servedVersion is that of /version.
type servedVersion struct {
	compatibility.MutableEffectiveVersion
}

func (v servedVersion) Info() *version.Info {
	return new(withoutPlaceholder(*v.MutableEffectiveVersion.Info()))
}

// registerVersion must come before the server's options are made.
func registerVersion() {
	components := utilcompatibility.DefaultComponentGlobalsRegistry
	served := servedVersion{utilcompatibility.DefaultBuildEffectiveVersion()}
	components.Reset()
	utilruntime.Must(components.Register(compatibility.DefaultKubeComponent, served, feature.DefaultMutableFeatureGate))
}

func printVersionIfAsked() {
	switch pflag.Lookup("version").Value.String() {
	case string(verflag.VersionTrue):
		fmt.Println("Kubernetes", buildVersion())
	case string(verflag.VersionRaw):
		fmt.Printf("%#v\n", buildVersion())
	default:
		return
	}
	os.Exit(0)
}
