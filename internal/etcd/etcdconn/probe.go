package etcdconn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apistorage "k8s.io/apiserver/pkg/storage"
	apifeature "k8s.io/apiserver/pkg/storage/feature"
	"k8s.io/klog/v2"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/group"
)

const (
	probeEvery = 5 * time.Second
	// probeRetry is the pause while no endpoint has ever answered.
	probeRetry = 200 * time.Millisecond
	// probeRest is the least pause, however many streams ask for a round.
	probeRest = 20 * time.Millisecond
	// probeTimeout bounds a question on a new connection, and sharedTimeout one on an open connection.
	probeTimeout  = connectTimeout + 3*time.Second
	sharedTimeout = time.Second
	// Changes of the verdict are logged logBurst at once, and then one each logEvery.
	logEvery = 30 * time.Second
	logBurst = 5
	// probeGrace is how long a silent endpoint delays the verdict on the others.
	probeGrace = 500 * time.Millisecond
)

// Member is an endpoint's answer to a probe.
type Member struct {
	ID      uint64
	Version string
	// DataBytes is the size of its data and their history, or zero if it did not say.
	DataBytes int64
}

// Ask asks one endpoint for its version, on a connection of its own. A refusal
// is an answer too: it comes with the error, as a version that is never new enough.
func Ask(ctx context.Context, client *clientv3.Client, endpoint string) (Member, error) {
	conn, err := client.Dial(endpoint)
	if err != nil {
		return Member{}, err
	}
	defer func() { _ = conn.Close() }()
	return askOn(ctx, conn)
}

func askOn(ctx context.Context, conn *grpc.ClientConn) (Member, error) {
	resp, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
	switch code := status.Code(err); code {
	case codes.OK:
		return Member{ID: resp.GetHeader().GetMemberId(), Version: cmp.Or(resp.GetVersion(), "unknown"), DataBytes: resp.GetDbSizeInUse()}, nil
	case codes.Unimplemented, codes.PermissionDenied, codes.Unauthenticated, codes.InvalidArgument:
		return Member{Version: fmt.Sprintf("unknown (%s)", code)}, err
	default:
		return Member{}, err
	}
}

// Probe keeps a feature.Checker current, by asking every endpoint in rounds.
// An endpoint that falls silent keeps its last answer.
// Only its rounds and the hearing write to it, and any goroutine may call Gate.
//
// Invariant: Features has heard of an endpoint's old version before that answer
// can be seen under mu.
type Probe struct {
	Features feature.Checker

	client *clientv3.Client
	// kick asks for a round ahead of time.
	kick chan struct{}
	// asking has the questions on new connections, which may outlast their round.
	asking sync.WaitGroup

	mu sync.Mutex
	// answers has the last answer of each endpoint.
	answers map[string]answer
	// members has the last answer of each member, by ID. Behind a load balancer,
	// one endpoint stands for several members.
	members map[uint64]answer
	// begun and finished are the numbers of the last rounds that did so.
	begun, finished int64
	// pending has the endpoints that are being asked. None is asked twice at once.
	pending map[string]bool
	// deaf is the last verdict of the hearing.
	deaf bool
	// logged is the last status that the log has.
	logged feature.Status
	logs   *rate.Limiter
}

// answer is what a member said, and in which round.
type answer struct {
	Member
	round int64
}

func newProbe(client *clientv3.Client) *Probe {
	return &Probe{
		client: client, kick: make(chan struct{}, 1), answers: map[string]answer{}, members: map[uint64]answer{}, pending: map[string]bool{},
		logged: feature.ForEtcd(nil), logs: rate.NewLimiter(rate.Every(logEvery), logBurst),
	}
}

// Gate is called when a stream has opened on a member. The function that it
// returns says whether a progress request may go out on that stream now.
//
// The member may just have come back with another version, so only an answer
// from after the stream opened can vouch for it. Lacking one starts a round.
func (p *Probe) Gate(member uint64) func() bool {
	needed := p.nextRound()
	return func() bool {
		if !p.vouches(member, needed) {
			p.hurry()
			return false
		}
		current, _ := p.Features.RequestWatchProgress()
		return current.State == feature.Supported
	}
}

// awaitVouching is Gate for a trial, which goes ahead while the backend is deaf.
func (p *Probe) awaitVouching(ctx context.Context, member uint64) error {
	needed := p.nextRound()
	p.hurry()
	for group.Sleep(ctx, probeRest) {
		p.mu.Lock()
		promised := feature.ForEtcd(p.versionsLocked()).State == feature.Supported
		over := p.finished > needed
		p.mu.Unlock()
		switch {
		case promised && p.vouches(member, needed):
			return nil
		case !promised || over:
			return errors.New("the member is not known to be new enough")
		}
	}
	return ctx.Err()
}

func (p *Probe) nextRound() int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.begun + 1
}

func (p *Probe) hurry() {
	select {
	case p.kick <- struct{}{}:
	default:
	}
}

func (p *Probe) setDeaf(deaf bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.deaf = deaf
	p.publishLocked()
}

func (p *Probe) vouches(member uint64, round int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if a, known := p.members[member]; known && (a.tooOld() || a.round >= round) {
		return !a.tooOld()
	}
	// Behind a load balancer, the probe may never meet the stream's member. But
	// an endpoint that is silent may be that member.
	return p.finished >= round && !p.silentSinceLocked(round)
}

// silentSinceLocked reports whether some endpoint has no answer from that round or a later one.
func (p *Probe) silentSinceLocked(round int64) bool {
	return slices.ContainsFunc(p.client.Endpoints(), func(endpoint string) bool { return p.answers[endpoint].round < round })
}

// DataBytes is the most that an endpoint has last reported, or zero.
func (p *Probe) DataBytes() (bytes int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, a := range p.answers {
		bytes = max(bytes, a.DataBytes)
	}
	return bytes
}

func (m Member) tooOld() bool {
	return feature.ForEtcd(map[string]string{"": m.Version}).State != feature.Supported
}

func (p *Probe) run(ctx context.Context) {
	p.repeatRounds(ctx)
	p.asking.Wait()
}

func (p *Probe) repeatRounds(ctx context.Context) {
	primed := false
	for {
		p.round(ctx)
		pause := probeEvery
		current, _ := p.Features.RequestWatchProgress()
		switch {
		case current.State == feature.Unknown:
			pause = probeRetry
		case current.State == feature.Supported && !primed:
			primed = true
			primeUpstream()
		}
		if !group.Sleep(ctx, probeRest) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-p.kick:
		case <-time.After(pause):
		}
	}
}

func (p *Probe) round(ctx context.Context) {
	p.mu.Lock()
	p.begun++
	round := p.begun
	p.mu.Unlock()

	p.askEach(ctx, round)
	p.mu.Lock()
	p.publishLocked()
	incomplete := p.silentSinceLocked(round)
	p.mu.Unlock()
	if incomplete {
		p.askShared(ctx, round)
	}
	p.finish(round)
}

// askEach asks the endpoints on new connections, and waits for at most probeGrace.
func (p *Probe) askEach(ctx context.Context, round int64) {
	endpoints := p.claimEndpoints()
	done := make(chan struct{}, len(endpoints))
	for _, endpoint := range endpoints {
		p.asking.Go(func() {
			p.ask(ctx, endpoint, round)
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

// claimEndpoints marks those that are not pending as pending, and returns them.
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

func (p *Probe) ask(ctx context.Context, endpoint string, round int64) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	member, err := Ask(ctx, p.client, endpoint)
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.pending, endpoint)
	if member.Version == "" {
		klog.V(4).InfoS("An etcd endpoint did not report its version", "endpoint", endpoint, "err", err)
		return
	}
	p.recordLocked(answer{member, round}, endpoint)
}

// askShared asks on the connections that are open already. They may live on
// while no new one can be made, as after a certificate has expired. An answer
// names its member, so it vouches for no stream that another one serves.
func (p *Probe) askShared(ctx context.Context, round int64) {
	ctx, cancel := context.WithTimeout(ctx, sharedTimeout)
	defer cancel()
	var asking sync.WaitGroup
	for range p.client.Endpoints() {
		asking.Go(func() {
			member, err := askOn(ctx, p.client.ActiveConnection())
			if err == nil {
				p.recordShared(answer{member, round})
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

// recordLocked keeps an answer, except over one to a later question.
func (p *Probe) recordLocked(a answer, endpoints ...string) {
	for _, endpoint := range endpoints {
		if a.round >= p.answers[endpoint].round {
			p.answers[endpoint] = a
		}
	}
	if a.round >= p.members[a.ID].round {
		p.members[a.ID] = a
	}
	// Bad news is published before this answer can vouch for a stream. A late
	// answer has no round left to publish it.
	if a.tooOld() || p.finished >= a.round {
		p.publishLocked()
	}
}

func (p *Probe) finish(round int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.publishLocked()
	p.finished = round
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
	verdict := feature.ForEtcd(versions)
	if verdict.State == feature.Supported && p.deaf {
		verdict = feature.Status{State: feature.Unsupported, Reason: ErrDeaf.Error()}
	}
	p.Features.SetRequestWatchProgress(verdict)
	// A change that comes too soon is logged by a later round, if it lasts.
	if verdict != p.logged && p.logs.Allow() {
		p.logged = verdict
		klog.InfoS("Checked etcd for RequestWatchProgress", "state", verdict.State, "reason", verdict.Reason, "versions", versions)
	}
}

// primeUpstream tells upstream's global checker that progress requests work.
// Priority and fairness reads it, and otherwise prices every consistent list as
// a scan of etcd. Bad news is not passed on: there it would be final, and would
// refuse watch-lists on upstream's stores in this process whatever their etcd.
func primeUpstream() {
	apifeature.DefaultFeatureSupportChecker.CheckClient(context.Background(), checkedCluster{}, apistorage.RequestWatchProgress)
}

// checkedCluster hands a verdict to upstream's checker, which takes only clients.
type checkedCluster struct{}

func (checkedCluster) Endpoints() []string { return []string{"freshet:checked"} }

func (checkedCluster) Status(context.Context, string) (*clientv3.StatusResponse, error) {
	return &clientv3.StatusResponse{Version: "3.5.13"}, nil
}
