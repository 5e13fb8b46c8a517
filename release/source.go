package main

// This file makes binaries that depend on nothing but the commit and the Go release.

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
)

const kubeModule = "examples/kube-apiserver"

// source is a copy of one commit, so that no other file of the checkout can get into a release.
type source struct {
	checkout, dir string
	commit        string
	time          time.Time
	// version is the commit's tag or, if it has none, a pseudo-version like Go's.
	version string
	// kubernetes is the version of that module.
	kubernetes string
	env        []string
}

func checkOut(work string) (s *source, err error) {
	s = &source{dir: filepath.Join(work, "source")}
	// git does nothing after a failure.
	git := func(args ...string) (out string) {
		if err == nil {
			out, err = output(exec.Command("git", args...))
		}
		return out
	}
	s.checkout, s.commit = git("rev-parse", "--show-toplevel"), git("rev-parse", "HEAD")
	seconds, _ := strconv.ParseInt(git("show", "--no-patch", "--no-show-signature", "--format=%ct", s.commit), 10, 64)
	s.time = time.Unix(seconds, 0).UTC()
	s.version, _, _ = strings.Cut(git("-c", "versionsort.suffix=-", "tag", "--points-at", s.commit, "--sort=-version:refname", "--no-column", "--list", "v[0-9]*"), "\n")
	if git("status", "--porcelain", "--untracked-files=normal", "--", ":/release", ":/Makefile") != "" {
		return nil, errors.New("commit the changes to the Makefile and to release/ first: they would shape the release")
	}
	if git("status", "--porcelain") != "" {
		log.Println("the checkout has changes that are not committed, and the release leaves them out")
	}
	git("clone", "--quiet", "--shared", "--no-checkout", "--config", "core.autocrlf=false", s.checkout, s.dir)
	git("-C", s.dir, "checkout", "--quiet", "--detach", s.commit)
	if err != nil {
		return nil, err
	}
	if s.version == "" {
		s.version = fmt.Sprintf("v0.0.0-%s-%.12s", s.time.Format("20060102150405"), s.commit)
	}
	if s.env, err = goEnvironment(); err != nil {
		return nil, err
	}
	s.kubernetes, err = s.runGo(kubeModule, runtime.GOARCH, "list", "-m", "-f", "{{.Version}}", "k8s.io/kubernetes")
	return s, err
}

// build uses the tags of Kubernetes' own release. stamps has the value of each string variable, by its full name.
func (s *source) build(module, main, arch, binary string, stamps ...string) error {
	link := "-s -w"
	for _, stamp := range stamps {
		link += " -X " + stamp
	}
	_, err := s.runGo(module, arch, "build", "-o", binary, "-trimpath", "-buildvcs=false", "-tags=selinux,notest,grpcnotrace",
		"-gcflags=all=-dwarf=false", "-ldflags="+link, main)
	return err
}

// goEnvironment keeps, of the user's Go settings, only those that say where modules and caches are. Others can change a binary.
func goEnvironment() ([]string, error) {
	env := slices.DeleteFunc(os.Environ(), func(setting string) bool {
		return strings.HasPrefix(setting, "GO") || strings.HasPrefix(setting, "CGO")
	})
	for name := range strings.FieldsSeq("GOPROXY GONOPROXY GOSUMDB GONOSUMDB GOINSECURE GOAUTH GOPATH GOMODCACHE GOCACHE GOTMPDIR GOTOOLCHAIN") {
		value, err := output(exec.Command("go", "env", name))
		if err != nil {
			return nil, err
		}
		env = append(env, name+"="+value)
	}
	return append(env, "GOENV=off", "GOWORK=off", "GOOS=linux", "CGO_ENABLED=0"), nil
}

func (s *source) runGo(module, arch string, args ...string) (string, error) {
	command := exec.Command("go", args...)
	command.Dir = filepath.Join(s.dir, module)
	command.Env = append(slices.Clip(s.env), "GOARCH="+arch)
	return output(command)
}

func output(command *exec.Cmd) (string, error) {
	command.Stderr = os.Stderr
	out, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w", command, err)
	}
	return strings.TrimSpace(string(out)), nil
}
