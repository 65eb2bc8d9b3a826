package wal_test

import (
	"slices"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

func span(first, last etcd.Index) etcd.Span { return etcd.Span{First: first, Last: last} }

func TestMissing(t *testing.T) {
	runs := []etcd.Span{span(3, 5), span(9, 12)}
	for wanted, want := range map[etcd.Span][]etcd.Span{
		span(3, 5):   nil,
		span(10, 9):  nil,
		span(5, 9):   {span(6, 8)},
		span(6, 7):   {span(6, 7)},
		span(1, 13):  {span(1, 2), span(6, 8), span(13, 13)},
		span(20, 21): {span(20, 21)},
	} {
		if got := wal.Missing(runs, wanted); !slices.Equal(got, want) {
			t.Errorf("of %s: got %v, want %v", wanted, got, want)
		}
	}
}

// logOf makes a log from entry 1. Each entry is written as its term and a letter for its request, or "-" for none.
func logOf(commit etcd.Index, entries ...string) *wal.Log {
	log := &wal.Log{Summary: wal.Summary{State: wal.HardState{Commit: commit}}}
	for i, text := range entries {
		e := wal.Entry{Index: etcd.Index(i + 1), Term: uint64(text[0] - '0'), Op: wal.OpEmpty}
		if text[1] != '-' {
			e.Op, e.Size, e.Sum = wal.OpPut, 1, uint32(text[1])
		}
		log.Entries = append(log.Entries, e)
	}
	return log
}

func TestAgree(t *testing.T) {
	for name, c := range map[string]struct {
		a, b *wal.Log
		want wal.Agreement
	}{
		"one is behind":                  {logOf(3, "2-", "2a", "2b"), logOf(2, "2-", "2a"), wal.Agreement{Through: 2}},
		"only a leader's entry is alike": {logOf(1, "2-"), logOf(1, "2-"), wal.Agreement{}},
		"an uncommitted tail, replaced":  {logOf(1, "2a", "2b"), logOf(2, "2a", "3c"), wal.Agreement{Through: 1}},
		"two entries from one leader":    {logOf(1, "2a", "2b"), logOf(1, "2a", "2c"), wal.Agreement{Through: 1, Conflict: 2}},
		"two committed entries":          {logOf(2, "2a", "2b"), logOf(2, "2a", "3c"), wal.Agreement{Through: 1, Conflict: 2}},
		"alike again after they part":    {logOf(0, "2a", "4c"), logOf(0, "3b", "4c"), wal.Agreement{Conflict: 1}},
	} {
		if got, swapped := wal.Agree(c.a, c.b), wal.Agree(c.b, c.a); got != c.want || swapped != c.want {
			t.Errorf("%s: got %+v, and swapped %+v", name, got, swapped)
		}
	}
}
