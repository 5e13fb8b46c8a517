package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/storage"
)

const (
	apiPrefix = "/api"
	// maxReads bounds the reads that a view has under way at its API.
	maxReads = 16
	// maxRangeReads is lower, so that slow lists leave room for gets and writes.
	maxRangeReads = 12
	// callTimeout bounds each call to a source that has no setting for that.
	callTimeout = time.Minute
)

// API names a resource of a Kubernetes API whose resource versions are numbers.
// The view needs the rights to list and watch it and, if it is writable, to
// create, update and delete.
type API struct {
	// Config is required. If it sets no QPS, there is no limit but that of 16 reads at once.
	Config *rest.Config
	// Resource is required.
	Resource schema.GroupVersionResource
	// Namespace limits the view to one namespace of the source. By default it has all.
	Namespace string
	// LabelSelector and FieldSelector are passed down, so the view never receives
	// what they exclude. They are in the source's terms. To refuse a write that would
	// leave the view, a field's name is read as its path, and an omitted field as empty.
	LabelSelector, FieldSelector string
}

// FromAPI derives a view from a resource of another Kubernetes API, and keeps
// that resource's revisions. So lists, pages and watches are valid on every
// replica and after a restart.
//
// A get or a consistent read has every write that came before it. That costs a
// call to the source: a get reads its object, and a list asks for the revision,
// and reads its objects too unless the cache has that one. Readers share these calls.
//
// It fills by watch-list, or else by LIST, and keeps one watch open. The served
// object gets its UID, generation and timestamps from the source's, unless Convert sets them.
func FromAPI(api API) Source[*unstructured.Unstructured] {
	return Source[*unstructured.Unstructured]{func(m *mapper[*unstructured.Unstructured], _ *group.Group) (*origin, error) {
		s, err := newAPISource(api, m)
		if err != nil {
			return nil, err
		}
		o := &origin{source: s, prefix: apiPrefix, features: &feature.Checker{}, currency: s.currency, api: s}
		o.features.SetRequestWatchProgress(feature.Status{State: feature.Unsupported, Reason: "a Kubernetes API takes no progress request"})
		return o, nil
	}}
}

// apiSource is an API as seen through a mapper. It is safe for concurrent use.
type apiSource struct {
	mapper    *mapper[*unstructured.Unstructured]
	client    dynamic.NamespaceableResourceInterface
	namespace string
	labels    labels.Selector
	fields    fields.Selector
	currency  *currency

	reads, rangeReads *semaphore.Weighted
	replays           *rate.Limiter
	// noWatchListUntil is when that may be tried again, in Unix seconds.
	noWatchListUntil atomic.Int64
}

func newAPISource(api API, m *mapper[*unstructured.Unstructured]) (*apiSource, error) {
	if api.Config == nil || api.Resource.Version == "" || api.Resource.Resource == "" || !isNamespace(api.Namespace) {
		return nil, errors.New("an API needs Config, a Resource with its version, and a valid Namespace or none")
	}
	byLabel, labelErr := labels.Parse(api.LabelSelector)
	byField, fieldErr := fields.ParseSelector(api.FieldSelector)
	config := rest.CopyConfig(api.Config)
	config.Timeout = 0 // It would cut the watch.
	config.QPS = cmp.Or(config.QPS, -1)
	client, clientErr := dynamic.NewForConfig(config)
	if err := errors.Join(labelErr, fieldErr, clientErr); err != nil {
		return nil, err
	}
	return &apiSource{
		mapper: m, client: client.Resource(api.Resource), namespace: api.Namespace, labels: byLabel, fields: byField,
		currency: newCurrency(), reads: semaphore.NewWeighted(maxReads), rangeReads: semaphore.NewWeighted(maxRangeReads),
		replays: rate.NewLimiter(rate.Every(replayEvery), replayBurst),
	}, nil
}

// selection is a part of the source, and the options that ask for it.
type selection struct {
	client  dynamic.ResourceInterface
	options metav1.ListOptions
}

// selectRange reports false if the source can have nothing in a range of the view.
func (s *apiSource) selectRange(r storage.Range) (selection, bool) {
	scope, ok := s.mapper.sourceScope(apiPrefix, r)
	if !ok || !s.reaches(cmp.Or(scope.Namespace, s.namespace)) {
		return selection{}, false
	}
	byField := s.fields
	if scope.Name != "" {
		byName := fields.OneTermEqualSelector("metadata.name", scope.Name)
		byField = fields.AndSelectors(slices.DeleteFunc([]fields.Selector{byName, byField}, fields.Selector.Empty)...)
	}
	options := metav1.ListOptions{LabelSelector: s.labels.String(), FieldSelector: byField.String()}
	return selection{s.client.Namespace(cmp.Or(scope.Namespace, s.namespace)), options}, true
}

func (s *apiSource) reaches(namespace string) bool {
	return s.namespace == "" || namespace == s.namespace
}

// selectAll is the whole view's part.
func (s *apiSource) selectAll() (selection, error) {
	all, ok := s.selectRange(storage.Range{Key: apiPrefix + "/", Recursive: true})
	if !ok {
		return all, errors.New("the view's Rename leads to no namespace that its API has")
	}
	return all, nil
}

// item returns what a source object is in the view, which may be an absence. It
// reports false for one that has no key there. It takes the object over.
func (s *apiSource) item(source *unstructured.Unstructured) (storage.Item, bool) {
	id, ok := s.mapper.servedID(idOf(source))
	if !ok {
		return storage.Item{}, false
	}
	text, _ := source.MarshalJSON() // It has come from JSON.
	managed := takeManagedFields(source, s.mapper.resource)
	item := s.mapper.serveAt(apiPrefix, id, source)
	item.Size = len(text)
	item.Revision, _ = strconv.ParseInt(source.GetResourceVersion(), 10, 64) // A dry run has none.
	if item.Object != nil {
		served, _ := meta.Accessor(item.Object)
		inherit(served, source)
		served.SetManagedFields(managed)
	}
	return item, true
}

// inherit gives a served object the metadata that only the source can know.
func inherit(served, source metav1.Object) {
	served.SetResourceVersion(source.GetResourceVersion())
	served.SetUID(cmp.Or(served.GetUID(), source.GetUID()))
	served.SetGeneration(cmp.Or(served.GetGeneration(), source.GetGeneration()))
	served.SetCreationTimestamp(cmp.Or(served.GetCreationTimestamp(), source.GetCreationTimestamp()))
	if served.GetDeletionTimestamp() == nil {
		served.SetDeletionTimestamp(source.GetDeletionTimestamp())
		served.SetDeletionGracePeriodSeconds(source.GetDeletionGracePeriodSeconds())
	}
}

func parseRevision(resourceVersion string) (int64, error) {
	revision, err := strconv.ParseInt(resourceVersion, 10, 64)
	if err != nil || revision <= 0 {
		return 0, fmt.Errorf("the source's resource version %q is no positive number; FromListerWatcher can serve such a source", resourceVersion)
	}
	return revision, nil
}

// readError puts an error of the source in the contract's terms. None of the
// source's own statuses may reach a client, who would take it for the view's.
func (s *apiSource) readError(ctx context.Context, err error) error {
	switch {
	case err == nil || ctx.Err() != nil:
		return cmp.Or(ctx.Err(), err)
	case apierrors.IsResourceExpired(err) || apierrors.IsGone(err):
		return storage.ErrCompacted
	case apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge):
		return storage.ErrFutureRevision
	}
	_ = s.mapper.report(ctx, err)
	if apierrors.IsTooManyRequests(err) {
		return apierrors.NewTooManyRequests(fmt.Sprintf("the source of %s is busy", s.mapper.resource), 1)
	}
	return apierrors.NewServiceUnavailable(fmt.Sprintf("the source of %s cannot be read; the server's log has the cause", s.mapper.resource))
}
