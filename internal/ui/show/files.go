package show

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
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
	c, err := v.source.Read(ctx, v.pool, source.ReadOptions{Depth: mvcc.Heads, WholeLog: true})
	if err != nil {
		return err
	}
	if c.Log == nil {
		return errs.New("%s has no WAL", c.Name).Because("If etcd keeps it in another folder, give that with --wal-dir.")
	}
	return v.printWAL(&c.Log.Summary, func(emit func(entry)) error { return v.entries(ctx, c.Log, emit) })
}

func (v *viewer) printWAL(log *wal.Summary, each func(emit func(entry)) error) error {
	head := walHead{v.header(), log.Segments, log.State, xslices.Map(log.Damage, log.Describe)}
	if v.json() {
		return jsonout.Stream(v.out, head, "entries", each)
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
		matches := func(w wal.Write) bool { return v.Match.Holds(w.Key) || w.Covers(v.Match.Key) }
		if len(v.Match.Key) > 0 && !slices.ContainsFunc(writes, matches) {
			continue
		}
		keys := xslices.Map(writes, func(w wal.Write) string { return string(w.Key) })
		emit(entry{e.Index, e.Term, e.Op.String(), e.Size, keys, jsonout.AllExact(keys), wal.Describe(e, payload)})
		if left--; left == 0 {
			break
		}
	}
	return nil
}

type snapFile struct {
	facts.Snap
	// Recorded is set when the WAL has the snapshot record without which etcd ignores the file.
	Recorded bool `json:"recorded_in_wal"`
}

func (v *viewer) snaps(ctx context.Context) error {
	m, err := v.facts(ctx, source.ReadOptions{Depth: mvcc.Heads, WholeLog: true})
	if err != nil {
		return err
	}
	files := xslices.Map(m.Snaps, func(s facts.Snap) snapFile {
		records := func(r wal.SnapshotRecord) bool { return r.Index == s.Index && r.Term == s.Term }
		return snapFile{s, m.WAL != nil && slices.ContainsFunc(m.WAL.SnapshotRecords, records)}
	})
	if v.json() {
		return jsonout.Write(v.out, struct {
			header
			Snaps  []snapFile `json:"snaps"`
			V2Keys []string   `json:"v2_keys"`
		}{v.header(), files, append([]string{}, m.V2InSnap...)})
	}
	rows := [][]string{{"FILE", "INDEX", "TERM", "VOTERS", "LEARNERS", "V2 KEYS", "STATE"}}
	for _, f := range files {
		state := cmp.Or(f.Damage, "sound")
		if f.Damage == "" && !f.Recorded {
			state = "sound, but the WAL has no record of it"
		}
		rows = append(rows, ui.Row(f.Name, f.Index, f.Term, len(f.ConfState.Voters), len(f.ConfState.Learners), f.V2Keys, state))
	}
	for _, spare := range m.SpareDBs {
		rows = append(rows, ui.Row(strings.TrimPrefix(spare.File, "snap/"), spare.Index, spare.Term, "-", "-", "-",
			"a whole db, "+prose.Size(spare.Size)))
	}
	v.page.Table(rows)
	for _, key := range m.V2InSnap {
		v.page.Linef("v2 key %s", key)
	}
	return nil
}

type dbFile struct {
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
}

func (v *viewer) db(ctx context.Context) error {
	m, err := v.facts(ctx, source.ReadOptions{Depth: mvcc.Everything, DBOnly: true})
	if err != nil {
		return err
	}
	db := m.DB
	if db == nil {
		return errs.New("%s has no db", m.Name).Try(shell.Rescue("diagnose", m.Name))
	}
	doc := dbFile{
		header: v.header(), Size: db.Size, PageSize: db.PageSize, Checksum: db.Checksum, Metas: db.Metas,
		InUse:           jsonout.If(db.Whole(), db.InUse),
		ConsistentIndex: jsonout.If(db.IndexKnown(), db.Index),
		Revision:        jsonout.If(db.RevisionKnown(), db.Revision),
		Buckets:         append([]mvcc.BucketSize{}, db.Sizes...),
		Damage:          append([]bolt.Damage{}, db.Damage...),
		BadRows:         append([]mvcc.BadRow{}, db.BadRows...),
	}
	if v.json() {
		return jsonout.Write(v.out, doc)
	}
	state := "damaged"
	if db.Sound() {
		state = "sound"
	}
	rows := [][]string{
		{"State", state},
		{"File", fmt.Sprintf("%s, in pages of %d bytes; checksum %s", prose.Size(db.Size), db.PageSize, db.Checksum)},
		{"Pages", fmt.Sprintf("%s allocated, %s reached from the root", prose.Size(db.Allocated), prose.Size(db.InUse))},
		{"Index", orUnknown(doc.ConsistentIndex)},
		revisionRow(doc.Revision, jsonout.If(db.IndexKnown(), db.Compacted)),
	}
	for i, meta := range db.Metas {
		described := "invalid"
		if meta.Valid {
			described = fmt.Sprintf("transaction %d, root page %d", meta.Txid, meta.Root)
		}
		rows = append(rows, []string{fmt.Sprint("Meta ", i), described})
	}
	v.page.Table(rows)
	v.page.Gap()
	buckets := xslices.Map(db.Sizes, func(b mvcc.BucketSize) []string { return ui.Row(b.Name, b.Entries, prose.Size(b.Bytes)) })
	v.page.Table(append([][]string{{"BUCKET", "ENTRIES", "SIZE"}}, buckets...))
	v.page.List("Damage: ", xslices.Map(db.Damage, bolt.Damage.String))
	v.page.List("Bad row: ", xslices.Map(db.BadRows, mvcc.BadRow.String))
	return nil
}
