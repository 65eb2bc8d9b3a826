package wal_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// Wherever the log ends, and whichever sector is filler, an entry is never lost to what passes for an unfinished write.
func TestUnreadableSectorNeverPassesForTheEnd(t *testing.T) {
	const sector = 512
	filler := bytes.Repeat([]byte("UNREADABLESECTOR"), sector/16)
	whole, frames := sample(t)
	for _, last := range frames[10:] {
		data := slices.Concat(whole[:last.End], make([]byte, 4*sector-last.End%sector))
		sound := scan(t, data)
		for at := int64(0); at < int64(len(data)); at += sector {
			damaged := slices.Concat(data[:at], filler, data[at+sector:])
			log := scan(t, damaged)
			ending, _ := log.Ending(log.End())
			switch {
			case at > last.End:
				if log.Damage != nil || len(log.Entries) != len(sound.Entries) {
					t.Fatalf("filler at %d, behind the zeros at %d, is taken for %+v", at, last.End, log.Damage)
				}
			case len(log.Damage) != 1 || !log.Damage[0].Unreadable:
				t.Fatalf("filler at %d, in a log of %d bytes, is taken for %+v", at, last.End, log.Damage)
			case (log.Last().Index < sound.Last().Index || at+sector >= last.End) && ending != wal.Unreadable:
				t.Fatalf("filler at %d, in a log of %d bytes, gives the ending %q", at, last.End, ending)
			}
		}
	}
}
