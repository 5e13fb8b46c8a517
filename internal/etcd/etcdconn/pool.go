package etcdconn

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"reflect"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"go.opentelemetry.io/otel/trace"
	"golang.org/x/sync/semaphore"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/freshet-io/freshet/internal/base/group"
)

const (
	// poolSize is the number of clients for all calls but watches, each with a
	// connection to every endpoint. A second one keeps a large list from delaying every store.
	poolSize = 2
	// maxComparisons is how many caches may compare themselves with etcd at once.
	// After a reconnect, all of them want to.
	maxComparisons = 4
)

// Conn is one store's reference to the connections and budgets of an etcd cluster.
type Conn struct {
	*cluster
	Client *kubernetes.Client
	// Pace is this store's part of the comparisons' budget.
	Pace *Pace
	// Release drops the reference. It may be called more than once.
	Release func()
}

// Claim records a name, and reports whether a store on the same transport has claimed it before. A claim outlasts its
// store.
func (c *Conn) Claim(name string) (before bool) {
	_, before = c.claims.LoadOrStore(name, nil)
	return before
}

// cluster is what the stores on one transport share. The pool's lock guards
// clients, holds and handedOut.
//
// Invariant: a cluster is in the pool exactly while holds, the number of its unreleased Conns, is positive.
type cluster struct {
	key     clusterKey
	clients []*kubernetes.Client
	holds   int
	// handedOut counts every Conn so far, so that the clients are handed out in rotation.
	handedOut int

	Probe     *Probe
	Compactor *Compactor
	Budget    *Budget
	// Comparisons limits how many comparisons run at once.
	Comparisons *semaphore.Weighted

	watches   *watchPool
	progress  *progressCheck
	paces     Paces
	claims    sync.Map
	running   *group.Group
	observing sync.Once
}

// clusterKey is equal for the transports that can share their connections.
type clusterKey struct {
	servers, certFile, keyFile, egress string
	// authority is the content of the CA file. A client reloads its own certificate, but not the CA file. So a store
	// that opens after the file has changed needs new clients.
	authority string
	tracer    trace.TracerProvider
}

func keyOf(transport storagebackend.TransportConfig, egress string) (clusterKey, error) {
	key := clusterKey{servers: strings.Join(transport.ServerList, " "), certFile: transport.CertFile, keyFile: transport.KeyFile, tracer: transport.TracerProvider}
	if transport.EgressLookup != nil {
		key.egress = cmp.Or(egress, rand.Text())
	}
	if key.tracer != nil && !reflect.ValueOf(key.tracer).Comparable() {
		key.tracer, key.egress = nil, rand.Text()
	}
	if transport.TrustedCAFile != "" {
		authority, err := os.ReadFile(transport.TrustedCAFile)
		if err != nil {
			return key, fmt.Errorf("loading the TLS files for etcd: %w", err)
		}
		key.authority = string(authority)
	}
	return key, nil
}

// pool is process-wide because decorators are made independently of each other.
var pool = struct {
	sync.Mutex
	clusters map[clusterKey]*cluster
}{clusters: map[clusterKey]*cluster{}}

// Acquire returns a reference to the pooled clients of a transport. Transports with an EgressLookup share clients only
// if they have the same egress name. If compactEvery is positive, the process takes part in compaction until Release.
func Acquire(transport storagebackend.TransportConfig, egress string, compactEvery time.Duration) (*Conn, error) {
	key, err := keyOf(transport, egress)
	if err != nil {
		return nil, err
	}
	pool.Lock()
	defer pool.Unlock()
	c := pool.clusters[key]
	if c == nil || len(c.clients) < poolSize {
		client, err := Dial(transport)
		if err != nil {
			return nil, err
		}
		if c == nil {
			c = start(key, client.Client, transport)
			pool.clusters[key] = c
		}
		c.clients = append(c.clients, client)
	}
	client := c.clients[c.handedOut%len(c.clients)]
	c.handedOut++
	c.holds++

	withdraw := c.Compactor.want(compactEvery)
	// A client certificate may confine its etcd user to a prefix. A user who compacts must have access to CompactKey.
	if compactEvery > 0 || transport.CertFile == "" {
		c.observing.Do(func() { c.running.Go(c.Compactor.observe) })
	}
	pace := c.paces.Join()
	release := sync.OnceFunc(func() {
		pace.Leave()
		withdraw()
		c.release()
	})
	return &Conn{cluster: c, Client: client, Pace: pace, Release: release}, nil
}

func start(key clusterKey, client *clientv3.Client, transport storagebackend.TransportConfig) *cluster {
	watches := &watchPool{transport: transport}
	c := &cluster{
		key: key, Probe: newProbe(client), Compactor: newCompactor(client, watches.stream), Budget: NewBudget(), watches: watches,
		Comparisons: semaphore.NewWeighted(maxComparisons), running: group.New(),
	}
	c.progress = &progressCheck{client: client, streams: watches.stream, probe: c.Probe, suspicions: make(chan string)}
	c.running.Go(c.progress.run)
	c.running.Go(c.Probe.run)
	c.running.Go(c.Compactor.compact)
	c.running.Go(func(ctx context.Context) { c.Probe.liveness.countOutages(ctx, client.ActiveConnection()) })
	return c
}

func (c *cluster) release() {
	pool.Lock()
	c.holds--
	last := c.holds == 0
	if last {
		delete(pool.clusters, c.key)
	}
	pool.Unlock()
	if last {
		c.running.Close()
		c.watches.close()
		for _, client := range c.clients {
			closeClient(client.Client)
		}
	}
}
