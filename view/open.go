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
	"github.com/freshet-io/freshet/internal/monitor"
	"github.com/freshet-io/freshet/internal/serve"
	"github.com/freshet-io/freshet/storage"
	"github.com/freshet-io/freshet/view/internal/api"
	"github.com/freshet-io/freshet/view/internal/join"
	"github.com/freshet-io/freshet/view/internal/memstore"
	"github.com/freshet-io/freshet/view/internal/source"
)

func identity[S any](original S) (runtime.Object, error) {
	obj, _ := any(original).(runtime.Object)
	return obj, nil
}

// verbatim returns the source for engines to read. filter may be nil, and historyBytes zero.
func (s Source[S]) verbatim(name schema.GroupResource, filter func(S) bool, historyBytes int64) *join.Source {
	if s.shared != nil {
		return s.shared
	}
	return &join.Source{Name: name.String(), Open: func() (cached source.Cached, err error) {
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
		config := cached.ServerConfig(served)
		config.Running, config.Cache.HistoryBytes = running, historyBytes
		cached.Start(config)
		return cached, nil
	}}
}

// pipeline takes a view's objects from their source to the view's cache.
type pipeline struct {
	cached source.Cached
	// remote and apiMapper are nil unless the objects come from an API.
	remote    *api.Source
	apiMapper func(*join.Lookup) *api.Mapper
	// engine is nil unless the view has joins, or access that can change.
	engine *join.Engine
}

// start begins to fill the cache.
func (p *pipeline) start(server serve.Config, running *group.Group) {
	if p.engine != nil {
		server.Cache.SpareRecords = 1 // A watch may resume in the middle of the last revision, however old that is.
	}
	p.cached.Start(server)
	if p.engine != nil {
		p.engine.Start(p.cached.Server.Cache(), running)
	}
}

// age says how old the state of the view's sources may be.
func (p *pipeline) age() time.Duration {
	if p.engine == nil {
		return p.cached.LastSync.Age()
	}
	return max(p.cached.LastSync.Age(), p.engine.Age())
}

// openPipeline opens a view's sources. writer is nil for a read-only view.
func openPipeline[S any](c *Config[S], m *source.Mapper[S], writer *api.Writer, running *group.Group) (p pipeline, err error) {
	// Opening an API calls nothing. With an engine, it only converts and writes.
	if !c.needsFirst() || c.Source.isAPI {
		if p.cached.Opened, err = c.Source.open(m, running); err != nil {
			return p, err
		}
		if p.remote, _ = p.cached.Source.(*api.Source); p.remote != nil {
			p.remote.Writer, p.apiMapper = writer, converter[S]{p.remote, c, m}.apiMapper
		}
	}
	if !c.hasJoins() && !c.followsAccess() {
		return p, nil
	}
	config := join.Config{
		Served: m.Served, Many: c.ConvertMany != nil, AnyNamespace: c.AnyNamespace, ServedID: m.ServedID, Writable: writer != nil,
		ConvertsJoined: c.ConvertJoined != nil && len(c.Joins) > 0, DecidesJoined: c.AccessJoined != nil,
		HostRevisions: c.Revisions == HostRevisions, OwnRevisions: c.Revisions == OwnRevisions, AccessChanges: c.AccessChanges != nil,
	}
	for _, j := range c.Joins {
		j.addTo(&config)
	}
	if c.needsFirst() {
		_, p.cached.Opened = memstore.New(m.Served, 0)
		own := schema.GroupResource{Group: c.Resource.Group, Resource: c.Resource.Resource + "/source"}
		config.First = c.Source.verbatim(own, m.Includes, c.HistoryBytes)
		config.Convert = converter[S]{p.remote, c, m}.convert
	}
	config.Store = p.cached.Source.(*memstore.Store)
	if p.engine, err = join.Open(config); err != nil {
		return p, err
	}
	if c.AccessChanges != nil {
		context.AfterFunc(running.Context(), c.AccessChanges.trackers.Add(p.engine.Access))
	}
	return p, nil
}

// converter makes the served objects for an engine.
type converter[S any] struct {
	// remote is nil unless the source is an API.
	remote *api.Source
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
	case c.remote != nil:
		item, _ = c.remote.ConvertWith(c.apiMapper(lookup), original.Object.(*unstructured.Unstructured))
	default:
		item = c.mapperWith(lookup).ServeAt(memstore.Prefix, id, original.Object)
	}
	item.Key = source.Key(memstore.Prefix, id)
	if c.remote == nil || c.remote.Writer == nil {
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

// apiMapper is mapperWith for a source that is an API.
func (c converter[S]) apiMapper(lookup *join.Lookup) *api.Mapper {
	return any(c.mapperWith(lookup)).(*api.Mapper)
}

func (c *Config[S]) convertJoined(lookup *join.Lookup, original S) (runtime.Object, error) {
	obj, err := c.ConvertJoined((*Lookup)(lookup), original)
	if err = cmp.Or(lookup.Err(), err); err == nil && obj == nil {
		err = source.ErrExcluded
	}
	return obj, err
}
