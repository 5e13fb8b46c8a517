package joins

// This file has two replicas of the views, and the balancer in front of them.

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/freshet-io/freshet/integration/gadgets"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/view"
)

// service is two replicas of both views.
type service struct {
	*host
	replicas [2]*replica
	turn     atomic.Int64
	// startedAt is the host's revision when a replica last became ready.
	startedAt atomic.Int64

	// These two, unless nil, change the replicas that start from then on.
	adjust    func(*gadgets.Config)
	adjustAPI func(kind, *view.API)
}

// replica keeps its faults across a restart.
type replica struct {
	// server is nil while the replica is down.
	server atomic.Pointer[backend]
	// delays has how late the watches of each resource are. away has the resources for which the host answers 503.
	delays, away sync.Map
	// held is locked while no watch gets an event.
	held sync.RWMutex
	// before, unless nil, sees each call to the host.
	before atomic.Pointer[func(*http.Request)]
	// elsewhere is nil, or where new calls to the host go.
	elsewhere atomic.Pointer[backend]

	mu sync.Mutex
	// calls has those to the host.
	calls []*url.URL
}

type backend struct {
	gadgets.Server
	transport http.RoundTripper
}

// send takes the request over.
func (b *backend) send(req *http.Request) (*http.Response, error) {
	req.URL.Host = strings.TrimPrefix(b.URL, "https://")
	return b.transport.RoundTrip(req)
}

func newService(h *host) *service { return &service{host: h, replicas: [2]*replica{{}, {}}} }

func startService(h *host) *service { return newService(h).startAll() }

func (s *service) startAll() *service {
	s.start(0)
	s.start(1)
	return s
}

func (s *service) stop(i int) { s.replicas[i].server.Swap(nil).Stop() }

func label(obj *object, key string) string { return obj.GetLabels()[key] }

func (s *service) start(i int) {
	r := s.replicas[i]
	config := rest.CopyConfig(s.config)
	config.Wrap(r.towardsHost)
	of := func(k kind) view.Source[*object] {
		api := view.API{Config: config, Resource: k.resource()}
		if s.adjustAPI != nil {
			s.adjustAPI(k, &api)
		}
		return view.FromAPI(api)
	}
	share := func(k kind) *view.Shared[*object] { return view.Share(k.resource().GroupResource(), of(k)) }
	settings, parts := share(setting), share(part).IndexByLabel("of")
	bindings := share(binding).Index(func(b *object) []string { return []string{label(b, "user")} })
	valueUsedBy := func(lookup *view.Lookup, user *object) string {
		if found, ok := settings.Get(lookup, user.GetNamespace(), label(user, "uses")); ok {
			return label(found, "value")
		}
		return ""
	}
	access := func(ctx context.Context, lookup *view.Lookup) (view.Visible, error) {
		who, known := apirequest.UserFrom(ctx)
		if !known {
			return nil, apierrors.NewUnauthorized("the request has no user")
		}
		if who.GetName() == admin {
			return nil, nil
		}
		var teams []string
		for _, b := range bindings.Find(lookup, "", who.GetName()) {
			teams = append(teams, label(b, "team"))
		}
		return func(l labels.Labels, _ fields.Fields) bool { return slices.Contains(teams, l.Get("team")) }, nil
	}
	joined := gadgets.View(s.t, apps.Group, config, func(c *gadgets.Config, w *view.Writes) {
		c.Source, c.Joins, c.AccessJoined, c.Convert, w.Collectors = of(widget), []view.Join{settings, parts, bindings}, access, nil, view.NoneAtView
		c.ConvertJoined = func(lookup *view.Lookup, app *object) (runtime.Object, error) {
			served, err := gadgets.Convert(app)
			hint := valueUsedBy(lookup, app)
			for _, p := range parts.Find(lookup, app.GetNamespace(), app.GetName()) {
				hint += "+" + label(p, "value")
			}
			served.(*gadgets.Gadget).Spec.Hint = hint
			return served, err
		}
		if s.adjust != nil {
			s.adjust(c)
		}
	})
	many := gadgets.ReadOnly(s.t, sandboxes.Group, gadgets.Config{
		Source: of(inventory), Joins: []view.Join{settings, bindings}, AccessJoined: access,
		ConvertMany: func(lookup *view.Lookup, from *object) (all []runtime.Object, _ error) {
			for _, name := range label(from, "has") {
				g := &gadgets.Gadget{Spec: gadgets.Spec{Hint: from.GetName() + valueUsedBy(lookup, from)}}
				g.Namespace, g.Name, g.Labels = "ns", string(name), map[string]string{"team": label(from, "team")}
				all = append(all, g)
			}
			return all, nil
		},
	})
	server := gadgets.Serve(s.t, joined, many)
	transport, err := rest.TransportFor(server.Config)
	require.NoError(s.t, err)
	s.startedAt.Store(s.revision())
	r.server.Store(&backend{server, transport})
}

// resourceOf takes the URL of a call for a collection or an object.
func resourceOf(call *url.URL) string {
	if at := path.Base(path.Dir(call.Path)); slices.ContainsFunc(kinds, func(k kind) bool { return k.resource().Resource == at }) {
		return at
	}
	return path.Base(call.Path)
}

func (r *replica) towardsHost(next http.RoundTripper) http.RoundTripper {
	return fixture.RoundTripper(func(req *http.Request) (*http.Response, error) {
		r.mu.Lock()
		r.calls = append(r.calls, req.URL)
		r.mu.Unlock()
		if before := r.before.Load(); before != nil {
			(*before)(req)
		}
		resource := resourceOf(req.URL)
		if _, away := r.away.Load(resource); away {
			return &http.Response{StatusCode: http.StatusServiceUnavailable, Body: http.NoBody}, nil
		}
		if to := r.elsewhere.Load(); to != nil {
			req = req.Clone(req.Context())
			req.Header.Del("Authorization")
			return to.send(req)
		}
		response, err := next.RoundTrip(req)
		if err == nil && req.URL.Query().Has("watch") {
			response.Body = lateBody{response.Body, r, resource}
		}
		return response, err
	})
}

func (r *replica) redirect(t *testing.T, host *rest.Config) {
	transport, err := rest.TransportFor(host)
	require.NoError(t, err)
	r.elsewhere.Store(&backend{gadgets.Server{URL: host.Host}, transport})
}

// takeCalls returns those since the last time.
func (r *replica) takeCalls() (calls []*url.URL) {
	r.mu.Lock()
	defer r.mu.Unlock()
	calls, r.calls = r.calls, nil
	return calls
}

func (r *replica) delay(k kind, by time.Duration) { r.delays.Store(k.resource().Resource, by) }

// missing calls write while the replica gets no events. They arrive half a second after it returns, so the next request has to wait for them.
func (r *replica) missing(write func()) {
	r.held.Lock()
	defer time.AfterFunc(500*time.Millisecond, r.held.Unlock)
	write()
}

func (r *replica) awaitRelease() {
	r.held.RLock()
	defer r.held.RUnlock()
}

// lateBody is that of a watch. It breaks at the first event after its resource has gone away.
type lateBody struct {
	io.ReadCloser
	replica  *replica
	resource string
}

func (b lateBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.replica.awaitRelease()
	if delay, ok := b.replica.delays.Load(b.resource); ok {
		time.Sleep(delay.(time.Duration))
	}
	if _, away := b.replica.away.Load(b.resource); away {
		return 0, io.ErrUnexpectedEOF
	}
	return n, err
}

// inTurn stands for the balancer, where a replica's number is expected.
const inTurn = -1

// configFor returns a user's config for one replica, or for both in turn.
func (s *service) configFor(user string, which int) *rest.Config {
	return &rest.Config{Host: "https://127.0.0.1", QPS: -1, Transport: fixture.RoundTripper(func(req *http.Request) (*http.Response, error) {
		i := which
		if which == inTurn {
			i = int(s.turn.Add(1) % 2)
		}
		to := s.replicas[i].server.Load()
		if to == nil {
			to = s.replicas[1-i].server.Load()
		}
		if to == nil {
			return nil, io.ErrUnexpectedEOF
		}
		req = req.Clone(req.Context())
		req.Header.Set("X-Remote-User", user)
		return to.send(req)
	})}
}

func (s *service) via(which int, r reader) dynamic.ResourceInterface {
	return dynamic.NewForConfigOrDie(s.configFor(r.user, which)).Resource(r.resource).Namespace("ns")
}
