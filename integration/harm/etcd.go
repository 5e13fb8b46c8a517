package harm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// writePause is the steady writer's. It is short enough to meet any stall that
// matters, and long enough to cost etcd little.
const writePause = 20 * time.Millisecond

// Usage is etcd's work, by its own metrics.
type Usage struct {
	CPU time.Duration
	// Sent is the bytes that it sent to all clients.
	Sent int64
}

// Since returns the work that was done after an earlier reading.
func (u Usage) Since(before Usage) Usage {
	return Usage{CPU: u.CPU - before.CPU, Sent: u.Sent - before.Sent}
}

// ReadUsage returns the work of the etcd at a client URL since its start.
func ReadUsage(ctx context.Context, etcd string) (Usage, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, etcd+"/metrics", nil)
	if err != nil {
		return Usage{}, err
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true}}
	resp, err := client.Do(req)
	if err != nil {
		return Usage{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	page, err := io.ReadAll(resp.Body)
	if err != nil {
		return Usage{}, err
	}
	seconds, cpuErr := metric(string(page), "process_cpu_seconds_total")
	sent, sentErr := metric(string(page), "etcd_network_client_grpc_sent_bytes_total")
	return Usage{CPU: time.Duration(seconds * float64(time.Second)), Sent: int64(sent)}, errors.Join(cpuErr, sentErr)
}

// CostOfOneRead is etcd's CPU for a watch of one key across its whole history, as the mean of a few.
func CostOfOneRead(ctx context.Context, etcd string, client *clientv3.Client) (time.Duration, error) {
	const reads = 3
	if _, err := client.Put(ctx, "last", ""); err != nil {
		return 0, err
	}
	before, err := ReadUsage(ctx, etcd)
	if err != nil {
		return 0, err
	}
	for range reads {
		watching, cancel := context.WithCancel(ctx)
		resp := <-client.Watch(watching, "last", clientv3.WithRev(1))
		cancel()
		if len(resp.Events) != 1 {
			return 0, fmt.Errorf("a watch of one write gave %d events", len(resp.Events))
		}
	}
	after, err := ReadUsage(ctx, etcd)
	return after.Since(before).CPU / reads, err
}

func metric(page, name string) (float64, error) {
	for line := range strings.Lines(page) {
		if value, ok := strings.CutPrefix(line, name+" "); ok {
			return strconv.ParseFloat(strings.TrimSpace(value), 64)
		}
	}
	return 0, fmt.Errorf("etcd does not report %s", name)
}

// etcdMeter counts etcd's work, and writes to it steadily to find its stalls.
type etcdMeter struct {
	etcd     string
	before   Usage
	stopping chan struct{}
	stopped  chan struct{}
	// slowest and err belong to the writer until stopped is closed.
	slowest time.Duration
	err     error
}

func startEtcdMeter(ctx context.Context, etcd string, client *clientv3.Client) (*etcdMeter, error) {
	// The first call opens the connection, which is no stall of etcd's.
	if _, err := client.Get(ctx, "steady"); err != nil {
		return nil, err
	}
	before, err := ReadUsage(ctx, etcd)
	if err != nil {
		return nil, err
	}
	m := &etcdMeter{etcd: etcd, before: before, stopping: make(chan struct{}), stopped: make(chan struct{})}
	go m.write(ctx, client)
	return m, nil
}

func (m *etcdMeter) write(ctx context.Context, client *clientv3.Client) {
	defer close(m.stopped)
	for m.err == nil {
		began := time.Now()
		_, m.err = client.Put(ctx, "steady", "")
		m.slowest = max(m.slowest, time.Since(began))
		select {
		case <-m.stopping:
			return
		case <-time.After(writePause):
		}
	}
}

// stop first lets etcd finish, because it may still work for a watch that has been given up.
func (m *etcdMeter) stop(ctx context.Context) (used Usage, slowestWrite time.Duration, err error) {
	time.Sleep(restTime)
	close(m.stopping)
	<-m.stopped
	after, err := ReadUsage(ctx, m.etcd)
	return after.Since(m.before), m.slowest, errors.Join(m.err, err)
}
