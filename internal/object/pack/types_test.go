package pack

import (
	"encoding/json"
	"math"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/typepb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"pgregory.net/rapid"
)

// custom is a custom resource with any spec.
type custom[Spec any] struct {
	metav1.TypeMeta
	Spec Spec
}

func (c *custom[Spec]) DeepCopyObject() runtime.Object {
	panic("packing must not call the user's code")
}

func requireSpecsComeBack[Spec any](t *testing.T, specs *rapid.Generator[Spec]) {
	var c Compressor
	rapid.Check(t, func(t *rapid.T) {
		original := &custom[Spec]{Spec: specs.Draw(t, "spec")}
		requireRoundTrip(t, &c, original)
		first, _ := Fingerprint(original)
		second, _ := Fingerprint(original)
		require.Equal(t, first, second)
	})
}

func TestArraysAndMapsOfNumbersComeBackEqual(t *testing.T) {
	requireSpecsComeBack(t, rapid.Make[struct {
		Range   [2]int32
		Nested  [3][2]*string
		Structs [2]struct {
			Names []string
			Small uint8
		}
		ByPort map[int32]string
		ByID   map[uint64][]int8
		ByFlag map[bool]*string
	}]())
}

func TestAddressesComeBackEqual(t *testing.T) {
	addresses := rapid.Custom(func(t *rapid.T) netip.Addr {
		length := rapid.SampledFrom([]int{0, 4, 16}).Draw(t, "length")
		address, _ := netip.AddrFromSlice(rapid.SliceOfN(rapid.SampledFrom([]byte{0, 1, 255}), length, length).Draw(t, "bytes"))
		return address.WithZone(rapid.SampledFrom([]string{"", "eth0"}).Draw(t, "zone"))
	})
	requireSpecsComeBack(t, rapid.Map(addresses, func(a netip.Addr) netip.AddrPort { return netip.AddrPortFrom(a, 443) }))

	for _, text := range []string{"0.0.0.0/0", "10.0.0.0/8", "::/0", "::ffff:10.0.0.0/104"} {
		packed, _, _ := new(Compressor).Object(&custom[netip.Prefix]{Spec: netip.MustParsePrefix(text)})
		require.True(t, packed.Object().(*custom[netip.Prefix]).Spec == netip.MustParsePrefix(text), text)
	}
}

func TestATimeKeepsItsOffset(t *testing.T) {
	for _, text := range []string{`"2026-03-01T12:00:00+05:30"`, `"2026-03-01T12:00:00.5-08:00"`, `"2026-03-01T12:00:00Z"`} {
		original := &custom[time.Time]{}
		require.NoError(t, json.Unmarshal([]byte(text), &original.Spec))
		requireRoundTrip(t, new(Compressor), original)
	}
	requireRoundTrip(t, new(Compressor), &custom[time.Time]{Spec: time.Unix(math.MaxInt32, 0).In(time.FixedZone("NPT", 20700))})
}

// An Istio resource holds its message by value, and decodes it so.
func TestProtobufMessagesComeBackEqual(t *testing.T) {
	var c Compressor
	withOneofs := &custom[structpb.Struct]{}
	require.NoError(t, protojson.Unmarshal([]byte(`{"hosts":["a",1,null,{"tls":true}]}`), &withOneofs.Spec))
	requireRoundTrip(t, &c, withOneofs)

	encoded, err := proto.Marshal(&typepb.Type{Name: "Route", Fields: []*typepb.Field{{Number: 1}}})
	require.NoError(t, err)
	encoded = protowire.AppendVarint(protowire.AppendTag(encoded, 99, protowire.VarintType), 7)
	withUnknown := &custom[typepb.Type]{}
	require.NoError(t, proto.Unmarshal(encoded, &withUnknown.Spec))
	requireRoundTrip(t, &c, withUnknown)
	packed, _, _ := c.Object(withUnknown)
	again, err := proto.Marshal(&packed.Object().(*custom[typepb.Type]).Spec)
	require.NoError(t, err)
	require.Equal(t, encoded, again)
}

func TestALargeArrayIsNamed(t *testing.T) {
	_, _, obstacle := new(Compressor).Object(&custom[[maxArray + 1]byte]{Spec: [maxArray + 1]byte{1}})
	require.Equal(t, &Obstacle{"Spec", "a [257]uint8"}, obstacle)
}
