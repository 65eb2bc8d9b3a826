package wal_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

const name = "0000000000000000-0000000000000000.wal"

// sample is the start of a segment that real etcd wrote, padded with zeros.
func sample(t testing.TB) ([]byte, []fixtures.Frame) {
	path := fixtures.LastSegment(t, fixtures.Incident(t, "healthy-3.5.37").Path("m1"))
	frames := fixtures.Frames(t, path)[:40]
	return append(fixtures.ReadAt(t, path, 0, frames[39].End), make([]byte, 1024)...), frames
}

func scan(t testing.TB, data []byte) *wal.Log {
	log, err := wal.Scan(t.Context(), []wal.File{{Name: name, Size: int64(len(data)), ReaderAt: bytes.NewReader(data)}}, func(int64) {})
	fixtures.Must(t, err)
	return log
}

// Whichever bit flips, no entry comes out wrong, at most the one hit is lost, and a loss is reported.
func TestEveryFlippedBitCostsOneEntryAtMost(t *testing.T) {
	data, frames := sample(t)
	sound := scan(t, data)
	want := len(slices.DeleteFunc(slices.Clone(frames), func(f fixtures.Frame) bool { return f.Index == 0 }))
	if len(sound.Entries) != want || sound.Damage != nil {
		t.Fatalf("etcd reads %d entries, and we read %d with damage %v", want, len(sound.Entries), sound.Damage)
	}
	for _, frame := range frames[10:30] {
		for at := frame.Offset; at < min(frame.End, frame.Offset+48); at++ {
			for bit := range 8 {
				data[at] ^= 1 << bit
				log := scan(t, data)
				data[at] ^= 1 << bit
				for _, e := range log.Entries {
					if want, _ := sound.At(e.Index); !e.Same(want) {
						t.Fatalf("bit %d at %d: entry %d is wrong", bit, at, e.Index)
					}
				}
				if lost := len(sound.Entries) - len(log.Entries); lost > 1 || lost == 1 && log.Damage == nil || log.State != sound.State {
					t.Fatalf("bit %d at %d, in a frame at %d: %d entries lost, with damage %+v", bit, at, frame.Offset, lost, log.Damage)
				}
			}
		}
	}
}
