package pack

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	mathrand "math/rand"
	"math/rand/v2"
	"reflect"
	goruntime "runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	_ "time/tzdata"
	"unique"
	"unsafe"
	"weak"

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
	interned unique.Handle[string]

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
		return strings.Repeat("long", rapid.SampledFrom([]int{32, largeString / 4, 5000, 20_000}).Draw(t, "length"))
	case 6:
		return rapid.SliceOfN(inner, 0, 4).Draw(t, "list")
	}
	return rapid.MapOfN(rapid.SampledFrom([]string{"", "a", "b", "ü"}), inner, 0, 4).Draw(t, "map")
}

func requireRoundTrip(t require.TestingT, c *Compressor, obj runtime.Object) {
	packed, _, obstacle := c.Object(obj)
	require.Nil(t, obstacle, "a %T was not packed", obj)
	unpacked := packed.Object()
	require.True(t, reflect.DeepEqual(obj, unpacked), "got %#v, want %#v", unpacked, obj)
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
		Set: map[types.UID]struct{}{"a": {}}, Document: []document{1.0}, Object: pod, Handle: unique.Make("one"), hidden: "kept", interned: unique.Make("two"),
	}
}

func TestOddTypesComeBackEqual(t *testing.T) {
	var c Compressor
	requireRoundTrip(t, &c, oddOne())
	packed, _, _ := c.Object(oddOne())
	require.Equal(t, unique.Make("one"), packed.Object().(*odd).Handle)
}

func TestWhatCannotBeCopiedIsNotPacked(t *testing.T) {
	cycle := &odd{}
	cycle.Next, cycle.Object = cycle, cycle
	withRules, err := time.LoadLocation("Asia/Kolkata")
	require.NoError(t, err)
	zoned := &corev1.Pod{Status: corev1.PodStatus{Conditions: []corev1.PodCondition{{}, {
		LastProbeTime: metav1.NewTime(time.Now().In(withRules)),
	}}}}
	for want, obj := range map[Obstacle]*odd{
		{"Func", "a func()"}:      {Func: func() {}},
		{"Next.secret", "a *int"}: {Next: &odd{secret: new(1)}},
		{"Object.Status.Conditions.LastProbeTime.Time.loc", "the time zone Asia/Kolkata"}: {Object: zoned},
		{strings.Repeat("Next.", maxPath-1) + "Next", "a cycle"}:                          cycle,
	} {
		packed, heap, obstacle := new(Compressor).Object(obj)
		require.Equal(t, &want, obstacle)
		require.Zero(t, heap, want)
		require.Zero(t, packed.Heap(), want)
	}
}

func TestFieldsThatWereOneComeBackApart(t *testing.T) {
	amounts := corev1.ResourceList{"cpu": resource.MustParse("1")}
	container := corev1.Container{Args: []string{"a"}, Resources: corev1.ResourceRequirements{Requests: amounts, Limits: amounts}}
	packed, _, _ := new(Compressor).Object(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{container, container}}})
	edited, other := packed.Object().(*corev1.Pod), packed.Object().(*corev1.Pod)
	edited.Spec.Containers[0].Args[0] = "b"
	clear(edited.Spec.Containers[0].Resources.Requests)
	require.Equal(t, amounts, edited.Spec.Containers[0].Resources.Limits)
	require.Equal(t, container, edited.Spec.Containers[1])
	require.Equal(t, container, other.Spec.Containers[0])
}

func TestALargeStringIsHeldOnce(t *testing.T) {
	var packed []Bytes
	for range 2 {
		// Each has a string and a compressor of its own, as objects of two resources do.
		one, _, _ := new(Compressor).Object(&corev1.ConfigMap{Data: map[string]string{"ca": strings.Repeat("bundle", 1000)}})
		require.Less(t, one.Heap(), 100)
		packed = append(packed, one)
	}
	address := func(b Bytes) *byte { return unsafe.StringData(b.Object().(*corev1.ConfigMap).Data["ca"]) }
	require.Same(t, address(packed[0]), address(packed[1]))
}

func TestALargeStringThatIsLittleOfItsObjectIsCompressed(t *testing.T) {
	packed, _, _ := new(Compressor).Object(&corev1.Pod{Spec: corev1.PodSpec{
		Hostname: strings.Repeat("x", 2*largeString), Containers: make([]corev1.Container, 20),
	}})
	require.Empty(t, packed.Large())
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
		_ = flatten(obj, false, func(flat *flattener) { f.Add(bytes.Clone(flat.out)) })
	}
	f.Fuzz(func(t *testing.T, flat []byte) {
		obj, err := rebuild(flat, []string{"large"}, maxBorrowed)
		if err != nil {
			return
		}
		// What is accepted must be a sound object, which comes back the same from then on.
		var first, second []byte
		_ = flatten(obj, false, func(flat *flattener) { first = bytes.Clone(flat.out) })
		again, err := rebuild(first, nil, maxBorrowed)
		require.NoError(t, err)
		_ = flatten(again, false, func(flat *flattener) { second = bytes.Clone(flat.out) })
		require.Equal(t, first, second)
	})
}

func TestChangingUnpackedBytesTouchesNothingElse(t *testing.T) {
	original := &odd{Nested: [][]byte{[]byte("first"), []byte("second")}, hidden: "after them"}
	packed, _, _ := new(Compressor).Object(original)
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

// Most large strings never recur, so finding those that do must cost the others nothing.
func TestDistinctLargeStringsAreNeitherCopiedNorAllocatedFor(t *testing.T) {
	const objects, values = 20, 200
	random := rand.NewChaCha8([32]byte{})
	var all []*corev1.ConfigMap
	for range objects + 1 {
		data := map[string]string{}
		for key := range values {
			value := make([]byte, largeString)
			_, _ = random.Read(value)
			data[fmt.Sprint(key)] = string(value)
		}
		all = append(all, &corev1.ConfigMap{Data: data})
	}
	var c Compressor
	var original *corev1.ConfigMap
	var packed Bytes
	allocations := testing.AllocsPerRun(objects, func() {
		original, all = all[0], all[1:]
		packed, _, _ = c.Object(original)
	})
	require.Less(t, allocations, float64(values/4))
	require.Same(t, unsafe.StringData(original.Data["7"]), unsafe.StringData(packed.Object().(*corev1.ConfigMap).Data["7"]))
}

func TestALargeStringIsSharedAmongManyOthersAndNotKeptAlive(t *testing.T) {
	var c Compressor
	random := rand.NewChaCha8([32]byte{1})
	var packed []Bytes
	copies := map[weak.Pointer[byte]]bool{}
	for range 1000 {
		own := make([]byte, largeString)
		_, _ = random.Read(own)
		one, _, _ := c.Object(&corev1.ConfigMap{Data: map[string]string{"ca": strings.Repeat("recurs", 1000), "own": string(own)}})
		packed = append(packed, one)
		copies[weak.Make(unsafe.StringData(one.Large()[0]))] = true
	}
	goruntime.KeepAlive(packed)
	// Each other string takes its place in the table with a chance of one in 16,384.
	require.Less(t, len(copies), 10)
	goruntime.GC()
	for bundle := range copies {
		require.Nil(t, bundle.Value())
	}
}
