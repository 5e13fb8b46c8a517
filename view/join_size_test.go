//go:build unix

package view_test

import (
	"context"
	"fmt"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

// crowd is a view of so many objects, of which each reads a joined object of its own.
type crowd struct {
	client
	// changes is the joined source's watch.
	changes     *watch.FakeWatcher
	events      watch.Interface
	ids         []string
	conversions atomic.Int64
}

func startCrowd(t testing.TB, size int) *crowd {
	c := &crowd{changes: watch.NewFake(), ids: fixture.Names("ns", size)}
	holding := func(events watch.Interface, labels func(name string) string) view.Source[pod] {
		return view.FromListerWatcher[pod](&cache.ListWatch{
			ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
				list := &example.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "1"}}
				for _, id := range c.ids {
					list.Items = append(list.Items, *fixture.Pod(id, labels(strings.TrimPrefix(id, "ns/"))))
				}
				return list, nil
			},
			WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) { return events, nil },
		})
	}
	first := holding(watch.NewFake(), func(name string) string { return "uses=" + name })
	second := holding(c.changes, func(string) string { return "in=0" })
	c.client = openAdjusted(t, first, joinBy(share(t, second), &c.conversions)).await()
	all, page := c.list(options{})
	require.Len(t, all, size)
	require.EqualValues(t, size, c.conversions.Swap(0))
	c.events = c.watch(options{ResourceVersion: page.ResourceVersion})
	return c
}

// change returns once the event of the one object that reads the change has come.
func (c *crowd) change(step int) {
	id := c.ids[step*7919%len(c.ids)]
	c.changes.Modify(fixture.Pod(id, fmt.Sprint("in=", step+1)))
	require.Equal(c.t, "MODIFIED "+id, fixture.Describe(<-c.events.ResultChan()))
}

func TestAmongAHundredThousandAChangeConvertsOneAndIdlingNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := startCrowd(t, 100_000)
		for step := range 10 {
			c.change(step)
		}
		time.Sleep(3 * time.Minute)
		require.EqualValues(t, 10, c.conversions.Load())
		require.Empty(t, c.events.ResultChan())
	})
}

// BenchmarkJoinedChange gives the time from a joined object's change to its event, and then the share of a core that the idle view takes.
func BenchmarkJoinedChange(b *testing.B) {
	for _, size := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint("objects=", size), func(b *testing.B) {
			before := fixture.LiveHeap()
			c := startCrowd(b, size)
			heap := fixture.LiveHeap() - before
			step := 0
			for b.Loop() {
				c.change(step)
				step++
			}
			debug.FreeOSMemory() // Otherwise Go does that meanwhile.
			const idle = 10 * time.Second
			used := cpuTime()
			time.Sleep(idle)
			b.ReportMetric(100*float64(cpuTime()-used)/float64(idle), "idle-%cpu")
			b.ReportMetric(float64(c.conversions.Load())/float64(step), "conversions/op")
			b.ReportMetric(float64(heap)/float64(size), "B/object")
		})
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
