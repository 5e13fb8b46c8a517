package engine

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/freshet-io/freshet/internal/base/group"
)

// The pause between two attempts doubles from firstRetry up to lastRetry.
const (
	firstRetry = 50 * time.Millisecond
	lastRetry  = 2 * time.Second
)

// backoff spaces out attempts that fail quickly. It has one owner.
type backoff struct{ pause time.Duration }

// wait pauses after an attempt that began at the given time.
func (b *backoff) wait(ctx context.Context, began time.Time) {
	if time.Since(began) > lastRetry {
		b.pause = 0
	}
	group.Sleep(ctx, wait.Jitter(b.pause, 0.5))
	b.pause = min(max(2*b.pause, firstRetry), lastRetry)
}
