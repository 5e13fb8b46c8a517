package index

import "math"

// texts is a list of strings, stored in one string with constant-time access. It has
// the offset of each string and of the end, and then the strings. An offset
// takes as few bytes as the whole length needs.
type texts string

func offsetWidth(length int) int {
	switch {
	case length <= math.MaxUint8:
		return 1
	case length <= math.MaxUint16:
		return 2
	}
	return 4
}

func appendTexts(out []byte, list []string) []byte {
	bytes := 0
	for _, text := range list {
		bytes += len(text)
	}
	offsets := len(list) + 1
	width := 1
	for offsetWidth(offsets*width+bytes) != width {
		width *= 2
	}
	offset := offsets * width
	for i := range offsets {
		for shift := range width {
			out = append(out, byte(offset>>(8*shift)))
		}
		if i < len(list) {
			offset += len(list[i])
		}
	}
	for _, text := range list {
		out = append(out, text...)
	}
	return out
}

// number reads a little-endian number of width bytes.
func number(s string, width int) int {
	switch width {
	case 1:
		return int(s[0])
	case 2:
		return int(s[0]) | int(s[1])<<8
	}
	return int(s[0]) | int(s[1])<<8 | int(s[2])<<16 | int(s[3])<<24
}

// table is texts, ready to be read.
type table struct {
	all          string
	width, count int
}

func (t texts) open() table {
	width := offsetWidth(len(t))
	return table{string(t), width, number(string(t), width)/width - 1}
}

func (t table) at(i int) string {
	offsets := t.all[i*t.width:]
	return t.all[number(offsets, t.width):number(offsets[t.width:], t.width)]
}
