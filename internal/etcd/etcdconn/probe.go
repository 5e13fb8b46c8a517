package etcdconn

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/kube/etcdclient"
)

const (
	probeEvery = 5 * time.Second
	// probeRetry is the pause while no endpoint has ever answered.
	probeRetry = 200 * time.Millisecond
	// probeRest is the least pause, however many streams ask for a cycle.
	probeRest = 20 * time.Millisecond
	// probeTimeout bounds a Status call on a new connection, and sharedTimeout bounds one on an open connection.
	probeTimeout  = connectTimeout + 3*time.Second
	sharedTimeout = time.Second
	// Changes of the result are logged logBurst at once, and then one each logEvery.
	logEvery = 30 * time.Second
	logBurst = 5
	// probeGrace is how long a silent endpoint delays the result on the others.
	probeGrace = 500 * time.Millisecond
)

// Probe keeps a feature.Checker up to date. In each cycle, it asks every endpoint for its version. An endpoint that
// stops answering keeps its last version. Only the cycles and the progress check write to a Probe. Any goroutine may
// call Gate.
//
// Invariant: Features reports a version that is too old before that answer is visible under mu.
type Probe struct {
	Features feature.Checker

	client   *clientv3.Client
	liveness liveness
	// checkNow asks for a cycle ahead of time.
	checkNow chan struct{}
	// asking has the questions on new connections, which may outlast their cycle.
	asking sync.WaitGroup

	mu sync.Mutex
	// answers has the last answer of each endpoint.
	answers map[string]answer
	// members has the last answer of each member, by ID. Behind a load balancer,
	// one endpoint stands for several members.
	members map[uint64]answer
	// begun and finished are the numbers of the last cycle that has begun, and of the last that has finished.
	begun, finished int64
	// pending has the endpoints that are being asked. None is asked twice at once.
	pending map[string]bool
	// failures has the error of each endpoint whose last question on a new connection got no answer.
	failures map[string]error
	// dropsProgress is the last result of the progress check.
	dropsProgress bool
	// logged is the last status that was logged.
	logged feature.Status
	logs   *rate.Limiter
}

// answer is what a member said, and in which cycle.
type answer struct {
	Member
	cycle int64
}

func newProbe(client *clientv3.Client) *Probe {
	return &Probe{
		client: client, checkNow: make(chan struct{}, 1), answers: map[string]answer{}, members: map[uint64]answer{}, pending: map[string]bool{},
		failures: map[string]error{}, logged: feature.ForEtcd(nil), logs: rate.NewLimiter(rate.Every(logEvery), logBurst),
		liveness: liveness{silent: map[string]silentEndpoint{}},
	}
}

// Gate is called when a stream has opened on a member. The function that it
// returns says whether a progress request may go out on that stream now.
//
// The member may just have restarted with another version, so only an answer from after the stream opened counts. If
// there is no such answer, the function starts a cycle.
func (p *Probe) Gate(member uint64) func() bool {
	needed := p.nextCycle()
	return func() bool {
		if !p.verified(member, needed) {
			group.Notify(p.checkNow)
			return false
		}
		current, _ := p.Features.RequestWatchProgress()
		return current.State == feature.Supported
	}
}

// awaitVerified waits until the member is known to be new enough. Unlike Gate, it ignores whether the backend drops
// progress requests, because its caller is the trial that finds that out.
func (p *Probe) awaitVerified(ctx context.Context, member uint64) error {
	needed := p.nextCycle()
	group.Notify(p.checkNow)
	for group.Sleep(ctx, probeRest) {
		p.mu.Lock()
		promised := feature.ForEtcd(p.versionsLocked()).State == feature.Supported
		over := p.finished > needed
		p.mu.Unlock()
		switch {
		case promised && p.verified(member, needed):
			return nil
		case !promised || over:
			return errors.New("the member is not known to be new enough")
		}
	}
	return ctx.Err()
}

func (p *Probe) nextCycle() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.begun + 1
}

func (p *Probe) setDropsProgress(dropsProgress bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropsProgress = dropsProgress
	p.publishLocked()
}

func (p *Probe) verified(member uint64, cycle int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if a, known := p.members[member]; known && (a.TooOld() || a.cycle >= cycle) {
		return !a.TooOld()
	}
	// Behind a load balancer, the probe may never meet the stream's member. But
	// an endpoint that is silent may be that member.
	return p.finished >= cycle && !p.silentSinceLocked(cycle)
}

// silentSinceLocked reports whether some endpoint has no answer from that cycle or a later one.
func (p *Probe) silentSinceLocked(cycle int64) bool {
	return slices.ContainsFunc(p.client.Endpoints(), func(endpoint string) bool { return p.answers[endpoint].cycle < cycle })
}

// DataBytes returns the largest database size that an endpoint has reported, or zero.
func (p *Probe) DataBytes() (bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, a := range p.answers {
		bytes = max(bytes, a.DataBytes)
	}
	return bytes
}

// Unreachable names the first endpoint to which no new connection can be made. It is nil if there is none.
func (p *Probe) Unreachable() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	endpoints := p.client.Endpoints()
	for _, endpoint := range endpoints {
		if err := p.failures[endpoint]; err != nil {
			return fmt.Errorf("%d of %d etcd endpoints cannot be reached, such as %s: %s", len(p.failures), len(endpoints), endpoint, status.Convert(err).Message())
		}
	}
	return nil
}

func (p *Probe) run(ctx context.Context) {
	p.repeatCycles(ctx)
	p.asking.Wait()
}

func (p *Probe) repeatCycles(ctx context.Context) {
	primed := false
	for {
		p.cycle(ctx)
		pause := probeEvery
		current, _ := p.Features.RequestWatchProgress()
		switch {
		case current.State == feature.Unknown:
			pause = probeRetry
		case current.State == feature.Supported && !primed:
			primed = true
			etcdclient.AnnounceProgressSupport()
		}
		if !group.Sleep(ctx, probeRest) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-p.checkNow:
		case <-time.After(pause):
		}
	}
}

func (p *Probe) cycle(ctx context.Context) {
	p.mu.Lock()
	p.begun++
	cycle := p.begun
	p.mu.Unlock()

	began := time.Now()
	p.askEach(ctx, cycle)
	p.mu.Lock()
	p.publishLocked()
	incomplete := p.silentSinceLocked(cycle)
	p.mu.Unlock()
	if incomplete {
		p.askShared(ctx, cycle)
	}
	if ctx.Err() == nil {
		p.finish(cycle, began)
	}
}

// askEach asks the endpoints on new connections, and waits for at most probeGrace.
func (p *Probe) askEach(ctx context.Context, cycle int64) {
	endpoints := p.claimEndpoints()
	done := make(chan struct{}, len(endpoints))
	for _, endpoint := range endpoints {
		p.asking.Go(func() {
			p.ask(ctx, endpoint, cycle)
			done <- struct{}{}
		})
	}
	grace := time.After(probeGrace)
	for range endpoints {
		select {
		case <-done:
		case <-grace:
			return
		}
	}
}

// claimEndpoints returns the endpoints that are not being asked already, and marks them as pending.
func (p *Probe) claimEndpoints() (claimed []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, endpoint := range p.client.Endpoints() {
		if !p.pending[endpoint] {
			p.pending[endpoint] = true
			claimed = append(claimed, endpoint)
		}
	}
	return claimed
}

func (p *Probe) ask(ctx context.Context, endpoint string, cycle int64) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	member, err := Ask(ctx, p.client, endpoint)
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.pending, endpoint)
	delete(p.failures, endpoint)
	if member.Version == "" {
		p.failures[endpoint] = err
		klog.V(4).InfoS("An etcd endpoint did not report its version", "endpoint", endpoint, "err", err)
		return
	}
	p.recordLocked(answer{member, cycle}, endpoint)
}

// askShared asks on the connections that are open already. Those may still work when no new connection can be made, as
// after a certificate has expired. An answer names its member, so it verifies only that member's streams.
func (p *Probe) askShared(ctx context.Context, cycle int64) {
	ctx, cancel := context.WithTimeout(ctx, sharedTimeout)
	defer cancel()
	var asking sync.WaitGroup
	for range p.client.Endpoints() {
		asking.Go(func() {
			member, err := askOn(ctx, p.client.ActiveConnection())
			if err == nil {
				p.recordShared(answer{member, cycle})
			}
		})
	}
	asking.Wait()
}

// recordShared credits an answer to the endpoints at which its member was last met.
func (p *Probe) recordShared(a answer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	endpoints := p.client.Endpoints()
	if len(endpoints) > 1 {
		endpoints = slices.DeleteFunc(endpoints, func(endpoint string) bool { return p.answers[endpoint].ID != a.ID })
	}
	p.recordLocked(a, endpoints...)
}

// recordLocked stores an answer, unless there is one from a later cycle.
func (p *Probe) recordLocked(a answer, endpoints ...string) {
	for _, endpoint := range endpoints {
		p.liveness.answered(endpoint)
		if a.cycle >= p.answers[endpoint].cycle {
			p.answers[endpoint] = a
		}
	}
	if a.cycle >= p.members[a.ID].cycle {
		p.members[a.ID] = a
	}
	// Publish a version that is too old before this answer can verify a stream. Also publish a late answer, whose
	// cycle has finished.
	if a.TooOld() || p.finished >= a.cycle {
		p.publishLocked()
	}
}

func (p *Probe) finish(cycle int64, began time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.publishLocked()
	p.finished = cycle
	endpoints := p.client.Endpoints()
	for _, endpoint := range endpoints {
		// Until its first answer, an endpoint's silence shows in the status.
		if a, met := p.answers[endpoint]; met && a.cycle < cycle {
			p.liveness.unanswered(endpoint, a.ID, began, len(endpoints))
		}
	}
}

func (p *Probe) versionsLocked() map[string]string {
	versions := map[string]string{}
	for _, endpoint := range p.client.Endpoints() {
		if a, ok := p.answers[endpoint]; ok {
			versions[endpoint] = a.Version
		}
	}
	return versions
}

func (p *Probe) publishLocked() {
	versions := p.versionsLocked()
	judged := feature.ForEtcd(versions)
	if judged.State == feature.Supported && p.dropsProgress {
		judged = feature.Status{State: feature.Unsupported, Reason: ErrDropsProgress.Error()}
	}
	p.Features.SetRequestWatchProgress(judged)
	// A change that comes too soon is logged by a later cycle, if it lasts.
	if judged != p.logged && p.logs.Allow() {
		p.logged = judged
		klog.InfoS("Checked etcd for RequestWatchProgress", "state", judged.State, "reason", judged.Reason, "versions", versions)
	}
}
