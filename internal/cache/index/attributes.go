package index

import (
	"encoding/binary"
	"maps"
	"slices"
	"strings"
	"unique"
)

const (
	nameField      = "metadata.name"
	namespaceField = "metadata.namespace"
)

// attributes is an entry's labels and fields, in a fraction of the memory of two maps.
//
// Invariant: values has one text for each name, in the same order, and then the
// UID and the namespace, which shard selectors need.
type attributes struct {
	// names is shared by all entries with the same label and field names. It has a header,
	// and then the sorted label names and the sorted field names.
	names  unique.Handle[string]
	values texts
}

// The header's first four bytes are the number of labels. Its fifth byte says that the object's name
// and namespace are the last parts of the key, and are not stored a second time.
const (
	inKeyAt      = 4
	headerLength = 5
)

// keyParts returns the last two parts of a key.
func keyParts(key string) (namespace, name string) {
	last := max(0, strings.LastIndexByte(key, '/'))
	return key[strings.LastIndexByte(key[:last], '/')+1 : last], strings.TrimPrefix(key[last:], "/")
}

func newAttributes(key string, labels, fields map[string]string, uid, namespace string) attributes {
	var namesRoom, valuesRoom [24]string
	names := slices.AppendSeq(namesRoom[:0], maps.Keys(labels))
	names = slices.AppendSeq(names, maps.Keys(fields))
	header := binary.LittleEndian.AppendUint32(make([]byte, 0, 512), uint32(len(labels)))
	header = append(header, 0)

	keyNamespace, keyName := keyParts(key)
	if namespace != "" && keyName != "" && namespace == keyNamespace && fields[namespaceField] == namespace && fields[nameField] == keyName {
		header[inKeyAt] = 1
		namespace = ""
		others := slices.DeleteFunc(names[len(labels):], func(name string) bool { return name == nameField || name == namespaceField })
		names = names[:len(labels)+len(others)]
	}

	labelNames, fieldNames := names[:len(labels)], names[len(labels):]
	slices.Sort(labelNames)
	slices.Sort(fieldNames)
	values := valuesRoom[:0]
	for _, name := range labelNames {
		values = append(values, labels[name])
	}
	for _, name := range fieldNames {
		values = append(values, fields[name])
	}
	values = append(values, uid, namespace)

	shared := unique.Make(string(appendTexts(header, names)))
	return attributes{shared, texts(appendTexts(header[:0], values))}
}

// open returns the names, and how many of them are label names.
func (a *attributes) open() (names table, labels int) {
	all := a.names.Value()
	return texts(all[headerLength:]).open(), number(all, inKeyAt)
}

func (a *attributes) inKey() bool { return a.names.Value()[inKeyAt] != 0 }

func (e *Entry) shardKeys() (uid, namespace string) {
	values := e.attributes.values.open()
	uid, namespace = values.at(values.count-2), values.at(values.count-1)
	if e.attributes.inKey() {
		namespace, _ = keyParts(e.Key)
	}
	return uid, namespace
}

// search returns the value of a name that lies between two positions.
func (a *attributes) search(names table, first, end int, wanted string) (string, bool) {
	for first < end {
		middle := (first + end) / 2
		switch name := names.at(middle); {
		case name == wanted:
			return a.values.open().at(middle), true
		case name < wanted:
			first = middle + 1
		default:
			end = middle
		}
	}
	return "", false
}

// These show an entry to selectors.
type (
	labelSet Entry
	fieldSet Entry
)

func (e *Entry) labels() *labelSet { return (*labelSet)(e) }
func (e *Entry) fields() *fieldSet { return (*fieldSet)(e) }

func (s *labelSet) Lookup(name string) (string, bool) {
	names, labels := s.attributes.open()
	return s.attributes.search(names, 0, labels, name)
}

func (s *labelSet) Has(name string) bool {
	_, ok := s.Lookup(name)
	return ok
}

func (s *labelSet) Get(name string) string {
	value, _ := s.Lookup(name)
	return value
}

func (s *fieldSet) lookup(field string) (string, bool) {
	if (field == nameField || field == namespaceField) && s.attributes.inKey() {
		namespace, name := keyParts(s.Key)
		if field == nameField {
			return name, true
		}
		return namespace, true
	}
	names, labels := s.attributes.open()
	return s.attributes.search(names, labels, names.count, field)
}

func (s *fieldSet) Has(name string) bool {
	_, ok := s.lookup(name)
	return ok
}

func (s *fieldSet) Get(name string) string {
	value, _ := s.lookup(name)
	return value
}
