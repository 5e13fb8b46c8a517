package informer_test

import (
	"compress/zlib"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/informer"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// listServer has no watch-list, and one answer for each LIST. A real server in this process would hide the client's heap.
type listServer struct {
	config *rest.Config
	lists  atomic.Int64
	// cut, if positive, ends the next answer after so many bytes.
	cut atomic.Int64
}

func startListServer(t *testing.T, mediaType string, pods int) *listServer {
	list := &corev1.PodList{ListMeta: metav1.ListMeta{ResourceVersion: "7"}}
	for i := range pods {
		list.Items = append(list.Items, *replica(i, i/10, true))
	}
	format, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType)
	answer, err := runtime.Encode(scheme.Codecs.EncoderForVersion(format.Serializer, corev1.SchemeGroupVersion), list)
	require.NoError(t, err)
	s := &listServer{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch query := req.URL.Query(); {
		case req.URL.Path != "/api/v1/pods":
			w.WriteHeader(http.StatusNotFound)
		case query.Has("sendInitialEvents"):
			w.WriteHeader(http.StatusUnprocessableEntity)
		case query.Has("watch"):
			<-req.Context().Done()
		default:
			s.lists.Add(1)
			w.Header().Set("Content-Type", mediaType)
			if cut := s.cut.Swap(0); cut > 0 {
				_, _ = w.Write(answer[:cut])
				return
			}
			if req.Header.Get("Accept-Encoding") == "deflate" {
				w.Header().Set("Content-Encoding", "deflate")
				deflating := zlib.NewWriter(w)
				_, _ = deflating.Write(answer)
				_ = deflating.Close()
				return
			}
			w.Header().Set("Content-Length", strconv.Itoa(len(answer)))
			_, _ = w.Write(answer)
		}
	}))
	t.Cleanup(server.Close)
	s.config = &rest.Config{Host: server.URL}
	s.config.Wrap(informer.SplitLists)
	return s
}

func (s *listServer) source() *cache.ListWatch {
	return cache.NewFilteredListWatchFromClient(kubernetes.NewForConfigOrDie(s.config).CoreV1().RESTClient(), "pods", "", func(*metav1.ListOptions) {})
}

// twoParts is a number of pods.
const twoParts = 600

var listFormats = map[string]string{"JSON": runtime.ContentTypeJSON, "protobuf": runtime.ContentTypeProtobuf}

func TestASyncByListTakesHalfOfThePeak(t *testing.T) {
	const pods = 5000
	for name, mediaType := range listFormats {
		t.Run(name, func(t *testing.T) {
			server := startListServer(t, mediaType, pods)
			// peakOf looks at the live heap while objects are transformed. That leaves out the answer that client-go has held before.
			peakOf := func(one cache.SharedIndexInformer) (peak int64) {
				before, seen := fixture.LiveHeap(), 0
				require.NoError(t, one.SetTransform(func(obj any) (any, error) {
					if seen++; seen%300 == 1 {
						peak = max(peak, fixture.LiveHeap()-before)
					}
					return obj, nil
				}))
				run(t, one)
				require.Equal(t, pods, seen)
				require.EqualValues(t, 1, server.lists.Swap(0))
				return peak
			}
			ours, theirs := informer.New(server.source(), &corev1.Pod{}, 0, nil), cache.NewSharedIndexInformer(server.source(), &corev1.Pod{}, 0, nil)
			require.Less(t, peakOf(ours), peakOf(theirs)/2)
			requireSameObjects(t, theirs, ours)
		})
	}
}

func requireSameObjects(t *testing.T, theirs, ours cache.SharedIndexInformer) {
	require.Len(t, ours.GetStore().ListKeys(), len(theirs.GetStore().ListKeys()))
	for _, want := range theirs.GetStore().List() {
		got, _, err := ours.GetStore().Get(want)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	require.Equal(t, theirs.GetStore().LastStoreSyncResourceVersion(), ours.GetStore().LastStoreSyncResourceVersion())
}

// requireSyncsAlike returns the LISTs that the packed informer has made. It also checks that each object is added once.
func requireSyncsAlike(t *testing.T, server *listServer, source func() *cache.ListWatch) (lists int64) {
	ours, theirs := informer.New(source(), &corev1.Pod{}, 0, nil), cache.NewSharedIndexInformer(source(), &corev1.Pod{}, 0, nil)
	var added atomic.Int64
	registration, err := ours.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(any) { added.Add(1) }})
	require.NoError(t, err)
	run(t, ours)
	lists = server.lists.Load()
	run(t, theirs)
	requireSameObjects(t, theirs, ours)
	require.True(t, cache.WaitFor(t.Context(), "", registration.HasSyncedChecker()))
	require.Len(t, theirs.GetStore().ListKeys(), int(added.Load()))
	return lists
}

type listFunc = cache.ListWithContextFunc

// sourceWith returns sources whose list function stands around the server's.
func (s *listServer) sourceWith(around func(context.Context, metav1.ListOptions, listFunc) (runtime.Object, error)) func() *cache.ListWatch {
	return func() *cache.ListWatch {
		source := s.source()
		list := source.ListWithContextFunc
		source.ListWithContextFunc = func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return around(ctx, options, list)
		}
		return source
	}
}

// Each part takes a turn at the client's rate limiter.
func TestAListHasNoMorePartsThanPages(t *testing.T) {
	for name, mediaType := range listFormats {
		for pods, parts := range map[int]int{0: 1, 1: 1, 500: 1, 501: 2, 1100: 3} {
			t.Run(fmt.Sprint(name, "/", pods), func(t *testing.T) {
				server := startListServer(t, mediaType, pods)
				var calls atomic.Int64
				source := server.sourceWith(func(ctx context.Context, options metav1.ListOptions, list listFunc) (runtime.Object, error) {
					calls.Add(1)
					return list(ctx, options)
				})
				require.EqualValues(t, 1, requireSyncsAlike(t, server, source))
				const ofClientGo = 1
				require.EqualValues(t, parts+ofClientGo, calls.Load())
			})
		}
	}
}

func TestAListThatIsCutShortIsMadeAgain(t *testing.T) {
	for name, mediaType := range listFormats {
		t.Run(name, func(t *testing.T) {
			server := startListServer(t, mediaType, twoParts)
			server.cut.Store(2_500_000)
			require.EqualValues(t, 2, requireSyncsAlike(t, server, server.source))
		})
	}
}

func TestAListFunctionMayDropAllOfAPart(t *testing.T) {
	server := startListServer(t, runtime.ContentTypeProtobuf, twoParts)
	for _, kept := range []string{replica(0, 0, true).Name, replica(twoParts-1, (twoParts-1)/10, true).Name, "none"} {
		requireSyncsAlike(t, server, server.sourceWith(func(ctx context.Context, options metav1.ListOptions, list listFunc) (runtime.Object, error) {
			all, err := list(ctx, options)
			if pods, ok := all.(*corev1.PodList); ok {
				pods.Items = slices.DeleteFunc(pods.Items, func(p corev1.Pod) bool { return p.Name != kept })
			}
			return all, err
		}))
	}
}

func TestAListFunctionThatMergesAnswersGetsThemWhole(t *testing.T) {
	for name, atOnce := range map[string]int{"in turn": 1, "at once": 3} {
		t.Run(name, func(t *testing.T) {
			server := startListServer(t, runtime.ContentTypeProtobuf, twoParts)
			source := server.sourceWith(func(ctx context.Context, options metav1.ListOptions, list listFunc) (runtime.Object, error) {
				answers := make([]runtime.Object, 3)
				var group errgroup.Group
				group.SetLimit(atOnce)
				for i := range answers {
					group.Go(func() (err error) { answers[i], err = list(ctx, options); return err })
				}
				if err := group.Wait(); err != nil {
					return nil, err
				}
				merged := &corev1.PodList{}
				for i, answer := range answers {
					for _, p := range answer.(*corev1.PodList).Items {
						p.Namespace = fmt.Sprint("n", i)
						merged.Items = append(merged.Items, p)
					}
				}
				return merged, nil
			})
			// Only the first of the three has been held.
			require.LessOrEqual(t, requireSyncsAlike(t, server, source), int64(5))
		})
	}
}

func TestAListFunctionMayMakeARequestForAnItem(t *testing.T) {
	for _, pod := range []int{0, twoParts - 1} {
		server := startListServer(t, runtime.ContentTypeProtobuf, twoParts)
		client, name := kubernetes.NewForConfigOrDie(server.config), replica(pod, pod/10, true).Name
		source := server.sourceWith(func(ctx context.Context, options metav1.ListOptions, list listFunc) (runtime.Object, error) {
			all, err := list(ctx, options)
			if err == nil && slices.ContainsFunc(all.(*corev1.PodList).Items, func(p corev1.Pod) bool { return p.Name == name }) {
				_, missing := client.CoreV1().ConfigMaps("a").Get(ctx, name, metav1.GetOptions{})
				assert.True(t, apierrors.IsNotFound(missing), "%v", missing)
			}
			return all, err
		})
		require.EqualValues(t, 1, requireSyncsAlike(t, server, source))
	}
}

func TestAListFunctionMayMakeARequestThatFails(t *testing.T) {
	for _, when := range []string{"before", "after"} {
		t.Run(when, func(t *testing.T) {
			server := startListServer(t, runtime.ContentTypeProtobuf, twoParts)
			client := kubernetes.NewForConfigOrDie(server.config)
			source := server.sourceWith(func(ctx context.Context, options metav1.ListOptions, list listFunc) (runtime.Object, error) {
				getOptional := func() { _, _ = client.CoreV1().ConfigMaps("a").Get(ctx, "missing", metav1.GetOptions{}) }
				if when == "before" {
					getOptional()
				} else {
					defer getOptional()
				}
				return list(ctx, options)
			})
			require.EqualValues(t, 1, requireSyncsAlike(t, server, source))
		})
	}
}

func TestAnAnswerThatIsStillEncodedIsLeftAlone(t *testing.T) {
	server := startListServer(t, runtime.ContentTypeJSON, 10)
	server.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return fixture.RoundTripper(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.Header.Set("Accept-Encoding", "deflate")
			response, err := next.RoundTrip(req)
			if err == nil && response.Header.Get("Content-Encoding") == "deflate" {
				response.Body, err = zlib.NewReader(response.Body)
			}
			return response, err
		})
	})
	require.EqualValues(t, 1, requireSyncsAlike(t, server, server.source))
}
