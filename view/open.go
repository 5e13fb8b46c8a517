package view

// This file opens a view's source, directly or through an engine, and puts a cache in front of it.

import (
	"cmp"
	"context"
	"errors"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/kube"
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/serve"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/api"
	"github.com/freshet-io/freshet/view/internal/join"
	"github.com/freshet-io/freshet/view/internal/memstore"
	"github.com/freshet-io/freshet/view/internal/metadata"
	"github.com/freshet-io/freshet/view/internal/source"
)

// serverConfig describes the server of an opened source.
func serverConfig(served *source.Served, opened source.Opened) serve.Config {
	gates := kube.ReadGates()
	// An API is compared with the cache whenever its watch ends, and a source in memory loses no event.
	gates.PeriodicCheck = gates.PeriodicCheck && opened.Metadata == nil && !opened.HoldsObjects
	return serve.Config{New: served.New, Cache: cache.Config{
		Source: opened.Source, Features: opened.Features, ResourcePrefix: opened.Prefix,
		GetAttrs: served.Attrs, Metrics: served.Metrics, Gates: gates, DecodedObjects: opened.HoldsObjects,
	}}
}

// newServer starts the server of an opened source. byMetadata is nil unless the source has Metadata.
func newServer(config serve.Config, opened source.Opened) (_ *serve.Server, byMetadata *metadata.Reader) {
	if opened.Metadata != nil {
		config.NewSourceReader = func(c *cache.Cache, running *group.Group) serve.SourceReader {
			byMetadata = metadata.NewReader(opened.Metadata, c, running)
			return byMetadata
		}
	}
	server := serve.New(config)
	return server, byMetadata
}

func identity[S any](original S) (runtime.Object, error) {
	obj, _ := any(original).(runtime.Object)
	return obj, nil
}

// verbatim returns the source for engines to read. filter may be nil, and historyBytes zero.
func (s Source[S]) verbatim(name schema.GroupResource, filter func(S) bool, historyBytes int64) *join.Source {
	if s.shared != nil {
		return s.shared
	}
	return &join.Source{Name: name.String(), Open: func() (cached join.Cached, err error) {
		if s.open == nil || name.Resource == "" {
			return cached, errors.New("a shared source needs a name and a Source")
		}
		served := &source.Served{
			Resource: name, Verbatim: true, Restricted: true, Attrs: source.WithNames(nil),
			New:     func() runtime.Object { return &metav1.PartialObjectMetadata{} },
			Metrics: monitor.OpenView(name, func() time.Duration { return cached.LastSync.Age() }),
		}
		running := group.New()
		cached.Opened, err = s.open(&source.Mapper[S]{Served: served, Filter: filter, Convert: identity[S]}, running)
		if err != nil {
			running.Close()
			served.Metrics.Close()
			return cached, err
		}
		config := serverConfig(served, cached.Opened)
		config.Running, config.Cache.HistoryBytes = running, historyBytes
		cached.Server, cached.ByMetadata = newServer(config, cached.Opened)
		return cached, nil
	}}
}

// open sets the view's opened, and whichever of remote, store and engine it has.
func open[S any](v *View, c *Config[S], m *source.Mapper[S], writer *api.Writer) (err error) {
	// Opening an API calls nothing. With an engine, it only converts and writes.
	if !c.needsFirst() || c.Source.isAPI {
		if v.opened, err = c.Source.open(m, v.running); err != nil {
			return err
		}
		if v.remote, _ = v.opened.Source.(*api.Source); v.remote != nil {
			v.remote.Writer, v.apiMapper = writer, converter[S]{v, c, m}.apiMapper
		}
	}
	if !c.hasJoins() && !c.followsAccess() {
		return nil
	}
	config := join.Config{
		Served: m.Served, Many: c.ConvertMany != nil, AnyNamespace: c.AnyNamespace, ServedID: m.ServedID, Writable: writer != nil,
		ConvertsJoined: c.ConvertJoined != nil && len(c.Joins) > 0, DecidesJoined: c.AccessJoined != nil,
		OneCounter: c.Revisions == HostRevisions, NoOrder: c.Revisions == OwnRevisions, OwnRevisions: c.AccessChanges != nil,
	}
	for _, j := range c.Joins {
		j.addTo(&config)
	}
	if c.needsFirst() {
		_, v.opened = memstore.New(m.Served, 0)
		own := schema.GroupResource{Group: c.Resource.Group, Resource: c.Resource.Resource + "/source"}
		config.First = c.Source.verbatim(own, m.Includes, c.HistoryBytes)
		config.Convert = converter[S]{v, c, m}.convert
	}
	config.Store = v.opened.Source.(*memstore.Store)
	if v.engine, err = join.Open(config); err != nil {
		return err
	}
	if c.AccessChanges != nil {
		context.AfterFunc(v.running.Context(), c.AccessChanges.trackers.Add(v.engine.Access))
	}
	return nil
}

// converter makes the served objects for an engine.
type converter[S any] struct {
	view   *View
	config *Config[S]
	mapper *source.Mapper[S]
}

func (c converter[S]) convert(lookup *join.Lookup, id types.NamespacedName, original storage.Item) ([]storage.Item, error) {
	if c.config.ConvertMany == nil {
		return c.convertOne(lookup, id, original), nil
	}
	if original.Err != nil {
		return nil, original.Err
	}
	return c.mapper.ServeMany(memstore.Prefix, original.Object, func(s S) ([]runtime.Object, error) {
		all, err := c.config.ConvertMany((*Lookup)(lookup), s)
		return all, cmp.Or(lookup.Err(), err)
	})
}

func (c converter[S]) convertOne(lookup *join.Lookup, id types.NamespacedName, original storage.Item) []storage.Item {
	id, inView := c.mapper.ServedID(id)
	if !inView {
		return nil
	}
	item := storage.Item{Err: original.Err}
	switch {
	case original.Err != nil:
	case c.view.remote != nil:
		item, _ = c.view.remote.ConvertWith(c.apiMapper(lookup), original.Object.(*unstructured.Unstructured))
	default:
		item = c.mapperWith(lookup).ServeAt(memstore.Prefix, id, original.Object)
	}
	item.Key = source.Key(memstore.Prefix, id)
	if c.view.remote == nil || c.view.remote.Writer == nil {
		item.Revision = 0 // Only a writer needs an event for a version that shows no difference.
	}
	return []storage.Item{item}
}

// mapperWith takes nil for a view without ConvertJoined.
func (c converter[S]) mapperWith(lookup *join.Lookup) *source.Mapper[S] {
	mapper := *c.mapper
	if c.config.ConvertJoined != nil {
		mapper.Convert = func(s S) (runtime.Object, error) { return c.config.convertJoined(lookup, s) }
	}
	return &mapper
}

type apiMapper = source.Mapper[*unstructured.Unstructured]

// apiMapper is mapperWith for a source that is an API.
func (c converter[S]) apiMapper(lookup *join.Lookup) *apiMapper {
	return any(c.mapperWith(lookup)).(*apiMapper)
}

func (c *Config[S]) convertJoined(lookup *join.Lookup, original S) (runtime.Object, error) {
	obj, err := c.ConvertJoined((*Lookup)(lookup), original)
	if err = cmp.Or(lookup.Err(), err); err == nil && obj == nil {
		err = source.ErrExcluded
	}
	return obj, err
}
