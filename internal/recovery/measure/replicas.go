package measure

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// replica is one state of the store that some file holds.
type replica struct {
	evidence.Replica
	source *source.Contents
	db     *mvcc.DB
	// image is the db's contents, with rotten rows set right from the log.
	image *mvcc.Image
	audit audit
	// remains is nil until a salvage is wanted.
	remains *mvcc.Remains
	// logged is set if its source's log is part of the merged one.
	logged bool
}

// onLog reports whether the replica's index can be one of the merged log's, so that replaying on it means something.
func (r *replica) onLog() bool { return !r.PastCommit && (r.logged || !r.Audit.Misfit()) }

func (b *Bench) gatherReplicas(sources []*source.Contents) {
	add := func(s *source.Contents, file string, db *mvcc.DB) {
		// A db that etcd has just made stands for nothing, unless it is all that a backup holds.
		if db != nil && (!db.Blank() || s.Kind == source.Backup) {
			b.replicas = append(b.replicas, &replica{
				Replica: describeDB(verdict.ReplicaID{Source: s.Name, File: file}, db),
				source:  s, db: db, image: db.Image, logged: slices.Contains(b.scope.Logs, s.Name),
			})
		}
	}
	for _, s := range sources {
		if slices.Contains(b.scope.LeftOut, s.Name) {
			continue
		}
		if s.DB != nil {
			add(s, verdict.OlderCommit, s.DB.Older)
			add(s, verdict.MainDB, s.DB.DB)
		}
		for _, spare := range s.SpareDBs {
			// A defrag's output is whole only once its last bucket, meta, is there.
			if spare.Whole() && spare.Index() > 0 {
				add(s, spare.File.Name, spare.DB)
			}
		}
	}
	// Of equal dbs the last is built on, which had best be the one beside the leading log.
	leads := func(r *replica) int { return slices.Index(b.scope.Logs[:min(1, len(b.scope.Logs))], r.ID.Source) }
	slices.SortFunc(b.replicas, func(x, y *replica) int {
		return cmp.Or(cmp.Compare(x.Index, y.Index), cmp.Compare(leads(x), leads(y)), y.ID.Compare(x.ID))
	})
}

func describeDB(id verdict.ReplicaID, db *mvcc.DB) evidence.Replica {
	r := evidence.Replica{ID: id, Index: db.Index(), Revision: db.Revision(), Compacted: db.Compacted(), Damaged: !db.Whole()}
	if db.ClusterVersion().AtLeast(5, 0) { // an older etcd leaves the term as it finds it
		r.Term = db.Term()
	}
	if n := len(db.Rows); n > 0 {
		r.LastRow = db.Rows[n-1].Main
	}
	// A restore writes one entry for each member, at term 1.
	r.JustRestored = !r.Damaged && r.LastRow > 0 && db.Term() <= 1 && r.Index <= etcd.Index(len(db.Membership().Members))
	return r
}

// auditReplica holds a db against the log, and sets right the rows that have rotted.
func (b *Bench) auditReplica(ctx context.Context, r *replica) error {
	au, holes := b.writes.auditor(b.log), len(r.db.Holes) > 0
	r.audit = au.audit(r.image, r.Index, holes, !r.logged)
	r.PastCommit = b.pastCommit(r)
	if r.PastCommit {
		au = b.writes.auditor(b.log.Through(b.scope.Committed))
		r.audit.free()
		r.audit = au.audit(r.image, r.Index, holes, !r.logged)
	}
	mended, err := au.findRot(ctx, r.image, &r.audit)
	if err != nil {
		return err
	}
	var rows []mvcc.Row
	var rotten, vouched []evidence.Contradiction
	for _, m := range mended {
		switch {
		case b.mayHaveForked(r, m):
		case m.guessed && b.vouchedFor(m.was):
			vouched = append(vouched, b.describeRot(m)[0])
		default:
			rows, rotten = append(rows, m.Row), append(rotten, b.describeRot(m)...)
		}
	}
	if len(rows) > 0 {
		r.image = r.image.Clone()
		r.image.Rows = mvcc.Merge(r.image.Rows, rows)
		r.audit.free()
		r.audit = au.audit(r.image, r.Index, holes, !r.logged)
	}
	r.Audit = b.describeAudit(r.image, &r.audit)
	r.Audit.Rotten, r.Audit.Vouched = b.describeFirst(rotten), vouched
	if before := au.log.Between(0, r.Index); len(before) > 0 && r.Term != 0 {
		last := before[len(before)-1]
		r.Audit.OtherTerm = last.Index == r.Index && last.Term != r.Term
		r.Audit.EarlierTerm = last.Index < r.Index && last.Index <= b.scope.Committed && last.Term > r.Term
	}
	if !r.logged && !r.Audit.Tied {
		r.Lineage, err = b.lineageOf(r.db.Image)
	}
	return err
}

// pastCommit reports whether the uncommitted end of the log may be a deposed leader's, which the db never applied.
func (b *Bench) pastCommit(r *replica) bool {
	tail := b.log.Between(b.scope.Committed, r.Index)
	if len(tail) == 0 {
		return false
	}
	last := tail[len(tail)-1]
	own, held := cmp.Or(r.source.Log, &wal.Log{}).At(r.Index)
	switch {
	case r.logged && held && last.Index == r.Index:
		return !own.Same(last)
	case r.Term == last.Term: // a leader never replaces its own entries
		return false
	case r.Term != 0 && last.Index == r.Index:
		return true
	case r.audit.lastTie().index > b.scope.Committed:
		return false
	}
	return slices.ContainsFunc(tail, func(e wal.Entry) bool { return !e.Op.Inert() })
}

func (b *Bench) describeAudit(im *mvcc.Image, a *audit) evidence.Audit {
	out := evidence.Audit{AheadOfIndex: a.ahead, MayBeAhead: a.resembles, Tied: slices.ContainsFunc(a.ties, tie.isFirm)}
	out.Pinned = a.covered && !a.resembles && a.lastTie().firm && a.lastTie().revision == im.Revision()
	// A resemblance counts if it goes on to the db's last put.
	for _, row := range slices.Backward(im.Rows) {
		if !row.Tombstone {
			out.Tied = out.Tied || len(a.ties) > 0 && b.writes.logged(row)
			break
		}
	}
	if out.Tied {
		out.CheckedFrom = b.checkedFrom(im, a)
	}
	for _, s := range a.strays {
		out.Unlogged = append(out.Unlogged, evidence.Contradiction{Key: string(b.pool.Key(s.row.Key)), Revision: s.row.Main})
	}
	for _, w := range a.missing {
		out.Missing = append(out.Missing, evidence.Contradiction{Key: string(b.pool.Key(w.key)), Index: w.index})
	}
	out.Missing = b.describeFirst(out.Missing)
	return out
}

// checkedFrom is the revision from which every row has been held to the log. Before the first firm tie, one that no
// entry writes may simply be older than the log, and so is not checked.
func (b *Bench) checkedFrom(im *mvcc.Image, a *audit) (from etcd.Revision) {
	if b.log.BornEmpty && a.open.run.First == 1 {
		return im.Rows[0].Main
	}
	var previous etcd.Revision
	for _, t := range a.ties {
		if t.index < a.open.run.First {
			continue
		}
		between := mvcc.Through(im.Rows, t.revision)
		between, previous = between[mvcc.Search(between, mvcc.RevKey{Main: previous}):], t.revision
		if from == 0 || slices.ContainsFunc(between, func(row mvcc.Row) bool { return !b.writes.logged(row) }) {
			from = t.revision
		}
		if t.firm || t.revision >= im.Compacted() { // from there on, a rewind checks every row
			break
		}
	}
	return from
}

func (b *Bench) describeFirst(flaws []evidence.Contradiction) []evidence.Contradiction {
	if len(flaws) > 0 {
		flaws[0].Entry = describeEntry(b.log, flaws[0].Index)
	}
	return flaws
}
