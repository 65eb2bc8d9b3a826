package wal_test

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/fuzzing"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// readBack scans segments, and reads and describes every entry.
func readBack(t testing.TB, segments [][]byte) *wal.Log {
	var files []wal.File
	for i, data := range segments {
		files = append(files, wal.File{Name: fmt.Sprintf("%016x-%016x.wal", i, i), Size: int64(len(data)), ReaderAt: bytes.NewReader(data)})
	}
	log, err := wal.Scan(t.Context(), files, func(int64) {})
	fixtures.Must(t, err)
	reader := log.Reader()
	for i, e := range log.Entries {
		payload, err := reader.Payload(e)
		if err != nil || i > 0 && e.Index <= log.Entries[i-1].Index {
			t.Fatalf("entry %d is out of order, or cannot be read back: %v", e.Index, err)
		}
		wal.Describe(e, payload)
	}
	for _, d := range log.Damage {
		log.Describe(d)
	}
	return log
}

// nestedTransactions is the record of an entry with a transaction this deep.
func nestedTransactions(depth int) []byte {
	field := func(number protowire.Number, body []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), body)
	}
	var txn []byte
	for range depth {
		txn = field(2, field(4, txn))
	}
	return append([]byte("\x02\x08\x00\x10\x02\x18\x01"), field(4, field(6, txn))...)
}

// FuzzLog changes records behind their checksums, and whole segments in front of them.
func FuzzLog(f *testing.F) {
	for _, seed := range fixtures.Seeds(f) {
		segments := fuzzing.Segments(seed.Records)
		if log := readBack(f, segments); len(log.Entries) < 30 || log.Damage != nil {
			f.Fatalf("a seed has %d entries, with damage %v", len(log.Entries), log.Damage)
		}
		f.Add(seed.Records)
		f.Add(slices.Concat([]byte{fuzzing.Bare}, segments[0], make([]byte, 1024)))
		f.Add(fuzzing.Records(segments[0], segments[0]))
	}
	f.Add(nestedTransactions(2000))
	f.Fuzz(func(t *testing.T, records []byte) {
		fuzzing.Within(t, fuzzing.Base, len(records), func() { readBack(t, fuzzing.Segments(records)) })
	})
}
