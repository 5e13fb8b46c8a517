package etcdconn

import (
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/freshet-io/freshet/storage"
)

const (
	// TimeBurst is how much of etcd's time replays may take in one go.
	TimeBurst = 250 * time.Millisecond
	// timeShare is the part of etcd's time that they may take in the long run.
	timeShare = 0.05
)

// Budget limits the memory and the etcd time of all replays on one transport. It is safe for concurrent use.
type Budget struct {
	// Bytes bounds the events that the replays hold at once.
	Bytes *semaphore.Weighted
	// time has a token for each microsecond of etcd's work, and can go into debt.
	time *rate.Limiter

	mu    sync.Mutex
	spent time.Duration
}

// NewBudget returns a budget of which nothing is spent.
func NewBudget() *Budget {
	return &Budget{Bytes: semaphore.NewWeighted(storage.ReplayBytes), time: rate.NewLimiter(timeShare*1e6, int(TimeBurst.Microseconds()))}
}

// HasTime reports whether some of the burst is left.
func (b *Budget) HasTime() bool { return b.time.Tokens() > 0 }

// Spent is the sum of all charges.
func (b *Budget) Spent() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.spent
}

// Charge records etcd's work during one wait of a replay. spentBefore is what Spent returned when the wait began. etcd
// serves concurrent replays in one pass, so the charges of other replays since then are deducted.
func (b *Budget) Charge(work, spentBefore time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	work = max(0, work-(b.spent-spentBefore))
	b.spent += work
	// A limiter takes no more than its burst at once.
	for ; work > 0; work -= TimeBurst {
		b.time.ReserveN(time.Now(), int(min(work, TimeBurst).Microseconds()))
	}
}
