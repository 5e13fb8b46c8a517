package eventlog

const (
	// BatchRecords is the most records that a reader holds at once.
	BatchRecords = 64
	// batchBytes bounds the stored size of a batch, unless its first record alone is larger.
	batchBytes = 1 << 20
)

// Batch is the records that a reader holds at once, and so the most that it
// keeps alive when it stalls.
type Batch struct {
	Records []*Record
	bytes   int64
}

// Add adds a record, and reports false if the record does not fit.
func (b *Batch) Add(record *Record) bool {
	b.bytes += record.bytes
	if len(b.Records) == BatchRecords || len(b.Records) > 0 && b.bytes > batchBytes {
		return false
	}
	b.Records = append(b.Records, record)
	return true
}
