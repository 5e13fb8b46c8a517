package cacher_test

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	apistorage "k8s.io/apiserver/pkg/storage"

	"github.com/freshet-io/freshet/cacher"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

func TestABadValueFailsOnlyWhatCoversIt(t *testing.T) {
	t.Parallel()
	const key = "/pods/bad/x"
	for name, value := range map[string]string{"undecodable": "{not json", "undecryptable": "k8s:enc:aesgcm:v1:lost:..."} {
		for _, when := range []string{"at start", "later"} {
			t.Run(name+" "+when, func(t *testing.T) {
				in := start(t)
				names := func(w watch.Interface) {
					t.Helper()
					require.Contains(t, fixture.Expect(t, w, "ERROR 500").Object.(*metav1.Status).Message, key)
				}
				fixture.Load(t, in.client, []string{"bad/neighbour", "good/a"}, "app=x")
				before := in.sync()
				covering, elsewhere := in.watch("/pods", fixture.At(before, "app=other")), in.watch("/pods/good", fixture.At(before, ""))
				_, err := in.client.Put(t.Context(), "/registry"+key, value)
				require.NoError(t, err)
				names(covering)
				if when == "at start" {
					in = startOn(t, in.server)
				}

				for _, prefix := range []string{"/pods", "/pods/bad"} {
					for _, selector := range []string{"", "app=other"} {
						_, err := in.tryList(prefix, fixture.At("", selector))
						require.ErrorContains(t, err, key)
						names(in.watch(prefix, fixture.WatchList(selector)))
						names(in.watch(prefix, fixture.At(before, selector)))
					}
				}
				cached := apistorage.GetOptions{ResourceVersion: "0"}
				require.ErrorContains(t, in.Get(t.Context(), key, cached, &example.Pod{}), key)
				require.Equal(t, 1.0, in.metric("freshet_bad_objects"))

				require.NoError(t, in.Get(t.Context(), "/pods/bad/neighbour", cached, &example.Pod{}))
				fixture.Put(t, in, "good/b", "")
				fixture.Expect(t, elsewhere, "ADDED good/b")
				fixture.Expect(t, in.watch("/pods/good", fixture.WatchList("")), "ADDED good/a", "ADDED good/b", "END")

				want := []string{"bad/neighbour", "good/a", "good/b"}
				if when == "later" {
					fixture.Load(t, in.client, []string{"bad/x"}, "")
					want = append(want, "bad/x")
				} else {
					require.NoError(t, in.Delete(t.Context(), key, &example.Pod{}, nil, apistorage.ValidateAllObjectFunc, nil,
						apistorage.DeleteOptions{ExpectTransformOrDecodeError: true}))
				}
				require.ElementsMatch(t, want, fixture.IDs(fixture.List(t, in, fixture.At("", ""))))
				require.Zero(t, in.metric("freshet_cache_rebuilds_total"))
			})
		}
	}
}

// webhook stands for a conversion webhook, which each decoding calls.
type webhook struct {
	runtime.Codec
	call func(data []byte) error
}

func (w webhook) Decode(data []byte, kind *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	if err := w.call(data); err != nil {
		return nil, nil, err
	}
	return w.Codec.Decode(data, kind, into)
}

func behindWebhook(t *testing.T, server string, call func([]byte) error) cacher.Config {
	stored := fixture.Config(server)
	stored.Codec = webhook{fixture.Codec, call}
	config := fixture.CacheConfig(fixture.Store(t, stored))
	config.GroupResource.Resource = fixture.Unique(t)
	return config
}

func TestAConversionThatFailsForAWhile(t *testing.T) {
	t.Parallel()
	writer := start(t)
	empty, ids := writer.sync(), fixture.Names("ns", 20)
	fixture.Load(t, writer.client, ids[:19], "")
	var up atomic.Bool
	cache := fixture.Cache(t, behindWebhook(t, writer.server, func([]byte) error {
		if !up.Load() {
			return errors.New("the webhook is down")
		}
		return nil
	}))
	fixture.Put(t, writer, ids[19], "")
	list := func() error { return cache.GetList(t.Context(), "/pods", fixture.At("", ""), &example.PodList{}) }
	require.ErrorContains(t, list(), "the webhook is down")
	fixture.Expect(t, fixture.Watch(t, cache, fixture.At(empty, "")), "ERROR 500")

	up.Store(true)
	fixture.Eventually(t, "the objects are read again", func() bool { return list() == nil })
	// A client that retries without a pause must not keep the fault alive.
	var w watch.Interface
	fixture.Eventually(t, "their history is read again", func() bool {
		w = fixture.Watch(t, cache, fixture.At(empty, ""))
		return fixture.Next(t, w).Type == watch.Added
	})
	fixture.Expect(t, w, fixture.Prefixed("ADDED", ids[1:])...)
}

func TestAFillThatOutlastsACompaction(t *testing.T) {
	t.Parallel()
	writer := start(t)
	ids := fixture.Names("ns", 2500)
	fixture.Load(t, writer.client, ids, "when=before")
	entered := make(chan struct{})
	enter := sync.OnceFunc(func() { close(entered) })
	slow, answer := context.WithCancel(t.Context())
	defer answer()
	config := behindWebhook(t, writer.server, func(data []byte) error {
		if bytes.Contains(data, []byte("before")) {
			enter()
			<-slow.Done()
		}
		return nil
	})
	cache, err := cacher.New(config)
	require.NoError(t, err)
	t.Cleanup(cache.Close)
	<-entered

	err = cache.GetList(t.Context(), "/pods", fixture.At("", ""), &example.PodList{})
	require.True(t, apierrors.IsTooManyRequests(err), "%v", err)
	later := fixture.Names("other", 300)
	for _, id := range later {
		fixture.Put(t, writer, id, "")
	}
	require.NoError(t, cache.Get(t.Context(), "/pods/"+later[0], apistorage.GetOptions{ResourceVersion: "0"}, &example.Pod{}))
	fixture.Compact(t, writer.client, fixture.Touch(t, writer.client))
	answer()

	fixture.Eventually(t, "the cache is ready", func() bool { return cache.ReadinessCheck() == nil })
	require.Equal(t, append(ids, later...), fixture.IDs(fixture.List(t, cache, fixture.At("", ""))))
	require.Equal(t, 1.0, fixture.Metric(t, "apiserver_watch_cache_initializations_total", "resource="+config.GroupResource.Resource))
}

func TestAPanicInTheAttrFunctionIsABadObject(t *testing.T) {
	var logged fixture.Log
	logged.Capture(t)
	in := start(t, func(c *cacher.Config) {
		c.GetAttrs = func(obj runtime.Object) (labels.Set, fields.Set, error) {
			if obj.(*example.Pod).Labels["v"] == "poison" {
				panic("poisoned")
			}
			return fixture.Attrs(obj)
		}
	})
	fixture.Put(t, in, "bad/x", "v=poison")
	fixture.Put(t, in, "good/a", "")
	_, err := in.tryList("/pods", fixture.At("", ""))
	require.ErrorContains(t, err, `"/pods/bad/x": panic: poisoned`)
	fixture.Expect(t, in.watch("/pods/good", fixture.WatchList("")), "ADDED good/a", "END")
	require.Contains(t, logged.String(), "/pods/bad/x")
	require.Contains(t, logged.String(), "bad_test.go", "the stack")

	fixture.Put(t, in, "bad/x", "")
	require.Len(t, fixture.List(t, in, fixture.At("", "")).Items, 2)
}

func TestAFaultThatWasOverwrittenIs410(t *testing.T) {
	t.Parallel()
	writer := start(t)
	before := writer.sync()
	cache := fixture.Cache(t, behindWebhook(t, writer.server, func(data []byte) error {
		if bytes.Contains(data, []byte("unlucky")) {
			return errors.New("the key service is down")
		}
		return nil
	}))
	live := fixture.Watch(t, cache, fixture.At(before, ""))
	fixture.Put(t, writer, "ns/a", "v=unlucky")
	fixture.Expect(t, live, "ERROR 500")
	fixture.Put(t, writer, "ns/a", "")
	fixture.List(t, cache, fixture.At("", ""))
	fixture.Expect(t, fixture.Watch(t, cache, fixture.At(before, "")), "ERROR 410")
}

func TestAPassingFaultHealsAmongLastingOnes(t *testing.T) {
	t.Parallel()
	writer := start(t)
	var lasting, passing atomic.Int64
	var retriesBetween int64
	config := behindWebhook(t, writer.server, func(data []byte) error {
		if bytes.Contains(data, []byte("lasting")) {
			lasting.Add(1)
			return errors.New("it is lost")
		}
		if passing.Add(1) == 1 {
			lasting.Store(0)
			return errors.New("the key service is down")
		}
		retriesBetween = lasting.Load()
		return nil
	})
	cache := fixture.Cache(t, config)
	fixture.Load(t, writer.client, fixture.Names("ns", 120), "v=lasting")
	fixture.Eventually(t, "most objects are unreadable", func() bool { return cache.ReadinessCheck() != nil && lasting.Load() >= 120 })
	fixture.Put(t, writer, "z/passing", "")
	fixture.Eventually(t, "it has healed", func() bool {
		return cache.GetList(t.Context(), "/pods/z", fixture.At("", ""), &example.PodList{}) == nil
	})
	require.EqualValues(t, 2, passing.Load())
	require.LessOrEqual(t, retriesBetween, int64(32), "it waited for more than one heal pass")
}
