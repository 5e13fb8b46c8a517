package api

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
)

// Site says which garbage collector sees a source's objects.
type Site int

const (
	// OwnCluster has the view's group, so a collector sees the view too.
	OwnCluster Site = iota + 1
	// OtherCluster has a collector that does not see the view.
	OtherCluster
	// NoCluster is a server without an aggregator, and so without a collector.
	NoCluster
)

// siteLifetime is short, because the view may be registered at any time.
const siteLifetime = 10 * time.Second

// knownSite is the last answer.
type knownSite struct {
	Site  Site
	until time.Time
}

// Site says which collector sees the source's objects.
func (s *Source) Site(ctx context.Context) (Site, error) {
	if known := s.knownSite.Load(); known != nil && time.Now().Before(known.until) {
		return known.Site, nil
	}
	at, err := s.discoverSite(ctx)
	if err == nil {
		s.knownSite.Store(&knownSite{at, time.Now().Add(siteLifetime)})
	}
	return at, err
}

// discoverSite goes by the API groups that the source serves.
func (s *Source) discoverSite(ctx context.Context) (Site, error) {
	body, err := s.client.read(ctx, s.client.rest.Get().AbsPath("/apis"))
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return OtherCluster, nil // That loses nothing if it is wrong.
	}
	var list metav1.APIGroupList
	if err == nil {
		err = json.Unmarshal(body, &list)
	}
	if err != nil {
		return 0, s.readError(ctx, err)
	}
	groups := sets.New[string]()
	for _, group := range list.Groups {
		groups.Insert(group.Name)
	}
	switch {
	case !groups.Has("apiregistration.k8s.io"):
		return NoCluster, nil
	case groups.Has(s.mapper.Resource.Group):
		return OwnCluster, nil
	}
	return OtherCluster, nil
}

// isPodCluster reports whether a config names the cluster that this process runs in.
func isPodCluster(config *rest.Config) bool {
	return config.Host == "https://"+net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
}

// SharesOwners reports whether a client's owner reference surely means the same at the source.
// That the source has the view's group is no proof: each cluster of a fleet may have it.
func (s *Source) SharesOwners(at Site) bool {
	return s.sameCluster || at == NoCluster || at == OwnCluster && s.podCluster
}
