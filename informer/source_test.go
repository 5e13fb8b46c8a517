package informer_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	apiruntime "k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	utilruntime.ErrorHandlers = nil // One of them sleeps by the real clock.
	m.Run()
}

type object interface {
	apiruntime.Object
	metav1.Object
}

// pod takes about 15 KB when it is decoded.
func pod(namespace, name, team string) *corev1.Pod {
	p := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: name, Labels: map[string]string{"team": team}, Annotations: map[string]string{"noise": "to be trimmed"},
	}}
	for c := range 4 {
		container := corev1.Container{Name: fmt.Sprint("container-", c), Image: "registry.example/" + team}
		container.Resources.Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("250m")}
		for e := range 30 {
			container.Env = append(container.Env, corev1.EnvVar{Name: fmt.Sprint("SETTING_NUMBER_", e), Value: fmt.Sprintf("https://service-%d.%s.svc.cluster.example/api", e, team)})
		}
		p.Spec.Containers = append(p.Spec.Containers, container)
	}
	// Each object of a live cluster has these, and their type differs between minors.
	p.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: team, FieldsType: "FieldsV1", FieldsV1: metav1.NewFieldsV1(`{"f:metadata":{"f:labels":{"f:team":{}}}}`)}}
	return p
}

// forms has the three ways in which an informer can hold a pod.
var forms = map[string]func(*corev1.Pod) object{
	"typed":    func(p *corev1.Pod) object { return p },
	"metadata": func(p *corev1.Pod) object { return &metav1.PartialObjectMetadata{ObjectMeta: p.ObjectMeta} },
	"unstructured": func(p *corev1.Pod) object {
		p.APIVersion, p.Kind = "v1", "Pod"
		content, _ := apiruntime.DefaultUnstructuredConverter.ToUnstructured(p)
		return &unstructured.Unstructured{Object: content}
	},
}

// source is an API in memory, which can lose events on cue. A real server cannot
// give two informers the same history of such faults.
type source struct {
	form      func(*corev1.Pod) object
	watchList bool

	mu       sync.Mutex
	revision int
	objects  map[string]object
	watchers []*watch.RaceFreeFakeWatcher
	// losing drops the events until the next expire.
	losing bool
	// history has each event that was not dropped, and expired is the revision before which it is not complete.
	history []watch.Event
	expired int
}

func init() { watch.DefaultChanSize = 5000 }

func newSource(form string, watchList bool) *source {
	return &source{form: forms[form], watchList: watchList, revision: 1, objects: map[string]object{}}
}

func (s *source) IsWatchListSemanticsUnSupported() bool { return !s.watchList }

func (s *source) example() object { return s.form(&corev1.Pod{}) }

func (s *source) put(p *corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key, kind := cache.MetaObjectToName(p).String(), watch.Added
	if s.objects[key] != nil {
		kind = watch.Modified
	}
	s.objects[key] = s.form(p)
	s.announce(kind, s.objects[key])
}

func (s *source) remove(key string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if last := s.objects[key]; last != nil {
		delete(s.objects, key)
		s.announce(watch.Deleted, last.DeepCopyObject().(object))
	}
}

func (s *source) announce(kind watch.EventType, obj object) {
	s.revision++
	obj.SetResourceVersion(strconv.Itoa(s.revision))
	if s.losing {
		return
	}
	s.history = append(s.history, watch.Event{Type: kind, Object: obj})
	for _, w := range s.watchers {
		w.Action(kind, decodedAnew(obj))
	}
}

// decodedAnew shares nothing with the original, not even strings.
func decodedAnew(obj apiruntime.Object) apiruntime.Object {
	p, typed := obj.(*corev1.Pod)
	if !typed {
		return obj.DeepCopyObject()
	}
	encoded, _ := p.Marshal()
	p = &corev1.Pod{}
	utilruntime.Must(p.Unmarshal(encoded))
	return p
}

func (s *source) lose() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.losing = true
}

// expire ends each watch with 410, so that its informer lists again.
func (s *source) expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.watchers {
		w.Error(&apierrors.NewResourceExpired("too old").ErrStatus)
	}
	s.watchers, s.history, s.losing, s.expired = nil, nil, false, s.revision
}

func (s *source) sorted() (all []apiruntime.Object) {
	for _, key := range slices.Sorted(maps.Keys(s.objects)) {
		all = append(all, decodedAnew(s.objects[key]))
	}
	return all
}

func (s *source) List(metav1.ListOptions) (apiruntime.Object, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	list := &metav1.List{ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(s.revision)}}
	return list, meta.SetList(list, s.sorted())
}

func (s *source) Watch(opts metav1.ListOptions) (watch.Interface, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := watch.NewRaceFreeFake()
	s.watchers = append(s.watchers, w)
	if opts.SendInitialEvents != nil {
		for _, obj := range s.sorted() {
			w.Add(obj)
		}
		end := s.example()
		end.SetResourceVersion(strconv.Itoa(s.revision))
		end.SetAnnotations(map[string]string{metav1.InitialEventsAnnotationKey: "true"})
		w.Action(watch.Bookmark, end)
		return w, nil
	}
	after, _ := strconv.Atoi(opts.ResourceVersion)
	if after < s.expired {
		return nil, apierrors.NewResourceExpired("too old")
	}
	for _, event := range s.history {
		if revision, _ := strconv.Atoi(event.Object.(object).GetResourceVersion()); revision > after {
			w.Action(event.Type, decodedAnew(event.Object))
		}
	}
	return w, nil
}

// start ends the informer with the test.
func start(t *testing.T, informer cache.SharedIndexInformer) {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { informer.RunWithContext(ctx) })
	t.Cleanup(running.Wait)
	t.Cleanup(stop)
}

// run is start, but returns once the informer has synced.
func run(t *testing.T, informer cache.SharedIndexInformer) {
	start(t, informer)
	require.True(t, cache.WaitFor(t.Context(), "", informer.HasSyncedChecker()))
}
