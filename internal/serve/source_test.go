package serve_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/apis/example"

	"github.com/freshet-io/freshet/internal/base/group"
	"github.com/freshet-io/freshet/internal/testkit/fixture"
	"github.com/freshet-io/freshet/storage"
)

// memory is a source of pods with a history, for tests in a synctest bubble. Its
// revisions are the indexes of history.
type memory struct {
	mu        sync.Mutex
	history   [][]version
	newest    map[string]version
	compacted int64
	changed   chan struct{}
	feeds     []*memoryFeed
	faults    faults
	calls     calls
	// reading counts the snapshots under way.
	reading atomic.Int64
	// size is the stored size of each pod.
	size int
}

// version is what a revision did to a key. A deletion has no pod.
type version struct {
	key      string
	pod      *example.Pod
	revision int64
	// previous has no pod for a creation.
	previous *version
	// lost hides it from feeds.
	lost bool
}

// faults says how the source misbehaves.
type faults struct {
	// held stops the feeds' deliveries.
	held bool
	// dropsProgress drops progress requests.
	dropsProgress bool
	// unreadable has the ids of the pods that cannot be decoded.
	unreadable map[string]bool
	// Each of these calls takes so long.
	snapshot, revision, retry, stamps time.Duration
	// trailing is how far the revision that is reported lies behind the real one.
	trailing int64
	// refusal, unless nil, decides whether a replay is refused.
	refusal func(storage.FeedOptions) error
	// stampsErr fails each comparison.
	stampsErr error
}

// calls counts what the source has been asked.
type calls struct{ revisions, snapshots, stamps, feeds, replays, progress, retries int }

func newMemory() *memory {
	return &memory{size: 100, newest: map[string]version{}, history: make([][]version, 2), changed: make(chan struct{}), faults: faults{unreadable: map[string]bool{}}}
}

// change runs f under the lock, and then wakes the feeds.
func (m *memory) change(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
	close(m.changed)
	m.changed = make(chan struct{})
}

func (m *memory) fail(f func(*faults)) { m.change(func() { f(&m.faults) }) }

func (m *memory) counted() calls {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.calls
}

func (m *memory) head() int64 { return int64(len(m.history) - 1) }

// commit makes one revision, and returns its resource version.
func (m *memory) commit(versions ...version) (resourceVersion string) {
	m.change(func() {
		for i := range versions {
			v := &versions[i]
			v.revision = m.head() + 1
			v.previous = new(m.newest[v.key])
			m.newest[v.key] = *v
		}
		m.history = append(m.history, versions)
		resourceVersion = fmt.Sprint(m.head())
	})
	return resourceVersion
}

// put writes pods in one revision. Without any, that is a write elsewhere.
func (m *memory) put(labels string, ids ...string) string {
	var versions []version
	for _, id := range ids {
		versions = append(versions, version{key: "/pods/" + id, pod: fixture.Pod(id, labels)})
	}
	return m.commit(versions...)
}

func (m *memory) remove(id string) string { return m.commit(version{key: "/pods/" + id}) }

// lose deletes a pod, and tells no feed.
func (m *memory) lose(id string) { m.commit(version{key: "/pods/" + id, lost: true}) }

// compact drops all history.
func (m *memory) compact() { m.change(func() { m.compacted = m.head() }) }

// cut ends the open feeds.
func (m *memory) cut() {
	m.change(func() {
		for _, f := range m.feeds {
			f.cancel(errors.New("the feed was cut"))
		}
	})
}

// at returns the content at a revision. The caller holds the lock.
func (m *memory) at(revision int64) map[string]version {
	state := map[string]version{}
	for _, versions := range m.history[:revision+1] {
		for _, v := range versions {
			state[v.key] = v
		}
	}
	maps.DeleteFunc(state, func(_ string, v version) bool { return v.pod == nil })
	return state
}

// item decodes a version. The caller holds the lock.
func (m *memory) item(v version) *storage.Item {
	if v.pod == nil {
		return nil
	}
	item := &storage.Item{Stamp: storage.Stamp{Key: v.key, Revision: v.revision, Checksum: crc32.ChecksumIEEE([]byte(v.key))}, Size: m.size}
	if !m.faults.unreadable[strings.TrimPrefix(v.key, "/pods/")] {
		pod := v.pod.DeepCopy()
		pod.ResourceVersion = fmt.Sprint(v.revision)
		item.Object = pod
		return item
	}
	item.Err = fmt.Errorf("%s cannot be decoded", v.key)
	item.Retry = func(ctx context.Context) storage.Item {
		m.call(ctx, &m.calls.retries, &m.faults.retry)
		m.mu.Lock()
		defer m.mu.Unlock()
		return *m.item(v)
	}
	return item
}

// call counts a call, and lets it take its time.
func (m *memory) call(ctx context.Context, count *int, takes *time.Duration) {
	m.mu.Lock()
	*count++
	pause := *takes
	m.mu.Unlock()
	if pause > 0 {
		group.Sleep(ctx, pause)
	}
}

func (m *memory) CompactRevision() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.compacted
}

func (m *memory) GetCurrentResourceVersion(ctx context.Context) (uint64, error) {
	m.mu.Lock()
	current := m.head() - m.faults.trailing
	m.mu.Unlock()
	m.call(ctx, &m.calls.revisions, &m.faults.revision)
	return uint64(current), ctx.Err()
}

// read returns the items of a range, and their revision.
func (m *memory) read(r storage.Range, revision int64) (items []storage.Item, _ int64, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	revision = cmp.Or(revision, m.head())
	switch {
	case revision < m.compacted:
		return nil, 0, storage.ErrCompacted
	case revision > m.head():
		return nil, 0, storage.ErrFutureRevision
	}
	state := m.at(revision)
	for _, key := range slices.Sorted(maps.Keys(state)) {
		if r.Contains(key) {
			items = append(items, *m.item(state[key]))
		}
	}
	return items, revision, nil
}

func (m *memory) Snapshot(ctx context.Context, r storage.Range, revision int64, visit func(storage.Item) error) (int64, error) {
	items, revision, err := m.read(r, revision)
	m.reading.Add(1)
	defer m.reading.Add(-1)
	m.call(ctx, &m.calls.snapshots, &m.faults.snapshot)
	for _, item := range items {
		if err := visit(item); err != nil {
			return 0, err
		}
	}
	return revision, cmp.Or(err, ctx.Err())
}

func (m *memory) Stamps(ctx context.Context, r storage.Range, opts storage.StampOptions, visit func(storage.Stamp) error) error {
	items, _, err := m.read(r, opts.Revision)
	m.call(ctx, &m.calls.stamps, &m.faults.stamps)
	m.mu.Lock()
	err = cmp.Or(m.faults.stampsErr, err, ctx.Err())
	m.mu.Unlock()
	if err != nil {
		return err
	}
	for _, item := range items {
		if err := visit(item.Stamp); err != nil {
			return err
		}
	}
	return nil
}
