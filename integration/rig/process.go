package rig

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// Process is a running command.
type Process struct {
	Stdout, Stderr Output

	cmd  *exec.Cmd
	done chan struct{}
}

// Output collects what a process writes.
type Output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// Spawn starts a command. The caller must Kill it.
func Spawn(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	cmd.Stdout = &p.Stdout
	cmd.Stderr = &p.Stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // A failure shows in the exit code.
	}()
	return p, nil
}

// PID is the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// CPU is what the process has used so far. It asks Linux, because a scrape of the metrics costs much.
func (p *Process) CPU() (time.Duration, error) {
	const clockTick = 10 * time.Millisecond
	stat, err := os.ReadFile(fmt.Sprint("/proc/", p.PID(), "/stat"))
	if err != nil {
		return 0, err
	}
	_, afterName, _ := strings.Cut(string(stat), ") ")
	var user, system time.Duration
	_, err = fmt.Sscan(strings.Join(strings.Fields(afterName)[11:13], " "), &user, &system)
	return (user + system) * clockTick, err
}

// Signal does nothing to a process that has ended.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill ends the process as a crash would.
func (p *Process) Kill() {
	p.Signal(os.Kill)
	<-p.done
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait returns the exit code. A process that does not end is killed, which gives -1.
func (p *Process) Wait() int {
	select {
	case <-p.done:
	case <-time.After(fixture.Timeout):
		p.Kill()
	}
	return p.cmd.ProcessState.ExitCode()
}

// Await polls a condition while the process runs.
func (p *Process) Await(holds func() bool) error {
	for deadline := time.Now().Add(2 * fixture.Timeout); !holds(); time.Sleep(10 * time.Millisecond) {
		if p.Exited() && !holds() || time.Now().After(deadline) {
			return fmt.Errorf("%s did not get there:\n%s%s", p.cmd, &p.Stdout, &p.Stderr)
		}
	}
	return nil
}

// claims holds a UDP socket for each port that was handed out. No test, in this
// process or another, can then claim that port until this process ends.
var claims sync.Map

// FreeAddress returns a loopback address to listen on. It is below the range
// that the kernel hands out, so that it stays free while its server restarts.
func FreeAddress() (string, error) {
	for range 100 {
		address := fmt.Sprintf("127.0.0.1:%d", 12000+rand.N(20000))
		claim, err := net.ListenPacket("udp", address)
		if err != nil {
			continue
		}
		claims.Store(address, claim)
		if listener, err := net.Listen("tcp", address); err == nil {
			return address, listener.Close()
		}
	}
	return "", errors.New("no free port was found")
}
