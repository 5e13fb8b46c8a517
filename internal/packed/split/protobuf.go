package split

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// A list in protobuf is a prefix and a runtime.Unknown, whose field Raw has the list.
// Kubernetes' lists have their items in a field of the same number.
const (
	protobufPrefix = "k8s\x00"
	rawTag         = 2<<3 | uint64(protowire.BytesType)
	itemTag        = 2<<3 | uint64(protowire.BytesType)
)

var errNoProtobufList = errors.New("the answer is no list in Kubernetes' protobuf")

func readProtobuf(body io.Reader) (*parts, error) {
	in, prefix := bufio.NewReader(body), make([]byte, len(protobufPrefix))
	if _, err := io.ReadFull(in, prefix); err != nil || string(prefix) != protobufPrefix {
		return nil, errors.Join(errNoProtobufList, err)
	}
	p := &parts{}
	// envelope has the fields around the list, and metadata those of the list, without the items.
	var metadata []byte
	hasList := false
	envelope, err := readMessage(in, rawTag, func(list *io.LimitedReader) (err error) {
		hasList = true
		metadata, err = readMessage(bufio.NewReader(list), itemTag, func(item *io.LimitedReader) (err error) {
			p.open, err = appendAll(appendNumbers(p.open, itemTag, uint64(item.N)), item)
			p.endItem()
			return err
		})
		return err
	})
	if err != nil || !hasList {
		return nil, errors.Join(errNoProtobufList, err)
	}
	p.wrap = func(items io.Reader, length int) io.Reader {
		head := slices.Concat(prefix, envelope, appendNumbers(nil, rawTag, uint64(len(metadata)+length)), metadata)
		return io.MultiReader(bytes.NewReader(head), items)
	}
	return p, nil
}

// readMessage calls read for each value of the wanted field, and returns the other fields. read must consume the whole
// value.
func readMessage(in *bufio.Reader, wanted uint64, read func(*io.LimitedReader) error) (others []byte, _ error) {
	for {
		tag, err := binary.ReadUvarint(in)
		if errors.Is(err, io.EOF) {
			return others, nil
		}
		if err != nil {
			return nil, err
		}
		header, length, err := readHeader(in, tag)
		if err != nil {
			return nil, err
		}
		value := &io.LimitedReader{R: in, N: length}
		if tag == wanted {
			err = read(value)
		} else {
			others, err = appendAll(append(others, header...), value)
		}
		if err != nil || value.N > 0 {
			return nil, cmp.Or(err, io.ErrUnexpectedEOF)
		}
	}
}

// readHeader returns the start of a field, with its tag, and the length of the rest.
func readHeader(in *bufio.Reader, tag uint64) (header []byte, length int64, _ error) {
	switch protowire.Type(tag & 7) {
	case protowire.Fixed32Type:
		return appendNumbers(nil, tag), 4, nil
	case protowire.Fixed64Type:
		return appendNumbers(nil, tag), 8, nil
	case protowire.VarintType:
		number, err := binary.ReadUvarint(in)
		return appendNumbers(nil, tag, number), 0, err
	case protowire.BytesType:
		number, err := binary.ReadUvarint(in)
		return appendNumbers(nil, tag, number), int64(min(number, math.MaxInt64)), err
	}
	return nil, 0, fmt.Errorf("a field has the tag %d", tag)
}

func appendNumbers(out []byte, numbers ...uint64) []byte {
	for _, number := range numbers {
		out = binary.AppendUvarint(out, number)
	}
	return out
}

// appendAll grows out only as bytes arrive, so a corrupt length cannot cause a large allocation.
func appendAll(out []byte, from io.Reader) ([]byte, error) {
	buffer := bytes.NewBuffer(out)
	_, err := buffer.ReadFrom(from)
	return buffer.Bytes(), err
}
