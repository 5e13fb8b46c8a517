package pack

import (
	"bytes"
	"encoding/json"
	"maps"
	"math"
	mathrand "math/rand"
	"math/rand/v2"
	"reflect"
	goruntime "runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
	"unique"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/apitesting/fuzzer"
	"k8s.io/apimachinery/pkg/api/resource"
	metafuzzer "k8s.io/apimachinery/pkg/apis/meta/fuzzer"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	"pgregory.net/rapid"
)

// odd has what Kubernetes' own types lack.
type odd struct {
	metav1.TypeMeta
	Small    int8
	Medium   uint16
	Single   float32
	Double   float64
	Nested   [][]byte
	Next     *odd
	Set      map[types.UID]struct{}
	Document any
	Object   runtime.Object
	Handle   unique.Handle[string]
	hidden   string

	Func   func()
	secret *int
}

func (o *odd) DeepCopyObject() runtime.Object { panic("packing must not call the user's code") }

var documents = rapid.Custom(func(t *rapid.T) document { return drawDocument(t, 0) })

func drawDocument(t *rapid.T, depth int) document {
	inner := rapid.Custom(func(t *rapid.T) document { return drawDocument(t, depth+1) })
	last := 7
	if depth == 4 {
		last = 5
	}
	switch rapid.IntRange(0, last).Draw(t, "kind") {
	case 0:
		return rapid.SampledFrom([]document{nil, true, false, "", 1.0, int64(1), 1, json.Number("1")}).Draw(t, "constant")
	case 1:
		return rapid.SampledFrom([]document{map[string]document(nil), map[string]document{}, []document(nil), []document{}}).Draw(t, "empty")
	case 2:
		return rapid.Int64().Draw(t, "int")
	case 3:
		return rapid.Float64().Draw(t, "float")
	case 4:
		return rapid.String().Draw(t, "string")
	case 5:
		return strings.Repeat("long", rapid.SampledFrom([]int{32, 5000, 20_000}).Draw(t, "length"))
	case 6:
		return rapid.SliceOfN(inner, 0, 4).Draw(t, "list")
	}
	return rapid.MapOfN(rapid.SampledFrom([]string{"", "a", "b", "ü"}), inner, 0, 4).Draw(t, "map")
}

func sharedObject(packed Bytes) runtime.Object {
	obj, _ := packed.SharedObject()
	return obj
}

func requireRoundTrip(t require.TestingT, c *Compressor, obj runtime.Object) {
	packed, heap := c.Object(obj)
	require.Positive(t, heap, "a %T was not packed", obj)
	for _, unpacked := range []runtime.Object{packed.Object(), sharedObject(packed)} {
		require.True(t, reflect.DeepEqual(obj, unpacked), "got %#v, want %#v", unpacked, obj)
	}
}

// A failure prints its seed, which -rapid.seed runs again.
func TestUnstructuredObjectsComeBackEqual(t *testing.T) {
	var c Compressor
	rapid.Check(t, func(t *rapid.T) {
		content := rapid.MapOf(rapid.String(), documents).Draw(t, "content")
		requireRoundTrip(t, &c, &unstructured.Unstructured{Object: content})
	})
}

func TestTypedObjectsComeBackEqual(t *testing.T) {
	var c Compressor
	kinds := slices.Sorted(maps.Keys(builtIn()))
	rapid.Check(t, func(t *rapid.T) {
		source := rapid.Int64().Draw(t, "content")
		filler := fuzzer.FuzzerFor(metafuzzer.Funcs, mathrand.NewSource(source), scheme.Codecs).NilChance(0.3).NumElements(0, 2)
		for _, kind := range append(rapid.SliceOfN(rapid.SampledFrom(kinds), 5, 5).Draw(t, "kinds"), "/v1, Kind=Pod") {
			obj := reflect.New(builtIn()[kind]).Interface().(runtime.Object)
			filler.Fill(obj)
			requireRoundTrip(t, &c, obj)
		}
	})
}

var builtIn = sync.OnceValue(func() map[string]reflect.Type {
	all := map[string]reflect.Type{}
	for kind, typ := range scheme.Scheme.AllKnownTypes() {
		if _, ok := reflect.New(typ).Interface().(metav1.Object); ok {
			all[kind.String()] = typ
		}
	}
	return all
})

func oddOne() *odd {
	huge := resource.MustParse("123456789012345678901234567890.5")
	pod := &corev1.Pod{Spec: corev1.PodSpec{Overhead: corev1.ResourceList{"cpu": huge}, Containers: []corev1.Container{}}}
	pod.CreationTimestamp = metav1.Now()
	return &odd{
		Small: -1, Medium: 65535, Single: -0.5, Double: math.Inf(1), Nested: [][]byte{nil, {}, {0}}, Next: &odd{},
		Set: map[types.UID]struct{}{"a": {}}, Document: []document{1.0}, Object: pod, Handle: unique.Make("one"), hidden: "kept",
	}
}

func TestOddTypesComeBackEqual(t *testing.T) {
	var c Compressor
	requireRoundTrip(t, &c, oddOne())
	packed, _ := c.Object(oddOne())
	require.Equal(t, unique.Make("one"), packed.Object().(*odd).Handle)
}

func TestWhatCannotBeCopiedIsNotPacked(t *testing.T) {
	cycle := &odd{}
	cycle.Next, cycle.Object = cycle, cycle
	for name, obj := range map[string]*odd{
		"a func":                {Func: func() {}},
		"an unexported pointer": {secret: new(1)},
		"a time zone":           {Document: time.Now().In(time.FixedZone("", 3600))},
		"a cycle":               cycle,
	} {
		packed, heap := new(Compressor).Object(obj)
		require.Zero(t, heap, name)
		require.Zero(t, packed.Heap(), name)
	}
}

func TestOnlySharedObjectsShareTheirParts(t *testing.T) {
	var c Compressor
	packed, _ := c.Object(&unstructured.Unstructured{Object: map[string]document{
		"a": map[string]document{"same": true}, "b": map[string]document{"same": true},
	}})
	shares := func(obj runtime.Object) bool {
		content := obj.(*unstructured.Unstructured).Object
		return reflect.ValueOf(content["a"]).UnsafePointer() == reflect.ValueOf(content["b"]).UnsafePointer()
	}
	require.False(t, shares(packed.Object()))
	require.True(t, shares(sharedObject(packed)))
}

func TestTypedObjectsShareOnlyPartsOfOneType(t *testing.T) {
	var c Compressor
	// The tolerations and the aliases have equal bytes.
	spec := corev1.PodSpec{
		Containers: []corev1.Container{{Args: []string{"a"}}}, InitContainers: []corev1.Container{{Args: []string{"a"}}},
		Tolerations: []corev1.Toleration{{}}, HostAliases: []corev1.HostAlias{{}},
	}
	requireRoundTrip(t, &c, &corev1.Pod{Spec: spec})
	packed, _ := c.Object(&corev1.Pod{Spec: spec})
	own := packed.Object().(*corev1.Pod).Spec
	listed := sharedObject(packed).(*corev1.Pod).Spec
	require.NotSame(t, &own.Containers[0], &own.InitContainers[0])
	require.Same(t, &listed.Containers[0], &listed.InitContainers[0])
	require.NotEqual(t, reflect.ValueOf(listed.Tolerations).Pointer(), reflect.ValueOf(listed.HostAliases).Pointer())
}

func TestSharedObjectsOutlastTheBufferTheyCameFrom(t *testing.T) {
	var c Compressor
	numbered := func(i int) *odd {
		o := oddOne()
		o.hidden = strings.Repeat(strconv.Itoa(i), 1000)
		o.Nested = [][]byte{[]byte(o.hidden)}
		o.Set = map[types.UID]struct{}{types.UID(o.hidden): {}}
		o.Document = map[string]document{o.hidden: o.hidden}
		o.Handle = unique.Make(o.hidden)
		o.Object = nil
		return o
	}
	// Together they fill a table's buffer several times.
	unpacked := make([]runtime.Object, 1000)
	for i := range unpacked {
		packed, _ := c.Object(numbered(i))
		unpacked[i] = sharedObject(packed)
	}
	for i, obj := range unpacked {
		require.True(t, reflect.DeepEqual(numbered(i), obj), i)
	}
}

func TestTheDictionaryFollowsTheData(t *testing.T) {
	var c Compressor
	random := rand.NewChaCha8([32]byte{})
	var kept []Bytes
	// Each phase has a body of its own, which only a sample of it can shorten.
	phase := func() (last Bytes) {
		input := make([]byte, 2000)
		_, _ = random.Read(input)
		for range 200 {
			_, _ = random.Read(input[:20])
			last = c.Compress(input)
			require.Equal(t, input, last.Expand(nil))
		}
		kept = append(kept, last)
		return last
	}
	for range maxDictionaries {
		require.Less(t, phase().Heap(), 100)
	}
	require.Greater(t, phase().Heap(), 2000, "old dictionaries that are in use leave no room")

	kept = nil
	goruntime.GC()
	require.Less(t, phase().Heap(), 100)
}

func FuzzRebuild(f *testing.F) {
	content := map[string]document{"a": []document{nil, true, "x", int64(1), 1.5, map[string]document{"b": 1}}}
	for _, obj := range []runtime.Object{oddOne(), &unstructured.Unstructured{Object: content}} {
		flatten(obj, func(flat []byte) {
			f.Add(bytes.Clone(flat), false)
			f.Add(bytes.Clone(flat), true)
		})
	}
	f.Fuzz(func(t *testing.T, flat []byte, share bool) {
		var table *parts
		if share {
			table = new(parts)
		}
		obj, _, err := rebuild(bytes.Clone(flat), table)
		if err != nil {
			return
		}
		// What is accepted must be a sound object, which comes back the same from then on.
		var first, second []byte
		flatten(obj, func(flat []byte) { first = bytes.Clone(flat) })
		if first == nil {
			return // Shared parts can nest deeper than their bytes do.
		}
		again, _, err := rebuild(bytes.Clone(first), nil)
		require.NoError(t, err)
		flatten(again, func(flat []byte) { second = bytes.Clone(flat) })
		require.Equal(t, first, second)
	})
}

func TestChangingUnpackedBytesTouchesNothingElse(t *testing.T) {
	original := &odd{Nested: [][]byte{[]byte("first"), []byte("second")}, hidden: "after them"}
	packed, _ := new(Compressor).Object(original)
	changed := packed.Object().(*odd)
	clear(changed.Nested[0])
	changed.Nested[0] = append(changed.Nested[0], "and more"...)
	require.Equal(t, "second", string(changed.Nested[1]))
	require.Equal(t, "after them", changed.hidden)
	require.Equal(t, original, packed.Object())
}

func TestRandomDataIsRarelyTried(t *testing.T) {
	var c Compressor
	random := rand.NewChaCha8([32]byte{})
	input := make([]byte, 8<<10)
	tried := 0
	const inputs = 1000
	for range inputs {
		_, _ = random.Read(input)
		c.Compress(input)
		if c.candidate != nil {
			tried++
		}
	}
	require.Less(t, tried, inputs/4)
}
