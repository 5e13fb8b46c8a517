package pack

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"
	"weak"

	"github.com/klauspost/compress/s2"
)

const (
	// The first dictionary is tried after firstReview bytes of output, and another after each reviewEvery bytes. So a small
	// resource never pays for a dictionary.
	firstReview = 8 << 10
	reviewEvery = 128 << 10
	// Each consecutive failed trial doubles the interval, up to maxDoublings times. Random data fails every trial.
	maxDoublings = 4
	// A candidate is tried on trialInputs inputs. It must save a tenth.
	trialInputs = 8
	// Neighbours are alike, such as the pods of one owner, so they would let any sample
	// pass. Once there is a dictionary, only one input in trialStride is tried.
	trialStride = 8
	// maxSample is how much of one input goes into a dictionary.
	maxSample = 32 << 10
	// maxDictionaries bounds the live dictionaries, because a single old object keeps its dictionary alive.
	maxDictionaries = 32
)

// Bytes is immutable compressed data. The zero value is empty.
type Bytes struct {
	// data and length form a string. The 32-bit length leaves room for layout.
	data   *byte
	length uint32
	// layout is the ID of a packed object's layout.
	layout uint32
	// refs is nil if data stands alone.
	refs *references
}

// references is what Bytes needs for decompression. All Bytes of one dictionary or family share one references, unless they
// have large strings.
type references struct {
	// dict is nil if none was used.
	dict *s2.Dict
	// base, unless nil, is what the data is a delta of.
	base  *Bytes
	large []string
}

// newBytes copies data.
func newBytes(data []byte, refs *references) Bytes {
	own := string(data)
	return Bytes{data: unsafe.StringData(own), length: uint32(len(own)), refs: refs}
}

func (b Bytes) bytes() []byte { return unsafe.Slice(b.data, b.length) }

// Heap returns the memory of the bytes, without their dictionary and large strings. For a member of a family, it returns the
// memory of the base.
func (b Bytes) Heap() int {
	if b.isMember() {
		return b.refs.base.Heap()
	}
	return allocation(int(b.length))
}

func (b Bytes) isMember() bool { return b.refs != nil && b.refs.base != nil }

// Expand returns the original bytes, in buffer if that is large enough.
func (b Bytes) Expand(buffer []byte) []byte {
	if b.isMember() {
		return b.expandMember(buffer)
	}
	decode := s2.Decode
	if b.refs != nil && b.refs.dict != nil {
		decode = b.refs.dict.Decode
	}
	data, err := decode(buffer, b.bytes())
	if err != nil {
		panic(fmt.Sprintf("freshet: expanding packed bytes: %v", err)) // They never left the process.
	}
	return data
}

// Compressor compresses similar inputs against a dictionary of earlier inputs. It adds a sample to the dictionary whenever a
// trial shows a gain. The zero value is ready, and is safe for concurrent use.
//
// Invariant: a dictionary is made only after the compressor has output at least the dictionary's size.
type Compressor struct {
	current atomic.Pointer[dictionary]
	// lastApart is true if the last object with large strings had them held apart.
	lastApart atomic.Bool
	families  families

	// reviewing guards the fields below. A goroutine that finds it locked skips the review.
	reviewing        sync.Mutex
	output, failures int
	candidate        *dictionary
	// made has the decoders of earlier dictionaries, for as long as Bytes refer to them.
	made  []madeDictionary
	trial struct{ inputs, passedOver, without, with int }
}

type madeDictionary struct {
	decoder weak.Pointer[s2.Dict]
	bytes   int
}

// dictionary holds one copy of its samples, which the decoder and the encoders share.
type dictionary struct {
	samples []byte
	refs    *references
	// encoders grow a table of 32 KiB. The garbage collector frees that while nothing is compressed.
	encoders sync.Pool
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// Compress returns the compressed input. It neither changes nor keeps the input.
func (c *Compressor) Compress(input []byte) Bytes {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	*buffer = slices.Grow((*buffer)[:0], s2.MaxEncodedLen(len(input)))

	d := c.current.Load()
	result := newBytes(d.encode(*buffer, input), nil)
	if d != nil {
		result.refs = d.refs
	}
	if c.reviewing.TryLock() {
		defer c.reviewing.Unlock()
		c.review(input, int(result.length), *buffer)
	}
	return result
}

// Heap is the memory of the dictionaries that are alive.
func (c *Compressor) Heap() (bytes int64) {
	c.reviewing.Lock()
	defer c.reviewing.Unlock()
	for _, made := range c.made {
		if made.decoder.Value() != nil {
			bytes += int64(made.bytes)
		}
	}
	if c.candidate != nil {
		bytes += int64(cap(c.candidate.samples))
	}
	return bytes
}

// encode works without a dictionary too.
func (d *dictionary) encode(buffer, input []byte) []byte {
	if d == nil {
		return s2.Encode(buffer, input)
	}
	encoder := d.encoders.Get().(*s2.Dict)
	defer d.encoders.Put(encoder)
	return encoder.Encode(buffer, input)
}

// review takes one step towards a better dictionary. size is what input was compressed to.
func (c *Compressor) review(input []byte, size int, buffer []byte) {
	if c.candidate == nil {
		c.propose(input, size)
		return
	}
	if c.trial.passedOver < trialStride && c.current.Load() != nil {
		c.trial.passedOver++
		return
	}
	c.trial.passedOver = 0
	c.trial.inputs++
	c.trial.without += size
	c.trial.with += len(c.candidate.encode(buffer, input))
	if c.trial.inputs < trialInputs {
		return
	}
	if c.trial.with < c.trial.without*9/10 {
		c.made = append(c.made, madeDictionary{weak.Make(c.candidate.refs.dict), cap(c.candidate.samples)})
		c.current.Store(c.candidate)
		c.failures = 0
	} else {
		c.failures = min(c.failures+1, maxDoublings)
	}
	c.candidate = nil
	c.trial.inputs, c.trial.without, c.trial.with = 0, 0, 0
}

// propose makes a candidate dictionary from the current samples and the input, if a review is due.
func (c *Compressor) propose(input []byte, size int) {
	c.output += size
	var samples []byte
	due := firstReview
	if d := c.current.Load(); d != nil {
		samples = d.samples
	}
	if samples != nil || c.failures > 0 {
		due = reviewEvery
	}
	if c.output < due<<c.failures || len(input) < s2.MinDictSize {
		return
	}
	c.output = 0
	c.made = slices.DeleteFunc(c.made, func(d madeDictionary) bool { return d.decoder.Value() == nil })
	if len(c.made) == maxDictionaries {
		return
	}
	sample := input[:min(len(input), maxSample)]
	samples = samples[max(0, len(samples)+len(sample)-s2.MaxDictSize):]
	// s2 copies a dictionary that has no room for its reads past the end.
	const slack = 16
	joined := make([]byte, 0, len(samples)+len(sample)+slack)
	joined = append(append(joined, samples...), sample...)
	c.candidate = &dictionary{samples: joined, refs: &references{dict: s2.MakeDict(joined, nil)}}
	c.candidate.encoders.New = func() any { return s2.MakeDict(joined, nil) }
}
