package view

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/fail"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/report"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/text"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

type entry struct {
	Index     etcd.Index `json:"index"`
	Term      uint64     `json:"term"`
	Op        string     `json:"op"`
	Size      uint32     `json:"size"`
	Keys      []string   `json:"keys,omitempty"`
	ExactKeys [][]byte   `json:"keys_base64,omitempty"`
	Request   string     `json:"request"`
}

type walHead struct {
	header
	Segments  []wal.Segment `json:"segments"`
	HardState wal.HardState `json:"hard_state"`
	Damage    []string      `json:"damage"`
}

func (v *viewer) wal(ctx context.Context) error {
	c, err := v.source.Read(ctx, v.pool, source.Reach{Depth: mvcc.Heads, WholeLog: true})
	if err != nil {
		return err
	}
	if c.Log == nil {
		return fail.New("%s has no WAL", c.Name).Because("If etcd keeps it in another folder, give that with --wal-dir.")
	}
	return v.printWAL(&c.Log.Summary, func(emit func(entry)) error { return v.entries(ctx, c.Log, emit) })
}

func (v *viewer) printWAL(log *wal.Summary, each func(emit func(entry)) error) error {
	head := walHead{v.header(), log.Segments, log.State, text.Map(log.Damage, log.Describe)}
	if v.json() {
		return report.Stream(v.out, head, "entries", each)
	}
	for _, d := range head.Damage {
		v.notes = append(v.notes, "Damage in "+d)
	}
	v.page.Linef("%10s %5s  %-17s %s", "INDEX", "TERM", "OP", "REQUEST")
	return each(func(e entry) {
		if e.Index > head.HardState.Commit {
			e.Request += "  [past the commit index]"
		}
		v.page.Linef("%10d %5d  %-17s %s", e.Index, e.Term, e.Op, e.Request)
	})
}

func (v *viewer) entries(ctx context.Context, log *wal.Log, emit func(entry)) error {
	reader, left := log.Reader(), cmp.Or(v.Limit, math.MaxInt)
	for _, e := range log.Between(max(v.Indices.First, 1)-1, cmp.Or(v.Indices.Last, math.MaxUint64)) {
		if len(v.Ops) > 0 && !slices.Contains(v.Ops, e.Op.String()) {
			continue
		}
		payload, err := reader.Payload(e)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		var writes []wal.Write
		if e.Op.Writes() {
			writes = wal.DecodeRequest(payload).Writes
		}
		if len(v.Match.Key) > 0 && !slices.ContainsFunc(writes, func(w wal.Write) bool { return v.Match.Holds(w.Key) || w.Covers(v.Match.Key) }) {
			continue
		}
		keys := text.Map(writes, func(w wal.Write) string { return string(w.Key) })
		emit(entry{e.Index, e.Term, e.Op.String(), e.Size, keys, text.AllExact(keys), wal.Describe(e, payload)})
		if left--; left == 0 {
			break
		}
	}
	return nil
}

type snapFile struct {
	facts.Snap
	// Recorded is set when the WAL has the marker without which etcd ignores the file.
	Recorded bool `json:"recorded_in_wal"`
}

func (v *viewer) snaps(ctx context.Context) error {
	m, err := v.facts(ctx, source.Reach{Depth: mvcc.Heads, WholeLog: true})
	if err != nil {
		return err
	}
	files := text.Map(m.Snaps, func(s facts.Snap) snapFile {
		return snapFile{s, m.WAL != nil && slices.ContainsFunc(m.WAL.Markers, func(k wal.Marker) bool { return k.Index == s.Index && k.Term == s.Term })}
	})
	if v.json() {
		return report.JSON(v.out, struct {
			header
			Snaps  []snapFile `json:"snaps"`
			V2Keys []string   `json:"v2_keys"`
		}{v.header(), files, append([]string{}, m.V2InSnap...)})
	}
	rows := [][]string{{"FILE", "INDEX", "TERM", "VOTERS", "LEARNERS", "V2 KEYS", "STATE"}}
	for _, f := range files {
		state := cmp.Or(f.Damage, map[bool]string{true: "sound", false: "sound, but the WAL has no record of it"}[f.Recorded])
		rows = append(rows, report.Row(f.Name, f.Index, f.Term, len(f.ConfState.Voters), len(f.ConfState.Learners), f.V2Keys, state))
	}
	for _, spare := range m.Spares {
		rows = append(rows, report.Row(strings.TrimPrefix(spare.File, "snap/"), spare.Index, spare.Term, "-", "-", "-", "a whole db, "+text.Size(spare.Size)))
	}
	v.page.Table(rows)
	for _, key := range m.V2InSnap {
		v.page.Linef("v2 key %s", key)
	}
	return nil
}

func (v *viewer) db(ctx context.Context) error {
	m, err := v.facts(ctx, source.Reach{Depth: mvcc.Everything, DBOnly: true})
	if err != nil {
		return err
	}
	db := m.DB
	if db == nil {
		return fail.New("%s has no db", m.Name).Try(text.Rescue("diagnose", m.Name))
	}
	if v.json() {
		return report.JSON(v.out, struct {
			header
			Size            int64             `json:"size"`
			PageSize        int               `json:"page_size"`
			InUse           *int64            `json:"bytes_in_use"`
			Checksum        source.Checksum   `json:"checksum"`
			Metas           [2]bolt.Meta      `json:"metas"`
			ConsistentIndex *etcd.Index       `json:"consistent_index"`
			Revision        *etcd.Revision    `json:"revision"`
			Buckets         []mvcc.BucketSize `json:"buckets"`
			Damage          []bolt.Damage     `json:"damage"`
			BadRows         []mvcc.BadRow     `json:"bad_rows"`
		}{
			v.header(), db.Size, db.PageSize, text.If(db.Whole(), db.InUse), db.Checksum, db.Metas, text.If(db.IndexKnown(), db.Index), text.If(db.RevisionKnown(), db.Revision),
			append([]mvcc.BucketSize{}, db.Sizes...), append([]bolt.Damage{}, db.Damage...), append([]mvcc.BadRow{}, db.BadRows...),
		})
	}
	rows := [][]string{
		{"State", map[bool]string{true: "sound", false: "damaged"}[db.Sound()]},
		{"File", fmt.Sprintf("%s, in pages of %d bytes; checksum %s", text.Size(db.Size), db.PageSize, db.Checksum)},
		{"Pages", fmt.Sprintf("%s allocated, %s reached from the root", text.Size(db.Allocated), text.Size(db.InUse))},
		{"Index", report.Or(text.If(db.IndexKnown(), db.Index))},
		{"Revision", fmt.Sprintf("%s, compacted at %s", report.Or(text.If(db.RevisionKnown(), db.Revision)), report.Or(text.If(db.IndexKnown(), db.Compacted)))},
	}
	for i, meta := range db.Metas {
		rows = append(rows, []string{fmt.Sprint("Meta ", i), map[bool]string{true: fmt.Sprintf("transaction %d, root page %d", meta.Txid, meta.Root), false: "invalid"}[meta.Valid]})
	}
	v.page.Table(rows)
	v.page.Gap()
	v.page.Table(append([][]string{{"BUCKET", "ENTRIES", "SIZE"}}, text.Map(db.Sizes, func(b mvcc.BucketSize) []string { return report.Row(b.Name, b.Entries, text.Size(b.Bytes)) })...))
	v.page.List("Damage: ", text.Map(db.Damage, bolt.Damage.String))
	v.page.List("Bad row: ", text.Map(db.BadRows, mvcc.BadRow.String))
	return nil
}
