package informer_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/freshet-io/freshet/informer"
	testapi "github.com/freshet-io/freshet/internal/testkit/api"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
)

// replica is a pod whose workload has text of its own, which no dictionary has room for.
func replica(number, workload int, generated bool) *corev1.Pod {
	p := testapi.Pod(number, workload)
	p.Name = fmt.Sprint("pod-", number)
	if generated {
		p.GenerateName = fmt.Sprint("workload-", workload)
	}
	return p
}

// heapOf returns what an informer holds after its source has gone through some changes.
func heapOf(t *testing.T, changes func(put func(*corev1.Pod))) (bytes float64) {
	synctest.Test(t, func(t *testing.T) {
		api := newSource("typed", true)
		packed := informer.New(api, api.example(), 0, cache.Indexers{})
		run(t, packed)
		changes(func(p *corev1.Pod) {
			api.put(p)
			synctest.Wait()
		})
		with := fixture.LiveHeap()
		require.NoError(t, packed.GetStore().Replace(nil, ""))
		bytes = float64(with - fixture.LiveHeap())
	})
	return bytes
}

// What is common to these is too much for a base, but a dictionary can take it.
func TestAFamilyThatHardlyCompressesIsPackedAllTheSame(t *testing.T) {
	common := make([]byte, 8000)
	_, _ = rand.NewChaCha8([32]byte{}).Read(common)
	heap := func(generated bool) float64 {
		return heapOf(t, func(put func(*corev1.Pod)) {
			for i := range 2000 {
				p := replica(i, 0, generated)
				p.Annotations = map[string]string{}
				for part := range slices.Chunk(common, 500) {
					p.Annotations[fmt.Sprint(len(p.Annotations))] = string(part)
				}
				put(p)
			}
		})
	}
	require.Less(t, heap(true)/heap(false), 1.1)
}

func TestWhatAFamilyTakes(t *testing.T) {
	const pods = 2000
	for name, c := range map[string]struct {
		perWorkload int
		// edit, unless nil, makes a second version of each pod.
		edit func(p *corev1.Pod, number int)
		// most is a share of the heap that the same pods take without a generateName.
		most float64
	}{
		"ten of a workload, each updated in random order": {10, func(p *corev1.Pod, _ int) { p.Status.Phase = corev1.PodFailed }, 0.4},
		"one of each workload":                            {1, nil, 1.1},
		"one of each, updated to be barely like its base": {1, func(p *corev1.Pod, number int) {
			copy(p.Spec.Containers[0].Env[:20], testapi.Pod(0, pods+number).Spec.Containers[0].Env)
		}, 1.5},
		"one of each, updated to be unlike its base": {1, func(p *corev1.Pod, number int) { p.Spec = testapi.Pod(0, pods+number).Spec }, 1.1},
		"one of each, updated to be much smaller":    {1, func(p *corev1.Pod, _ int) { p.Spec.Containers, p.ManagedFields = nil, nil }, 1.3},
	} {
		t.Run(name, func(t *testing.T) {
			heap := func(generated bool) float64 {
				return heapOf(t, func(put func(*corev1.Pod)) {
					random := rand.New(rand.NewPCG(1, 0))
					for _, i := range random.Perm(pods) {
						put(replica(i, i/c.perWorkload, generated))
					}
					for _, i := range random.Perm(pods) {
						if p := replica(i, i/c.perWorkload, generated); c.edit != nil {
							c.edit(p, i)
							put(p)
						}
					}
				})
			}
			share := heap(true) / heap(false)
			t.Log(share)
			require.Less(t, share, c.most)
		})
	}
}
