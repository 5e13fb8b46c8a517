package object

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

func newValue(pool *Pool) *Value {
	v := &Value{}
	pool.Hold(v, Item{Object: &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: "a", Labels: map[string]string{"k": "v"}}}})
	return v
}

// nameEncoder writes an object's name and then, like some real encoders, changes the object.
type nameEncoder struct {
	calls   atomic.Int64
	padding int
	err     error
}

func (e *nameEncoder) run(obj runtime.Object, id runtime.Identifier) (string, error) {
	var out strings.Builder
	err := obj.(runtime.CacheableObject).CacheEncode(id, func(obj runtime.Object, w io.Writer) error {
		e.calls.Add(1)
		_, err := io.WriteString(w, obj.(metav1.Object).GetName()+strings.Repeat(" ", e.padding))
		obj.(metav1.Object).SetName("spoiled")
		return errors.Join(err, e.err)
	}, &out)
	return out.String(), err
}

func (e *nameEncoder) expect(t *testing.T, obj runtime.Object, id runtime.Identifier, name string, calls int64) {
	t.Helper()
	got, err := e.run(obj, id)
	require.NoError(t, err)
	require.Equal(t, name, strings.TrimSpace(got))
	require.Equal(t, calls, e.calls.Load())
}

func TestWatchersShareAnEncodingForAWhile(t *testing.T) {
	pool := NewPool(Config{})
	var (
		encoder  nameEncoder
		watchers sync.WaitGroup
	)
	value := newValue(pool)
	for range 20 {
		watchers.Go(func() {
			got, err := encoder.run(pool.Handle(value, Event{}), "json")
			assert.NoError(t, err)
			assert.Equal(t, "a", got)
		})
	}
	watchers.Wait()
	encoder.expect(t, pool.Handle(value, Event{}), "json", "a", 1)
	encoder.expect(t, pool.Handle(value, Event{}), "protobuf", "a", 2)
	pool.Expire(time.Now().Add(recentLifetime), nil)
	require.Zero(t, pool.recent.heap())
	encoder.expect(t, pool.Handle(value, Event{}), "json", "a", 3)
}

func TestEncodingsStayWithinTheBudget(t *testing.T) {
	pool := NewPool(Config{})
	encoder := nameEncoder{padding: recentBudget / 4}
	first := newValue(pool)
	encoder.expect(t, pool.Handle(first, Event{}), "json", "a", 1)
	for i := range int64(4) {
		encoder.expect(t, pool.Handle(newValue(pool), Event{}), "json", "a", 2+i)
	}
	require.LessOrEqual(t, pool.recent.heap(), recentBudget)
	require.Nil(t, first.recent.Load())
}

func TestFailuresAreNotShared(t *testing.T) {
	pool := NewPool(Config{})
	value := newValue(pool)
	encoder := nameEncoder{err: errors.New("the webhook is down")}
	_, err := encoder.run(pool.Handle(value, Event{}), "json")
	require.ErrorIs(t, err, encoder.err)

	encoder = nameEncoder{}
	encoder.expect(t, pool.Handle(value, Event{}), "json", "a", 1)
	encoder.expect(t, pool.Handle(value, Event{}), "json", "a", 1)
}

func TestATableRowIsSharedOnlyWhileItsEventIsLive(t *testing.T) {
	const table = `{"target":"meta.k8s.io/v1, Kind=Table"}`
	pool := NewPool(Config{})
	value := newValue(pool)
	var encoder nameEncoder
	for range 100 {
		encoder.expect(t, pool.Handle(value, Event{Origin: Live}), table, "a", 1)
	}
	encoder.expect(t, pool.Handle(value, Event{Origin: Replayed}), table, "a", 2)
	encoder.expect(t, pool.Handle(value, Event{Origin: Initial}), table, "a", 3)
	encoder.expect(t, pool.Handle(value, Event{Origin: Initial}), table, "a", 4)
}

func TestLiveEventsThatAreEditedAlikeShareAnEncoding(t *testing.T) {
	pool := NewPool(Config{})
	value := newValue(pool)
	var encoder nameEncoder
	renamed := func(name string) runtime.Object {
		handle := pool.Handle(value, Event{})
		handle.(metav1.Object).SetName(name)
		return handle
	}
	encoder.expect(t, renamed("b"), "json", "b", 1)
	encoder.expect(t, renamed("b"), "json", "b", 1)
	for i := range int64(3 * maxEncodings) {
		encoder.expect(t, renamed(fmt.Sprint(i)), "json", fmt.Sprint(i), 2+i)
	}
	_, held := value.findEncoding(&encodingKey{})
	require.Equal(t, maxEncodings, held)
}

func TestAHandleNeverChangesTheValue(t *testing.T) {
	pool := NewPool(Config{})
	var encoder nameEncoder
	value := newValue(pool)
	handle := pool.Handle(value, Event{})
	encoder.expect(t, handle, "json", "a", 1)
	handle.(metav1.Object).GetLabels()["k"] = "changed"
	handle.(runtime.CacheableObject).GetObject().(metav1.Object).GetLabels()["k"] = "changed"
	handle.(metav1.Object).SetName("b")
	encoder.expect(t, handle, "json", "b", 2)
	encoder.expect(t, pool.Handle(value, Event{}), "json", "a", 2)
	require.Equal(t, newValue(pool).Copy(), value.Copy())
}

func TestAnEditThroughAGetterShowsWhereUpstreamsObjectIsTheCallersOwn(t *testing.T) {
	pool := NewPool(Config{})
	value := newValue(pool)
	for _, own := range []runtime.Object{
		pool.Handle(value, Event{Origin: Live}).DeepCopyObject(), pool.Handle(value, Event{Origin: Initial}), pool.Handle(value, Event{Origin: Replayed}),
	} {
		delete(own.(metav1.Object).GetLabels(), "k")
		require.Empty(t, own.(runtime.CacheableObject).GetObject().(metav1.Object).GetLabels())
	}
	require.Equal(t, newValue(pool).Copy(), value.Copy())
}

func TestALoneWatchListHoldsNoEncodingOfWhatDoesNotPack(t *testing.T) {
	pool := NewPool(Config{})
	random := make([]byte, 8<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	value := &Value{}
	pool.Hold(value, Item{Object: &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: "a", GenerateName: string(random)}}})
	var encoder nameEncoder

	defer pool.SendingInitial()()
	encoder.expect(t, pool.Handle(value, Event{Origin: Initial}), "json", "a", 1)
	require.Zero(t, pool.recent.heap())

	defer pool.SendingInitial()()
	encoder.expect(t, pool.Handle(value, Event{Origin: Initial}), "json", "a", 2)
	encoder.expect(t, pool.Handle(value, Event{Origin: Initial}), "json", "a", 2)
}

func TestDataThatDoesNotPackIsRarelyTriedUntilSomeDoes(t *testing.T) {
	pool, random := NewPool(Config{}), rand.NewChaCha8([32]byte{})
	for range 10 * maxMisses {
		noise := make([]byte, 8<<10)
		_, _ = random.Read(noise)
		pool.Hold(&Value{}, Item{Object: &corev1.Secret{Data: map[string][]byte{"key": noise}}})
	}
	require.Less(t, pool.packedBytes.Load(), int64(3*maxMisses*8<<10))
	for range tryEvery {
		newValue(pool)
	}
	require.True(t, newValue(pool).IsPacked())
}
