package main

// This file says what a release has.

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const imageSuffix = ".oci.tar"

// program is a binary, and the image around it.
type program struct {
	name, module, main string
	stamps             []string
	tag                string
	config             v1.Config
	// isKube gives the image what Kubernetes' own has: the log runner, and the right to listen on a low port.
	isKube bool
}

func programs(from *source) []program {
	freshetVersion := "github.com/freshet-io/freshet/internal/monitor.released=" + from.version
	return []program{{
		name: "freshet", module: ".", main: "./cmd/freshet", stamps: []string{freshetVersion},
		tag:    from.version,
		config: v1.Config{Entrypoint: []string{"/usr/local/bin/freshet"}, User: "65532:65532", WorkingDir: "/home/nonroot"},
	}, {
		name: "kube-apiserver", module: kubeModule, main: ".", stamps: append(kubeStamps(from), freshetVersion),
		// kubeadm reads a component's version from its tag, with "_" for "+".
		tag:    from.kubernetes + "_freshet." + from.version,
		config: v1.Config{Entrypoint: []string{"/go-runner"}, User: "0", WorkingDir: "/"},
		isKube: true,
	}}
}

// kubeStamps sets what Kubernetes' own build does. The commit and the date are Freshet's.
func kubeStamps(from *source) (stamps []string) {
	numbers := strings.Split(strings.TrimPrefix(from.kubernetes, "v"), ".")
	for _, pkg := range []string{"k8s.io/component-base/version", "k8s.io/client-go/pkg/version"} {
		stamps = append(stamps,
			pkg+".gitVersion="+from.kubernetes+"+freshet", pkg+".gitMajor="+numbers[0], pkg+".gitMinor="+numbers[1],
			pkg+".gitCommit="+from.commit, pkg+".gitTreeState=clean", pkg+".buildDate="+from.time.Format(time.RFC3339))
	}
	return stamps
}

// imageName is under localhost, so that a node which lacks the image pulls no stranger's.
func (p program) imageName() string {
	return "localhost/freshet/" + p.name + ":" + strings.ReplaceAll(p.tag, "+", ".")
}

// write builds the binary, and puts the image beside it.
func (p program) write(from *source, arch, binary string) error {
	// Go leaves a binary alone that looks current, though it may have been damaged.
	if err := os.RemoveAll(binary); err != nil {
		return err
	}
	if err := from.build(p.module, p.main, arch, binary, p.stamps...); err != nil {
		return err
	}
	content, err := os.ReadFile(binary)
	if err != nil {
		return err
	}
	files := append(baseFiles(), file{name: "usr/local/bin/" + p.name, mode: 0o755, content: content, bindsLowPorts: p.isKube})
	if p.isKube {
		runner := filepath.Join(from.dir, "go-runner")
		if err := from.build(p.module, "k8s.io/component-base/logs/kube-log-runner", arch, runner); err != nil {
			return err
		}
		if content, err = os.ReadFile(runner); err != nil {
			return err
		}
		files = append(files, file{name: "go-runner", mode: 0o755, content: content})
	}
	image, err := newImage(from, arch, p.config, files)
	if err != nil {
		return err
	}
	return writeArchive(binary+imageSuffix, p.imageName(), image, from.time)
}
