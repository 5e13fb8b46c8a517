package eventlog

import "github.com/freshet-io/freshet/storage"

const (
	markBytes = 1 << 20
	// farBytes is how much stored data is too much to read again from the source.
	farBytes = storage.ReplayBytes
)

// dropped remembers roughly how much data has left a log. The log's lock guards it.
//
// Invariant: from the nth last mark on, at least n times markBytes have been dropped.
type dropped struct {
	// marks has one revision for each markBytes that were dropped, oldest first: the revision at which those bytes began.
	marks []int64
	// open is the next mark, and bytes is how much has been dropped since it began.
	open, bytes int64
}

func (d *dropped) add(record *Record) {
	if d.bytes == 0 {
		d.open = record.Revision
	}
	for i := range record.Changes {
		d.bytes += record.Changes[i].New.Bytes()
	}
	if d.bytes < markBytes {
		return
	}
	for range d.bytes / markBytes {
		d.marks = append(d.marks, d.open)
	}
	// What is left over is this record's, and opens the next mark.
	d.bytes %= markBytes
	d.open = record.Revision
	d.marks = d.marks[max(0, len(d.marks)-farBytes/markBytes):]
}

// FarBelow reports whether the log has dropped farBytes or more of what follows a position.
func (l *Log) FarBelow(position int64) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	marks := l.dropped.marks
	return len(marks) == farBytes/markBytes && position < marks[0]
}
