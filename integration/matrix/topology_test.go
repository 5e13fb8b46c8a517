package matrix

import (
	"context"
	"fmt"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet"
	"github.com/freshet-io/freshet/etcd3"
	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/integration/rig"
	"github.com/freshet-io/freshet/internal/command/probe"
	"github.com/freshet-io/freshet/internal/etcd/etcdconn"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/internal/testkit/kube137"
	"github.com/freshet-io/freshet/storage"
)

func TestCallsGetPastALearner(t *testing.T) {
	t.Parallel()
	// These two versions refuse with different codes.
	for _, version := range []string{rig.Patched, rig.New} {
		for voters := 1; voters <= 2; voters++ {
			t.Run(fmt.Sprintf("%s with %d voters", version, voters), func(t *testing.T) {
				t.Parallel()
				members := rig.VotersAndLearner(t, version, voters)
				learner := members[voters]
				direct := fixture.Client(t, members[0].URL)
				var proxies []*fixture.Proxy
				var urls []string
				for _, m := range members {
					proxy := fixture.NewProxy(t, m.URL)
					proxies = append(proxies, proxy)
					urls = append(urls, proxy.URL)
				}
				in := open(t, urls...)
				config := fixture.Config(urls...)
				config.GroupResource.Resource = fixture.Unique(t)
				uncached := fixture.Store(t, config)
				from := fixture.Put(t, in, "ns/a", "")
				watches := []watch.Interface{fixture.Watch(t, in, fixture.At(from, ""))}

				refused := learner.Calls(t, "Watch")
				for range 2 * len(members) {
					watches = append(watches, fixture.Watch(t, uncached, fixture.At(from, "")))
					require.Equal(t, []string{"ns/a"}, fixture.IDs(fixture.List(t, uncached, fixture.At("", ""))))
					f, err := uncached.Follow(t.Context(), storage.Range{Key: "/pods/ns/a"}, storage.FeedOptions{After: 1})
					require.NoError(t, err)
					f.Close()
				}
				require.Greater(t, learner.Calls(t, "Watch"), refused, "the learner must have had its turns")
				if version == rig.New {
					require.Zero(t, fixture.Metric(t, "etcd_requests_total", "operation=list", "resource="+config.GroupResource.Resource), "lists stay streams")
				}

				for round := range len(members) {
					for _, proxy := range proxies {
						proxy.Cut()
					}
					id := fmt.Sprint("ns/r", round)
					fixture.Load(t, direct, []string{id}, "")
					for _, proxy := range proxies {
						proxy.Mend()
					}
					for _, w := range watches {
						fixture.Expect(t, w, "ADDED "+id)
					}
				}
				for i := range 4 * len(members) {
					require.NoError(t, uncached.Create(t.Context(), fmt.Sprint("/pods/w/", i), fixture.Pod(fmt.Sprint("w/", i), ""), nil, 0))
				}
				current := fixture.Touch(t, direct)
				require.Equal(t, fmt.Sprint(current), fixture.List(t, in, fixture.At("", "")).ResourceVersion)
				fixture.Compact(t, direct, current, in)
			})
		}
	}
}

// gRPC gives every call to the members that are connected, which at first may be the learner alone.
func TestStreamsWaitForAVoterThatConnectsAfterTheLearner(t *testing.T) {
	t.Parallel()
	calls := map[string]func(*testing.T, *etcd3.Store){
		"list": func(t *testing.T, store *etcd3.Store) {
			fixture.List(t, store, fixture.At("", ""))
		},
		"watch": func(t *testing.T, store *etcd3.Store) {
			feed, err := store.Follow(t.Context(), storage.Range{Key: "/pods/ns/a"}, storage.FeedOptions{After: 1})
			require.NoError(t, err)
			feed.Close()
		},
	}
	members := rig.VotersAndLearner(t, rig.New, 1)
	for name, call := range calls {
		t.Run(name, func(t *testing.T) {
			toVoter := fixture.NewProxy(t, members[0].URL)
			release := sync.OnceFunc(toVoter.Hold())
			defer release()
			config := fixture.Config(toVoter.URL, members[1].URL)
			config.GroupResource.Resource = fixture.Unique(t)
			store := fixture.Store(t, config)

			time.AfterFunc(300*time.Millisecond, release)
			call(t, store)
			require.Zero(t, fixture.Metric(t, "etcd_requests_total", "operation=list", "resource="+config.GroupResource.Resource), "lists stay streams")
		})
	}
}

// The etcd client waits for a member that is out of reach, but soon gives up on one that refuses.
func TestALearnerAloneCountsAsSilence(t *testing.T) {
	t.Parallel()
	// These two versions refuse with different codes.
	for _, version := range []string{rig.Patched, rig.New} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			members := rig.VotersAndLearner(t, version, 1)
			direct := fixture.Client(t, members[0].URL)
			toVoter := fixture.NewProxy(t, members[0].URL)
			in := open(t, toVoter.URL, members[1].URL)
			fixture.Put(t, in, "ns/a", "")
			fixture.Expect(t, fixture.Watch(t, in, fixture.WatchList("")), "ADDED ns/a")

			toVoter.Cut()
			ahead := fixture.Watch(t, in, fixture.At(fmt.Sprint(fixture.Touch(t, direct)), ""))
			_, err := in.Watch(t.Context(), "/pods", fixture.WatchList(""))
			require.True(t, apierrors.IsTooManyRequests(err), "a 500 would make the client fall back to LIST: %v", err)
			err = in.GetList(t.Context(), "/pods", fixture.At("", ""), &example.PodList{})
			require.True(t, apierrors.IsTooManyRequests(err), "%v", err)

			toVoter.Mend()
			fixture.Load(t, direct, []string{"ns/b"}, "")
			fixture.Expect(t, ahead, "ADDED ns/b")
		})
	}
}

func TestWatchesLeaveStreamsForWrites(t *testing.T) {
	t.Parallel()
	etcd := rig.Etcd(t, rig.New, "--max-concurrent-streams=20")
	proxy := fixture.NewProxy(t, etcd.URL)
	uncached := fixture.Store(t, fixture.Config(proxy.URL))
	from := fixture.Put(t, uncached, "ns/a", "")
	var watches []watch.Interface
	var destroyers []func()
	for range 50 {
		watches = append(watches, fixture.Watch(t, uncached, fixture.At(from, "")))
	}
	for range 40 {
		cached, destroy := kube137.Decorate(t, freshet.Decorator(), fixture.Config(proxy.URL))
		watches = append(watches, fixture.Watch(t, cached, fixture.At(from, "")))
		destroyers = append(destroyers, destroy)
	}
	ctx, cancel := context.WithTimeout(t.Context(), fixture.Timeout)
	defer cancel()
	require.NoError(t, uncached.Create(ctx, "/pods/ns/b", fixture.Pod("ns/b", ""), nil, 0))
	for _, w := range watches {
		fixture.Expect(t, w, "ADDED ns/b")
	}
	// 91 streams need five connections. Two serve other calls, one the probe, and one may be spare.
	require.LessOrEqual(t, proxy.Connections(), 9)

	for _, w := range watches {
		w.Stop()
	}
	for _, destroy := range destroyers {
		destroy()
	}
	fixture.Eventually(t, "the added connections are closed", func() bool { return proxy.Connections() <= 3 })
}

// It runs alone, because a trial draws no conclusion from answers that other tests in this process have made late.
func TestABackendThatDropsProgressRequestsIsUnsupported(t *testing.T) {
	etcd := rig.Etcd(t, rig.New)
	client := fixture.Client(t, etcd.URL)
	front := fixture.NewProxy(t, rig.GRPCProxy(t, etcd))
	in := open(t, front.URL)
	plain := fixture.Watch(t, in, fixture.At(fixture.Put(t, in, "ns/a", ""), ""))
	current := fixture.Touch(t, client)

	// The first reader brings the trial about, and may be refused before it ends.
	_ = in.GetList(t.Context(), "/pods", fixture.At("", ""), fixture.NewPodList())
	in.becomes(feature.Unsupported)
	require.Equal(t, fmt.Sprint(current), fixture.List(t, in, fixture.At("", "")).ResourceVersion)
	refusal := fixture.Expect(t, fixture.Watch(t, in, fixture.WatchList("")), "ERROR 500")
	require.Contains(t, refusal.Object.(*metav1.Status).Message, etcdconn.ErrDropsProgress.Error())

	report, err := probe.Run(t.Context(), fixture.Config(etcd.URL, front.URL).Transport, "/registry")
	require.NoError(t, err)
	require.True(t, report.Endpoints[0].WatchList)
	require.False(t, report.WatchList)
	require.Equal(t, etcdconn.ErrDropsProgress.Error(), report.Reason)

	front.Aim(etcd.URL)
	front.Cut()
	front.Mend()
	in.becomes(feature.Supported)
	fixture.Put(t, in, "ns/b", "")
	fixture.Expect(t, plain, "ADDED ns/b")
	fixture.Touch(t, client)
	fixture.Expect(t, fixture.Watch(t, in, fixture.WatchList("")), "ADDED ns/a", "ADDED ns/b", "END")
}

func TestAPausedEtcdStaysSupported(t *testing.T) {
	t.Parallel()
	etcd := rig.Etcd(t, rig.New)
	ctx, cancel := context.WithTimeout(t.Context(), fixture.Timeout)
	defer cancel()
	scratch, err := etcdconn.OpenScratch(ctx, fixture.Client(t, etcd.URL).Client, "/scratch")
	require.NoError(t, err)
	defer scratch.Close()
	etcd.Signal(syscall.SIGSTOP)
	time.AfterFunc(3*time.Second, func() { etcd.Signal(syscall.SIGCONT) })
	_, err = scratch.RoundTrip()
	require.NoError(t, err)
}

func TestASilentFeedAloneIsNoVerdict(t *testing.T) {
	t.Parallel()
	etcd := rig.Etcd(t, rig.New)
	store := fixture.Store(t, fixture.Config(etcd.URL))
	cache := fixture.Cache(t, fixture.CacheConfig(store))
	_, changed := store.Features().RequestWatchProgress()
	watches := etcd.Calls(t, "Watch")
	// etcd answers no watch that starts after its revision, and this reader waits for 3 s.
	err := cache.GetList(t.Context(), "/pods", fixture.At("1000", ""), fixture.NewPodList())
	require.True(t, apistorage.IsTooLargeResourceVersion(err), "got %v", err)
	require.Equal(t, watches+1, etcd.Calls(t, "Watch"), "there is one trial")
	select {
	case <-changed:
		require.Fail(t, "the capability changed")
	default:
	}
}

func TestTheCapabilityOutlastsFailingProbes(t *testing.T) {
	t.Parallel()
	etcd := rig.Etcd(t, rig.New)
	client := fixture.Client(t, etcd.URL)
	proxy := fixture.NewProxy(t, etcd.URL)
	for range 2 {
		fixture.List(t, open(t, proxy.URL), fixture.At("", ""))
	}
	// Open connections live on, while new ones lead to a server that is not running.
	proxy.Aim(rig.Planned(t, rig.New).URL)
	late := open(t, proxy.URL)
	lists := late.etcdLists()
	current := fixture.Touch(t, client)
	require.Equal(t, fmt.Sprint(current), fixture.List(t, late, fixture.At("", "")).ResourceVersion)
	require.Equal(t, lists, late.etcdLists(), "the cache must answer")
}

func TestUncachedWatchesBackOffWithoutALeader(t *testing.T) {
	t.Parallel()
	members := rig.Cluster(t, rig.New, rig.New)
	store := fixture.Store(t, fixture.Config(members[0].URL))
	from := fixture.Put(t, store, "ns/a", "")
	members[1].Kill()
	fixture.Eventually(t, "the leader is lost", func() bool { return members[0].Metric(t, "etcd_server_has_leader", "") == 0 })
	before := members[0].Calls(t, "Watch")
	const watches = 10
	began := time.Now()
	for range watches {
		fixture.Watch(t, store, fixture.At(from, ""))
	}
	fixture.Eventually(t, "the watches have tried", func() bool { return members[0].Calls(t, "Watch")-before >= watches })
	time.Sleep(4 * time.Second)
	tries := members[0].Calls(t, "Watch") - before
	// Each tries five times in the first 6 s, and then every 5 s. The compaction key's watch tries once a second.
	require.LessOrEqual(t, tries, 5*watches+(1+watches/5)*int(time.Since(began).Seconds()))
}

func TestTheProbeWaitsForASlowHandshake(t *testing.T) {
	t.Parallel()
	proxy := fixture.NewProxy(t, rig.Etcd(t, rig.New).URL)
	// A new connection then takes about five seconds to bring an answer.
	proxy.Delay(1200 * time.Millisecond)
	defer proxy.Mend()
	store := fixture.Store(t, fixture.Config(proxy.URL))
	fixture.Eventually(t, "the version is known", func() bool {
		status, _ := store.Features().RequestWatchProgress()
		return status.State == feature.Supported
	})
}
