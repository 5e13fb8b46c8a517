package split

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

// readJSON reads a list to its end, as its kind and its metadata may come after its items.
func readJSON(body io.Reader) (*parts, error) {
	p, decoder := &parts{}, json.NewDecoder(body)
	if err := expect(decoder, '{'); err != nil {
		return nil, err
	}
	// fields holds every field but the items, each followed by a comma.
	var fields []byte
	hasItems := false
	for decoder.More() {
		name, err := decoder.Token()
		if err != nil {
			return nil, err
		}
		if name == "items" {
			hasItems, err = true, p.readItems(decoder)
		} else {
			fields, err = appendField(fields, name, decoder)
		}
		if err != nil {
			return nil, err
		}
	}
	p.wrap = func(items io.Reader, _ int) io.Reader {
		if !hasItems {
			return bytes.NewReader(fmt.Appendf(nil, "{%s}", bytes.TrimSuffix(fields, []byte(","))))
		}
		_, _ = io.CopyN(io.Discard, items, 1) // That is the first item's comma, if there is one.
		// A client looks for the kind first.
		return io.MultiReader(bytes.NewReader(fmt.Appendf(nil, `{%s"items":[`, fields)), items, strings.NewReader("]}"))
	}
	if err := expect(decoder, '}'); err != nil {
		return nil, err
	}
	// Only a body that has been read to its end leaves its connection open.
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, cmp.Or(err, errors.New("a list is followed by more"))
	}
	return p, nil
}

func appendField(fields []byte, name json.Token, decoder *json.Decoder) ([]byte, error) {
	var value json.RawMessage
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	quoted, err := json.Marshal(name)
	return fmt.Appendf(fields, "%s:%s,", quoted, value), err
}

// readItems appends each item, with a comma before it.
func (p *parts) readItems(decoder *json.Decoder) error {
	switch start, err := decoder.Token(); {
	case err != nil || start == nil:
		return err
	case start != json.Delim('['):
		return fmt.Errorf("a list has %v in place of its items", start)
	}
	var item json.RawMessage
	for decoder.More() {
		if err := decoder.Decode(&item); err != nil {
			return err
		}
		p.open = append(append(p.open, ','), item...)
		p.endItem()
	}
	return expect(decoder, ']')
}

func expect(decoder *json.Decoder, want json.Delim) error {
	got, err := decoder.Token()
	if err == nil && got != want {
		return fmt.Errorf("a list has %v in place of %v", got, want)
	}
	return err
}
