package etcdconn

import (
	"reflect"
	"slices"
	"sync"
	"time"
	"unsafe"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"golang.org/x/sync/semaphore"
	"k8s.io/apiserver/pkg/storage/storagebackend"

	"github.com/freshet-io/freshet/internal/base/group"
)

const (
	// poolSize is the number of clients for all calls but watches, each with a
	// connection to every endpoint. A second one keeps a large list from delaying every store.
	poolSize = 2
	// comparisons is how many caches may compare themselves with etcd at once.
	// After a reconnect, all of them want to.
	comparisons = 4
)

// Conn is one store's hold on a cluster.
type Conn struct {
	Client    *kubernetes.Client
	Probe     *Probe
	Compactor *Compactor
	Budget    *Budget
	// Comparisons has a unit for each comparison that may run.
	Comparisons *semaphore.Weighted
	// Release gives the hold up. It is safe twice.
	Release func()

	hearing *hearing
}

// cluster is what the stores on one transport share. The pool's lock guards
// clients, holds and handedOut.
//
// Invariant: a cluster from Acquire is in the pool exactly while it has a hold.
type cluster struct {
	transport storagebackend.TransportConfig
	clients   []*kubernetes.Client
	holds     int
	// handedOut counts every hold so far, so that the clients take turns.
	handedOut int

	probe       *Probe
	compactor   *Compactor
	budget      Budget
	lanes       *lanes
	hearing     *hearing
	comparisons *semaphore.Weighted
	running     *group.Group
}

// pool is process-wide because decorators are made independently of each other.
var pool struct {
	sync.Mutex
	clusters []*cluster
}

// Acquire returns a hold on the pooled clients of a transport. With a positive
// interval, the process takes part in compaction for as long as the hold lasts.
func Acquire(transport storagebackend.TransportConfig, compactEvery time.Duration) (*Conn, error) {
	pool.Lock()
	defer pool.Unlock()
	at := slices.IndexFunc(pool.clusters, func(c *cluster) bool { return sameTransport(c.transport, transport) })
	var c *cluster
	if at >= 0 {
		c = pool.clusters[at]
	}
	if c == nil || len(c.clients) < poolSize {
		client, err := Dial(transport)
		if err != nil {
			return nil, err
		}
		if c == nil {
			watches, err := dialLanes(transport)
			if err != nil {
				closeClient(client.Client)
				return nil, err
			}
			c = start(client.Client, watches)
			c.transport = transport
			pool.clusters = append(pool.clusters, c)
		}
		c.clients = append(c.clients, client)
	}
	client := c.clients[c.handedOut%len(c.clients)]
	c.handedOut++
	c.holds++
	return c.hold(client, compactEvery, c.release), nil
}

func dialLanes(transport storagebackend.TransportConfig) (*lanes, error) {
	dial := func() (*clientv3.Client, error) {
		client, err := Dial(transport)
		if err != nil {
			return nil, err
		}
		return client.Client, nil
	}
	first, err := dial()
	if err != nil {
		return nil, err
	}
	return newLanes(first, dial), nil
}

// Borrow returns a hold on the caller's client, which it leaves open. That
// client carries the watches too.
func Borrow(client *kubernetes.Client, compactEvery time.Duration) *Conn {
	c := start(client.Client, newLanes(client.Client, nil))
	return c.hold(client, compactEvery, c.running.Close)
}

func start(client *clientv3.Client, watches *lanes) *cluster {
	c := &cluster{
		probe: newProbe(client), compactor: newCompactor(client, watches), lanes: watches,
		comparisons: semaphore.NewWeighted(comparisons), running: group.New(),
	}
	c.hearing = &hearing{client: client, lanes: watches, probe: c.probe, suspicions: make(chan struct{})}
	c.running.Go(c.hearing.run)
	c.running.Go(c.probe.run)
	c.running.Go(c.compactor.compact)
	c.running.Go(c.compactor.observe)
	return c
}

func (c *cluster) hold(client *kubernetes.Client, compactEvery time.Duration, release func()) *Conn {
	withdraw := c.compactor.want(compactEvery)
	giveUp := sync.OnceFunc(func() {
		withdraw()
		release()
	})
	return &Conn{
		Client: client, Probe: c.probe, Compactor: c.compactor, Budget: &c.budget,
		Comparisons: c.comparisons, Release: giveUp, hearing: c.hearing,
	}
}

func (c *cluster) release() {
	pool.Lock()
	c.holds--
	last := c.holds == 0
	if last {
		pool.clusters = slices.DeleteFunc(pool.clusters, func(other *cluster) bool { return other == c })
	}
	pool.Unlock()
	if last {
		c.running.Close()
		c.lanes.close()
		for _, client := range c.clients {
			closeClient(client.Client)
		}
	}
}

func sameTransport(a, b storagebackend.TransportConfig) bool {
	// Go cannot compare funcs, and reflect gives only the code, which two
	// closures that dial different networks may share. So compare the closures.
	egressA := *(*unsafe.Pointer)(unsafe.Pointer(&a.EgressLookup))
	egressB := *(*unsafe.Pointer)(unsafe.Pointer(&b.EgressLookup))
	ta, tb := a.TracerProvider, b.TracerProvider
	sameTracer := (ta == nil || reflect.ValueOf(ta).Comparable()) && ta == tb
	return egressA == egressB && sameTracer && slices.Equal(a.ServerList, b.ServerList) &&
		a.CertFile == b.CertFile && a.KeyFile == b.KeyFile && a.TrustedCAFile == b.TrustedCAFile
}
