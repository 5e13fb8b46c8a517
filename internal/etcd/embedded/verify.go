package embedded

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.uber.org/zap"
	"google.golang.org/protobuf/proto"
)

// Verify checks a stopped member's files, and changes none. It calls reading with each path before it reads that path,
// so a failure belongs to the last path.
//
// Call it in a process that may die. On a damaged file, bbolt panics and faults
// on goroutines of its own, where nothing can recover.
func Verify(dir string, reading func(path string)) error {
	database := datadir.ToBackendFileName(dir)
	log := datadir.ToWALDir(dir)
	hasLog := wal.Exist(log)

	reading(database)
	info, err := os.Stat(database)
	if err == nil && info.Size() == 0 {
		err = errEmpty
	}
	// A first start makes the database and then the log, and may have ended anywhere.
	if !hasLog && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, errEmpty)) {
		return nil
	}
	if err != nil {
		return err
	}
	applied, err := verifyDatabase(database, info.Size())
	if err != nil {
		return err
	}

	reading(log)
	var logged uint64
	if hasLog {
		logged, err = verifyLog(log)
		if err != nil {
			return err
		}
	}
	// With a short log, etcd would mistake new writes for entries that it has applied already, and drop them.
	if logged < applied {
		return fmt.Errorf("the log has %d of the database's %d entries", logged, applied)
	}
	return nil
}

var errEmpty = errors.New("the file is empty")

// verifyDatabase returns the index of the last log entry that the database has.
func verifyDatabase(path string, size int64) (applied uint64, err error) {
	db, err := bolt.Open(path, 0, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return 0, err
	}
	// A failed check may still be reading, so only success closes the database.
	tx, err := db.Begin(false)
	if err != nil {
		return 0, err
	}
	if size < tx.Size() {
		return 0, fmt.Errorf("the file is cut short, at %d of %d bytes", size, tx.Size())
	}
	if err := <-tx.Check(); err != nil {
		return 0, err
	}
	if keys := tx.Bucket(schema.Key.Name()); keys != nil {
		if err := keys.ForEach(verifyRecord); err != nil {
			return 0, err
		}
	}
	if meta := tx.Bucket(schema.Meta.Name()); meta != nil {
		if index := meta.Get(schema.MetaConsistentIndexKeyName); index != nil {
			applied = binary.BigEndian.Uint64(index)
		}
	}
	return applied, errors.Join(tx.Rollback(), db.Close())
}

func verifyRecord(key, value []byte) error {
	revision := mvcc.BytesToRev(key)
	if err := proto.Unmarshal(value, &mvccpb.KeyValue{}); err != nil {
		return fmt.Errorf("the record of revision %d is garbled: %w", revision.Main, err)
	}
	return nil
}

// verifyLog returns the index of the last entry. A torn write at the end is no damage.
func verifyLog(dir string) (uint64, error) {
	snapshots, err := wal.ValidSnapshotEntries(zap.NewNop(), dir)
	if err != nil {
		return 0, err
	}
	start := &walpb.Snapshot{Index: new(uint64), Term: new(uint64)}
	if len(snapshots) > 0 {
		start = snapshots[len(snapshots)-1]
	}
	log, err := wal.OpenForRead(zap.NewNop(), dir, start)
	if err != nil {
		return 0, err
	}
	defer func() { _ = log.Close() }()
	_, _, entries, err := log.ReadAll()
	if err != nil || len(entries) == 0 {
		return start.GetIndex(), err
	}
	return entries[len(entries)-1].GetIndex(), nil
}
