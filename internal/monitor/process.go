package monitor

// This file says which Freshet runs, and in which process.

import (
	"cmp"
	"os"
	"path/filepath"
	"runtime/debug"
	runtimemetrics "runtime/metrics"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/component-base/metrics"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/internal/base/report"
)

const module = "github.com/freshet-io/freshet"

var buildInfo = metrics.NewGaugeVec(&metrics.GaugeOpts{
	Name: "freshet_build_info", Help: "Always 1. Its labels say which Freshet this is.", StabilityLevel: metrics.ALPHA,
}, []string{"version", "go_version"})

// released is set by the linker, in the programs of "make release".
var released string

// Version returns the version of the Freshet module in this program.
var Version = sync.OnceValue(func() string {
	info, _ := debug.ReadBuildInfo()
	return cmp.Or(released, versionIn(cmp.Or(info, &debug.BuildInfo{})))
})

func versionIn(info *debug.BuildInfo) string {
	const unreleased = "(devel)"
	found := &info.Main
	for _, dependency := range info.Deps {
		if dependency.Path == module {
			found = cmp.Or(dependency.Replace, dependency)
		}
	}
	if found.Version != "" && found.Version != unreleased {
		return found.Version
	}
	// The commit is the main module's, so it is Freshet's only for the programs of this repository.
	for _, setting := range info.Settings {
		if setting.Key == "vcs.revision" && strings.HasPrefix(info.Main.Path, module) {
			return unreleased + " " + setting.Value[:min(12, len(setting.Value))]
		}
	}
	return unreleased
}

var (
	started = time.Now()
	// announced has the last modes that were logged.
	announced atomic.Pointer[string]
)

// Announce logs the version and the modes that flags have chosen, and starts the build-info metric.
func Announce(modes string) {
	announced.Store(&modes)
	announce(modes)
}

// AnnounceOn is Announce for a program without flags. It does nothing after an earlier announcement.
func AnnounceOn() {
	if announced.CompareAndSwap(nil, new("on")) {
		announce("on")
	}
}

func announce(modes string) {
	register()
	klog.InfoS("Starting Freshet", "version", Version(), "modes", modes)
}

func describeProcess() report.Process {
	host, _ := os.Hostname() // The report can do without a host name.
	program, _ := os.Executable()
	process := report.Process{Program: filepath.Base(program), Host: host, PID: os.Getpid(), Started: started, Version: Version()}
	live := []runtimemetrics.Sample{{Name: "/gc/heap/live:bytes"}}
	runtimemetrics.Read(live)
	process.HeapBytes = int64(live[0].Value.Uint64())
	if modes := announced.Load(); modes != nil {
		process.Modes = *modes
	}
	return process
}
