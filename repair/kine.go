package repair

import (
	"context"
	"fmt"
	"io"

	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/apply/memberdir"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
)

// kineMending is a repair of kine's database. Whatever is wrong, the remedy is a new file from the mended rows.
type kineMending struct {
	*mending
	table  *kine.Table
	mended *kine.Mended
}

func (k *kineMending) makePlan(ctx context.Context) error {
	proof, err := k.mend(ctx)
	if err != nil {
		return err
	}
	p, t, m := k.plan, k.table, k.mended
	if m.Undecodable > 0 {
		p.Notef("the API server cannot decode %s, which only a copy under --with can mend; diagnose names them", prose.Count(m.Undecodable, "value"))
	}
	if len(m.Suspects) > 0 {
		p.Notef("the marker of an older copy pointed at %s, now gone. Nothing shows whether it vanished or was deleted; --put-back KEY brings it back", prose.List(m.Suspects, 5))
	}
	switch k.steps(); {
	case len(p.Steps) > 0:
	case len(m.Losses) > 0:
		return errs.Refusef(errs.DamagedSource, "%s cannot be mended from these sources: %s", t.Name, m.Losses[0].Text).
			Because("kine can start on it as it is. A copy from before the loss, given with --with, may mend it.", "Nothing was changed.")
	default:
		p.Status, p.Summary, p.Losses = plan.Unchanged, t.Name+" needs no repair: kine will start on it.", p.Losses[:0]
		return nil
	}
	if len(t.OtherTables) > 0 {
		proof.Losses = append(proof.Losses, recovery.Lossf(verdict.UnprovenLoss, "the new file has only kine's table, and not %s", prose.List(t.OtherTables, 5)))
	}
	p.Summary, p.Losses = "Repair "+t.Name+".", append(p.Losses, proof.Losses...)
	p.Describe(proof, m.Image)
	p.Data.Size, p.Data.Revision = m.Size(), m.Top
	p.Stepf("Write the rows to a new file, with new indexes and no free pages. Stage it beside the old, check it, and swap the two.")
	k.check(p.Data.Size)
	return nil
}

// mend works out the best state of the table from all the sources.
func (k *kineMending) mend(ctx context.Context) (*recovery.Proof, error) {
	trust, err := k.examine(ctx)
	if err != nil {
		return nil, err
	}
	own, err := k.session.Contents(ctx, k.sites[0], k.self)
	if err != nil {
		return nil, err
	}
	if k.table = own.Kine; len(k.table.Image.Rows) == 0 && k.table.Malformed() {
		return nil, errs.New("no row of %s can be read", k.table.Name).Because("Move it away with its -wal and -shm, and put a backup in its place.")
	}
	result, err := k.session.Rebuild(ctx, k.sites, k.members, recovery.Options{Deep: true, Trust: trust, Member: k.self.Name, PutBack: k.PutBack})
	if err != nil {
		return nil, err
	}
	if err := result.Refusal(); err != nil {
		return nil, err
	}
	k.plan.Losses = append(k.plan.Losses, session.CopyLosses(k.members, nil, 0)...)
	k.mended, result.Proof.Revision = result.Kine.Mended, result.Kine.Mended.Top
	for _, other := range result.Kine.Tables {
		if other.Top() > k.mended.Top {
			k.plan.Notef("%s reaches revision %d, and its later rows are not taken. It may be the better file to start on", other.Name, other.Top())
		}
	}
	return &result.Proof, nil
}

// steps says what the new file sets right. With nothing to set right, it adds none.
func (k *kineMending) steps() {
	p, t, m := k.plan, k.table, k.mended
	const named = 20
	for _, c := range m.Returned[:min(len(m.Returned), named)] {
		p.Stepf("Put back %s from %s, as a new revision with the same value and UID: %s.", c.Key, c.From, c.Why)
	}
	if more := len(m.Returned) - named; more > 0 {
		p.Stepf("Put back %s more in the same way.", prose.Count(more, "key"))
	}
	if len(m.Revived) > 0 {
		p.Stepf("Delete %s again, as %s shows.", prose.List(xslices.Map(m.Revived, func(c kine.Change) string { return c.Key }), named), m.Revived[0].From)
	}
	for _, step := range []struct {
		rows int
		text string
	}{
		{t.Log.Stranded, "Keep %[2]s that SQLite would drop from the damaged -wal."},
		{m.Borrowed, "Take %[1]s that it has lost from the other sources."},
		{len(m.Rotten), "Take the value of %[1]s from another source, since it has changed on disk."},
		{m.Refilled, "Make %[1]s again from old_value."},
		{m.Inferred, "Write %[1]s again that an index or a later row shows to have been a delete."},
		{t.Broken.Count + t.Missing.Count, "Mend the chains of %[1]s."},
		{t.Leftovers, "Delete %[1]s that compaction has passed by."},
	} {
		if step.rows > 0 {
			p.Stepf(step.text, prose.Count(step.rows, "row"), prose.Count(step.rows, "commit"))
		}
	}
	if t.Malformed() || t.Unguarded {
		p.Stepf("Copy every row that can be read, and rebuild the indexes.")
	}
	switch at := m.Image.Compacted(); {
	case t.Bloated():
		p.Stepf("Compact at revision %d and vacuum: %d rows in %s become %d. Only old revisions are dropped.", at, t.Live+t.Dead, prose.Size(t.Size()+t.Log.Size), len(m.Image.Rows))
	case t.Marked != "":
		p.Stepf("Move the marker off the row of %s, by compacting at revision %d. Only old revisions are dropped.", t.Marked, at)
	case t.MarkerWrong():
		p.Stepf("Write one marker, at revision %d.", at)
	case at != t.Marker && (t.Absent > 0 || len(p.Steps) > 0):
		p.Stepf("Compact at revision %d. Only old revisions are dropped.", at)
	}
}

func (k *kineMending) apply(ctx context.Context, job apply.Job) error {
	f, err := k.session.Scratch().File()
	if err != nil {
		return err
	}
	defer f.Close()
	if err := k.mended.Write(ctx, f); err != nil {
		return err
	}
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	k.place.Files, job.Expect = []memberdir.File{{Name: source.KineName, Size: size, Used: size, File: f}}, apply.ExpectOf(k.mended.Image)
	k.session.CloseSources()
	if err := (apply.Targets{k.place}).Run(ctx, job); err != nil {
		return err
	}
	k.plan.Status, k.plan.Data.Size = plan.Done, size
	k.plan.Summary = fmt.Sprintf("Repaired %s. It has been read back and checked, and kine will start on it.", k.table.Name)
	if len(k.plan.Next) == 0 {
		k.plan.Next = []string{"# start k3s, k0s or kine"}
	}
	return nil
}
