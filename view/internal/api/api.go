// Package api is a view's source that is a resource of another Kubernetes API.
package api

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/feature"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/source"
)

const (
	// Prefix starts each key.
	Prefix = "/api"
	// maxRangeReads is below maxReads, so that slow lists leave room for gets and writes.
	maxRangeReads = 12
)

// Config has the fields of view.API that concern the calls.
type Config struct {
	Config                       *rest.Config
	Resource                     schema.GroupVersionResource
	Namespace                    string
	LabelSelector, FieldSelector string
}

// Source is an API as seen through a mapper. It is safe for concurrent use.
type Source struct {
	mapper *source.Mapper[*unstructured.Unstructured]
	client *client
	// namespace and name are each empty, or that of every object in the view.
	namespace, name string
	labels          labels.Selector
	fields          fields.Selector
	lastSync        *source.LastSync
	// Writer is nil, unless the view is writable. It must be set before the first conversion.
	Writer *Writer

	rangeReads *semaphore.Weighted
	replays    *rate.Limiter
	// These say when a call that was refused may be tried again, in Unix seconds.
	noWatchListUntil, noGetUntil atomic.Int64
	// hasNamespaces says that an object with a namespace has been seen.
	hasNamespaces atomic.Bool
	// sharesRevisions says that the source has given several events one revision, as a joined view does.
	sharesRevisions atomic.Bool
	// proofsLeft is how many more proofs may fail, before the source counts as one that sends no bookmarks.
	proofsLeft atomic.Int64
	// provingAt is the revision that the last proof has read, and silentAt is source.Opened's.
	provingAt, silentAt atomic.Int64
}

// Open does not call the API. The result's Source is a *Source.
func Open(api Config, m *source.Mapper[*unstructured.Unstructured]) (source.Opened, error) {
	if api.Config == nil || api.Resource.Version == "" || api.Resource.Resource == "" || !source.IsNamespace(api.Namespace) {
		return source.Opened{}, errors.New("an API needs Config, a Resource with its version, and a valid Namespace or none")
	}
	byLabel, labelErr := labels.Parse(api.LabelSelector)
	byField, fieldErr := fields.ParseSelector(api.FieldSelector)
	calls, clientErr := newClient(api)
	if err := errors.Join(labelErr, fieldErr, clientErr); err != nil {
		return source.Opened{}, err
	}
	namespace, _ := byField.RequiresExactMatch("metadata.namespace")
	name, _ := byField.RequiresExactMatch("metadata.name")
	s := &Source{
		mapper: m, client: calls, namespace: cmp.Or(api.Namespace, namespace), name: name, labels: byLabel, fields: byField,
		lastSync: source.NewLastSync(), rangeReads: semaphore.NewWeighted(maxRangeReads),
		replays: rate.NewLimiter(rate.Every(replayEvery), replayBurst),
	}
	s.proofsLeft.Store(firstProofs)
	features := &feature.Checker{}
	features.SetRequestWatchProgress(feature.Status{State: feature.Unsupported, Reason: "a Kubernetes API takes no progress request"})
	return source.Opened{
		Source: s, Prefix: Prefix, Features: features, LastSync: s.lastSync, Metadata: s,
		Counter: source.Counter{Host: api.Config.Host}, ReportsProgress: func() bool { return s.proofsLeft.Load() > 0 }, SilentAt: s.silentAt.Load,
	}, nil
}

// selectRange reports false if the source can have nothing in a range of the view.
// name, unless empty, narrows the range to the objects that are served under it.
func (s *Source) selectRange(r storage.Range, name string) (selection, bool) {
	scope, ok := s.mapper.SourceScope(Prefix, r)
	if ok && name != "" {
		scope.Name, ok = s.mapper.Rename.Name.ToSource(name)
	}
	namespace := cmp.Or(scope.Namespace, s.namespace)
	if !ok || !s.Reaches(namespace) || s.name != "" && scope.Name != "" && scope.Name != s.name {
		return selection{}, false
	}
	byField := s.fields
	if scope.Name != "" {
		byName := fields.OneTermEqualSelector("metadata.name", scope.Name)
		byField = fields.AndSelectors(slices.DeleteFunc([]fields.Selector{byName, byField}, fields.Selector.Empty)...)
	}
	return selection{namespace: namespace, options: metav1.ListOptions{LabelSelector: s.labels.String(), FieldSelector: byField.String()}}, true
}

// Reaches reports whether the source covers a namespace of its own.
func (s *Source) Reaches(namespace string) bool {
	return s.namespace == "" || namespace == s.namespace
}

// selectAll is the whole view's part.
func (s *Source) selectAll() (selection, error) {
	all, ok := s.selectRange(storage.Range{Key: Prefix + "/", Recursive: true}, "")
	if !ok {
		return all, errors.New("the view's Rename leads to no namespace that its API has")
	}
	return all, nil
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
func (s *Source) readError(ctx context.Context, err error) error {
	switch {
	case err == nil || ctx.Err() != nil:
		return cmp.Or(ctx.Err(), err)
	case apierrors.IsResourceExpired(err) || apierrors.IsGone(err):
		return storage.ErrCompacted
	case apierrors.HasStatusCause(err, metav1.CauseTypeResourceVersionTooLarge):
		return storage.ErrFutureRevision
	}
	_ = s.mapper.Report(ctx, fmt.Errorf("reading %s: %w", s.client.resource.GroupResource(), err))
	if apierrors.IsTooManyRequests(err) {
		pause, _ := apierrors.SuggestsClientDelay(err)
		return apierrors.NewTooManyRequests(fmt.Sprintf("the source of %s is busy", s.mapper.Resource), max(pause, 1))
	}
	return apierrors.NewServiceUnavailable(fmt.Sprintf("the source of %s cannot be read; the server's log has the cause", s.mapper.Resource))
}
