package joins

// This file has what a view costs its host.

import (
	"fmt"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// isProof tells the two calls of a proof, and a read of the revision, from all others.
func isProof(call *url.URL) bool {
	return call.Query().Has("watch") || call.Query().Get("fieldSelector") == "metadata.name=freshet-revision"
}

// awaitRest returns once a replica has made no call for longer than a proof takes.
func (r *replica) awaitRest(t *testing.T) {
	fixture.Eventually(t, "the replica is at rest", func() bool {
		time.Sleep(4 * time.Second)
		return len(r.takeCalls()) == 0
	})
}

func TestTheHostsWorkFollowsTheAnswer(t *testing.T) {
	t.Parallel()
	s := newService(startStockHost(t))
	for i := range 3 {
		s.put(widget, fmt.Sprint("v-", i), "uses=s")
	}
	s.put(setting, "s", "")
	s.load(part, 1100, func(i int) (string, string) { return fmt.Sprint("p", i), fmt.Sprint("of=v-", i/3) })
	s.start(0)
	callsOf := func(request func()) (calls []string) {
		s.replicas[0].takeCalls()
		s.touch()
		request()
		for _, call := range slices.DeleteFunc(s.replicas[0].takeCalls(), isProof) {
			calls = append(calls, resourceOf(call)+"?"+call.Query().Get("fieldSelector")+call.Query().Get("labelSelector"))
		}
		return calls
	}
	joined := []string{"settings?metadata.name=s", "parts?of=v-0"}
	require.ElementsMatch(t, append(joined, "widgets?metadata.name=v-0"), callsOf(func() { require.Contains(t, describe(s.get(0, "0")), "hint=+++") }))
	require.Subset(t, append(joined, "widgets?"), callsOf(func() {
		_, err := s.patch(0, "0", `{"labels":{"n":"1"}}`)
		require.NoError(t, err)
	}))

	for i := range 10 {
		s.put(widget, fmt.Sprint("v-more", i), "")
	}
	require.NotContains(t, callsOf(func() {
		page, err := s.apps(0).List(t.Context(), metav1.ListOptions{Limit: 1})
		require.NoError(t, err)
		require.EqualValues(t, 12, *page.GetRemainingItemCount())
	}), "parts?")
}

func TestProofsAreBoundedAndEndWithTheChanges(t *testing.T) {
	t.Parallel()
	s := newService(startStockHost(t))
	s.start(0)
	r := s.replicas[0]
	r.awaitRest(t)
	began := time.Now()
	for i := range 100 {
		s.put(widget, "v-a", fmt.Sprint("n=", i))
		s.put(inventory, "i", fmt.Sprint("n=", i))
		time.Sleep(30 * time.Millisecond)
	}
	calls, seconds := r.takeCalls(), int(time.Since(began).Seconds())+1
	// Both views share the settings.
	ofSettings := slices.DeleteFunc(calls, func(call *url.URL) bool {
		return resourceOf(call) != setting.resource().Resource || !call.Query().Has("watch")
	})
	require.NotEmpty(t, ofSettings)
	require.LessOrEqual(t, len(ofSettings), seconds)
	r.awaitRest(t)
}
