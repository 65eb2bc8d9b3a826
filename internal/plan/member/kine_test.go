package member

import (
	"reflect"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/plan/step"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

func TestTableSteps(t *testing.T) {
	write := step.WriteTable{}
	for name, c := range map[string]struct {
		change func(*kine.Table, *kine.Mended)
		want   []step.Step
		losses int
	}{
		"a sound table": {change: func(*kine.Table, *kine.Mended) {}},
		"other tables are no loss if nothing is written": {change: func(t *kine.Table, _ *kine.Mended) { t.OtherTables = []string{"x"} }},
		"a marker that could move is no reason to write": {change: func(_ *kine.Table, m *kine.Mended) { m.Image.MarkCompacted(9) }},
		"a vanished key": {
			change: func(_ *kine.Table, m *kine.Mended) { m.Returned = []kine.Change{{Key: "/a", From: "copy"}} },
			want:   []step.Step{step.PutBack{Key: "/a", From: "copy"}, write},
		},
		"borrowed rows, with the history before them": {
			change: func(_ *kine.Table, m *kine.Mended) { m.Borrowed = 2; m.Image.MarkCompacted(9) },
			want:   []step.Step{step.MendRows{How: step.BorrowLost, Count: 2}, step.CompactTable{Why: step.HistoryIncomplete, Revision: 9}, write},
		},
		"a damaged file with another table": {
			change: func(t *kine.Table, _ *kine.Mended) { t.Damaged, t.OtherTables = 1, []string{"x"} },
			want:   []step.Step{step.RebuildIndexes{}, write}, losses: 1,
		},
		"a marker on a live row": {
			change: func(t *kine.Table, _ *kine.Mended) { t.Marked = "/a" },
			want:   []step.Step{step.CompactTable{Why: step.MarkerOnRow, Key: "/a"}, write},
		},
	} {
		table, mended := &kine.Table{}, &kine.Mended{Image: mvcc.Empty(nil)}
		c.change(table, mended)
		got := TableSteps(table, mended, nil)
		if !reflect.DeepEqual(got.Steps, c.want) || len(got.Losses) != c.losses {
			t.Errorf("%s: steps %#v, losses %v", name, got.Steps, got.Losses)
		}
	}
}
