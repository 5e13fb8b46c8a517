package main

// This file runs the measured programs.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/freshet-io/freshet/integration/controllers/gauge"
	"github.com/freshet-io/freshet/integration/rig"
)

// The programs, by the names of their directories.
const (
	kubernetesProgram = "kubernetes"
	reconcilerProgram = "reconciler"
)

// programs is in the order of their starts.
var programs = []string{kubernetesProgram, reconcilerProgram}

const (
	sampleRSSEvery = 100 * time.Millisecond
	// headStart keeps the programs from competing for the cores while they start.
	headStart = 5 * time.Second
)

// sample is a memory size, at a time since the program's start.
type sample struct {
	at    time.Duration
	bytes int64
}

// result is what one run of one program took.
type result struct {
	// live has a sample for each garbage collection.
	live, rss []sample
	// largestHeap is the largest live heap after the sync. endHeap is the live heap after a final, forced collection.
	largestHeap, endHeap, peakRSS int64
	cpu                           time.Duration
}

// stage runs the programs on a cluster.
type stage struct {
	*cluster
	// dir has the programs.
	dir string
	// resync has each program's period.
	resync map[string]time.Duration
	// profiles, if set, is the directory for CPU and heap profiles.
	profiles string
}

func buildPrograms(ctx context.Context, dir string) error {
	cmd := exec.CommandContext(ctx, "go", "build", "-buildvcs=false", "-o", dir, "./"+kubernetesProgram, "./"+reconcilerProgram)
	cmd.Dir, cmd.Stderr = rig.Path("integration", "controllers"), os.Stderr
	return cmd.Run()
}

// settle lets Kubernetes' controllers write the statuses and endpoint slices of a new cluster.
func (s *stage) settle(ctx context.Context) error {
	ctx, kill := context.WithCancel(ctx)
	defer kill()
	controllers, err := s.start(ctx, kubernetesProgram, false)
	if err != nil {
		return err
	}
	if err := s.awaitControllers(ctx); err != nil {
		return err
	}
	_, err = controllers.stop()
	return err
}

// run has both programs follow some churn, and checks that they did their work.
func (s *stage) run(ctx context.Context, packed bool, churn time.Duration) (map[string]result, error) {
	ctx, kill := context.WithCancel(ctx)
	defer kill()
	running := map[string]*process{}
	for _, program := range programs {
		p, err := s.start(ctx, program, packed)
		if err != nil {
			return nil, err
		}
		running[program] = p
		time.Sleep(headStart)
	}
	if err := s.churn(ctx, churn); err != nil {
		return nil, err
	}
	if err := s.awaitControllers(ctx); err != nil {
		return nil, err
	}
	counted := &running[reconcilerProgram].readyPods
	err := wait.PollUntilContextTimeout(ctx, sampleRSSEvery, time.Minute, true, func(context.Context) (bool, error) {
		return counted.Load() == int64(s.readyPods()), nil
	})
	if err != nil {
		return nil, fmt.Errorf("%d pods are ready, but the reconciler counts %d: %w", s.readyPods(), counted.Load(), err)
	}
	results := map[string]result{}
	for program, p := range running {
		if results[program], err = p.stop(); err != nil {
			return nil, fmt.Errorf("%s: %w", program, err)
		}
	}
	return results, nil
}

// process is a running program. Its result may be read once done is closed.
type process struct {
	cmd       *exec.Cmd
	stdin     io.Closer
	log       rig.Output
	began     time.Time
	readyPods atomic.Int64
	result    result
	done      chan struct{}
}

// start starts a program, which ends with ctx at the latest.
func (s *stage) start(ctx context.Context, program string, packed bool) (_ *process, err error) {
	args := []string{"-kubeconfig", s.server.Kubeconfig, "-resync", s.resync[program].String(), fmt.Sprint("-packed=", packed)}
	if s.profiles != "" {
		args = append(args, "-profile", filepath.Join(s.profiles, program+"-"+layerName(packed)))
	}
	p := &process{cmd: exec.CommandContext(ctx, filepath.Join(s.dir, program), args...), began: time.Now(), done: make(chan struct{})}
	p.cmd.Stderr = &p.log
	if p.stdin, err = p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	stdout, err := p.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	lines := make(chan gauge.Line)
	go decodeLines(stdout, lines)
	go p.record(lines)
	return p, nil
}

func decodeLines(from io.Reader, lines chan<- gauge.Line) {
	defer close(lines)
	decoder := json.NewDecoder(from)
	for line := (gauge.Line{}); decoder.Decode(&line) == nil; {
		lines <- line
	}
}

// record fills in the result until the program's output ends.
func (p *process) record(lines <-chan gauge.Line) {
	defer close(p.done)
	r, synced := &p.result, false
	for ticks := time.Tick(sampleRSSEvery); ; {
		select {
		case <-ticks:
			if rss := memoryStatus(p.cmd.Process.Pid, "VmRSS"); rss > 0 {
				r.rss = append(r.rss, sample{time.Since(p.began), rss})
			}
		case line, open := <-lines:
			if !open {
				return
			}
			synced = synced || line.Synced
			if line.ReadyPods > 0 {
				p.readyPods.Store(int64(line.ReadyPods))
			}
			if line.Live > 0 {
				r.live = append(r.live, sample{time.Since(p.began), line.Live})
			}
			if synced {
				r.largestHeap = max(r.largestHeap, line.Live)
			}
			if line.CPU > 0 {
				r.cpu, r.endHeap = line.CPU, line.Live
			}
		}
	}
}

// memoryStatus returns a memory figure from /proc/PID/status, or zero once the process has ended.
func memoryStatus(pid int, name string) (bytes int64) {
	text, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/status"))
	_, figure, _ := strings.Cut(string(text), name+":")
	_, _ = fmt.Sscan(figure, &bytes)
	return bytes << 10
}

func (p *process) stop() (result, error) {
	peak := memoryStatus(p.cmd.Process.Pid, "VmHWM")
	closeErr := p.stdin.Close()
	<-p.done
	if err := errors.Join(closeErr, p.cmd.Wait()); err != nil {
		return result{}, fmt.Errorf("%w\n%s", err, &p.log)
	}
	p.result.peakRSS = peak
	return p.result, nil
}
