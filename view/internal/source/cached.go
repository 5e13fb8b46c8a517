package source

import (
	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/cache"
	"github.com/freshet-io/freshet/internal/kube"
	"github.com/freshet-io/freshet/internal/serve"
	"github.com/freshet-io/freshet/view/internal/metadata"
)

// Cached is an open source with a cache in front of it.
type Cached struct {
	Opened
	Server *serve.Server
	// ByMetadata reads the source through Opened.Metadata. It is nil for a source without Metadata.
	ByMetadata *metadata.Reader
}

// ServerConfig returns the default configuration for Start.
func (c *Cached) ServerConfig(served *Served) serve.Config {
	gates := kube.ReadGates()
	// An API is compared with the cache whenever its watch ends, and a source in memory loses no event.
	gates.PeriodicCheck = gates.PeriodicCheck && c.Metadata == nil && !c.HoldsObjects
	return serve.Config{New: served.New, Cache: cache.Config{
		Source: c.Source, Features: c.Features, ResourcePrefix: c.Prefix,
		GetAttrs: served.Attrs, Metrics: served.Metrics, Gates: gates, DecodedObjects: c.HoldsObjects,
	}}
}

// Start sets Server and ByMetadata. The cache fills in the background.
func (c *Cached) Start(config serve.Config) {
	if c.Metadata != nil {
		config.NewSourceReader = func(filled *cache.Cache, running *group.Group) serve.SourceReader {
			c.ByMetadata = metadata.NewReader(c.Metadata, filled, running)
			return c.ByMetadata
		}
	}
	c.Server = serve.New(config)
}
