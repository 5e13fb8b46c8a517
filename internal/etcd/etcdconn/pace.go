package etcdconn

import (
	"math"
	"sync"
	"time"
)

const (
	// comparisonShare is the fraction of the time for which a transport's comparisons may keep etcd busy. The promise
	// is 1% of a core. The rest of that 1% is for etcd's garbage collector, whose work the calls do not show.
	comparisonShare = 0.004
	// comparisonCredit is how much unused time a store may save up, so that a cheap comparison never waits.
	comparisonCredit = 4 * time.Minute
)

// Paces splits the budget of comparisons between the stores on one transport. The zero value is
// ready, and any goroutine may use it.
//
// A store's part is proportional to the square root of what its last comparison cost. So a large resource gets more
// than a small resource, but small resources are still compared more often.
//
// Invariant: the parts add up to comparisonShare.
type Paces struct {
	mu      sync.Mutex
	weights map[*Pace]float64
}

// Pace spaces out one store's comparisons.
type Pace struct {
	all *Paces
	// paidOff is when the store may compare again. all.mu guards it.
	paidOff time.Time
}

// Join adds a store, which must Leave.
func (all *Paces) Join() *Pace {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.weights == nil {
		all.weights = map[*Pace]float64{}
	}
	p := &Pace{all: all}
	all.weights[p] = 0
	return p
}

// Leave gives the store's part to the others.
func (p *Pace) Leave() {
	p.all.mu.Lock()
	defer p.all.mu.Unlock()
	delete(p.all.weights, p)
}

// Allows reports whether the store is within its part.
func (p *Pace) Allows() bool {
	p.all.mu.Lock()
	defer p.all.mu.Unlock()
	return !time.Now().Before(p.paidOff)
}

// Charge records the duration of a comparison.
func (p *Pace) Charge(took time.Duration) {
	p.all.mu.Lock()
	defer p.all.mu.Unlock()
	if _, joined := p.all.weights[p]; !joined || took <= 0 {
		return
	}
	own := math.Sqrt(took.Seconds())
	p.all.weights[p] = own
	var sum float64
	for _, weight := range p.all.weights {
		sum += weight
	}
	part := comparisonShare * own / sum
	now := time.Now()
	debt := max(p.paidOff.Sub(now), -comparisonCredit)
	price := time.Duration(float64(took) / part)
	// The debts of urgent comparisons do not add up. Otherwise a day of reconnects could stop periodic comparisons for
	// a month.
	p.paidOff = now.Add(max(debt, min(debt, 0)+price))
}
