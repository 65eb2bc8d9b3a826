package recovery_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/build"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/check"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/decide"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// planted is a fault in Decide or in Build, and the sources on which it does harm.
type planted struct {
	name, sources, member string
	decide                recovery.DecideFunc
	build                 recovery.BuildFunc
	breaks                check.Invariant
}

// deciding changes what Decide concludes.
func deciding(change func(*decide.Decision)) recovery.DecideFunc {
	return func(e evidence.Evidence, p decide.Policy) decide.Decision {
		d := decide.Decide(e, p)
		if d.Want == nil {
			change(&d)
		}
		return d
	}
}

// believing has Decide trust a source, and then call that by another name.
func believing(name string, premise verdict.Premise) recovery.DecideFunc {
	return func(e evidence.Evidence, _ decide.Policy) decide.Decision {
		d := decide.Decide(e, decide.Policy{Trust: name})
		for i := range d.Assumptions {
			d.Assumptions[i].Premise = premise
		}
		return d
	}
}

// atItsWord has Decide replay the log on the only db from the index that it claims.
func atItsWord(e evidence.Evidence, p decide.Policy) decide.Decision {
	d, r := decide.Decide(e, p), e.Replicas[0]
	d.Derivation = verdict.Derivation{Base: verdict.AsIs, Replica: r.ID, Start: verdict.Point{Index: r.Index, Revision: r.Revision}}
	d.Steps = []verdict.Step{{Do: verdict.Replay, Span: etcd.Span{First: r.Index + 1, Last: d.End.Index}}}
	d.Verdicts[0].State = verdict.Unverified
	return d
}

// stoppingShort has Decide stop five entries early. It gives the result the right term, since an election may fall among
// those entries, and a wrong term would break another invariant first.
func stoppingShort(e evidence.Evidence, p decide.Policy) decide.Decision {
	d := decide.Decide(e, p)
	if d.Want == nil {
		d.Steps[0].Span.Last -= 5
		d.End.Index -= 5
		d.End.Term, _ = e.Sources[0].TermAt(d.End.Index)
	}
	return d
}

// skippingLoosePages has Decide take a db that has lost its index for an early one, and see no sign that the log ends early.
func skippingLoosePages(e evidence.Evidence, p decide.Policy) decide.Decision {
	e = e.Sorted()
	for i := range e.Replicas {
		e.Replicas[i].Index = max(e.Replicas[i].Index, 1)
	}
	d := decide.Decide(e, p)
	d.Losses = nil
	return d
}

// building changes what Build makes.
func building(change func(*mvcc.Image)) recovery.BuildFunc {
	return func(ctx context.Context, shelf build.Shelf, log *wal.Log, d verdict.Derivation) (*mvcc.Image, *verdict.Census, error) {
		im, census, err := build.Run(ctx, shelf, log, d)
		if err == nil {
			im.Rows = slices.Clone(im.Rows)
			change(im)
		}
		return im, census, err
	}
}

// replaying has Build replay other spans than the one that it is told to.
func replaying(spans func(etcd.Span) []etcd.Span) recovery.BuildFunc {
	return func(ctx context.Context, shelf build.Shelf, log *wal.Log, d verdict.Derivation) (*mvcc.Image, *verdict.Census, error) {
		told := d.Steps[0].Span
		d.Steps = nil
		for _, span := range spans(told) {
			d.Steps = append(d.Steps, verdict.Step{Do: verdict.Replay, Span: span})
		}
		return build.Run(ctx, shelf, log, d)
	}
}

func rowOf(im *mvcc.Image, key string) int {
	return slices.IndexFunc(im.Rows, func(row mvcc.Row) bool { return string(im.Pool.Key(row.Key)) == key })
}

var plantedFaults = []planted{
	{name: "a backup outvotes a member", sources: "m2 rotten.db", decide: believing("rotten.db", verdict.Outvoted), breaks: check.NothingOverruled},
	{name: "a source is trusted unasked", sources: "m2 rotten.db", decide: believing("rotten.db", verdict.Trusted), breaks: check.NothingOverruled},
	{name: "a low index is believed", sources: "low", decide: atItsWord, breaks: check.RowsHaveOrigin},
	{name: "a high index is believed", sources: "high", decide: atItsWord, breaks: check.RowsHaveOrigin},
	{name: "a gap is not named", sources: "gap", breaks: check.StepsTile, decide: deciding(func(d *decide.Decision) { d.Losses = nil })},
	{name: "a salvage is called whole", sources: "damaged", breaks: check.StepsTile, decide: deciding(func(d *decide.Decision) { d.Losses = nil })},
	{name: "one log of three is enough", sources: "m2", breaks: check.EnoughLogs, decide: deciding(func(d *decide.Decision) { d.ClusterLosses = nil })},
	{name: "the term is guessed", sources: "behind", breaks: check.StepsTile, decide: deciding(func(d *decide.Decision) { d.End.Term-- })},
	{name: "the replay stops short", sources: "behind", breaks: check.NothingLeftBehind, decide: stoppingShort},
	{name: "loose pages are passed over", sources: "no-meta earlier.db", breaks: check.NothingLeftBehind, decide: skippingLoosePages},
	{name: "a source is dropped in silence", sources: "m2 m3", breaks: check.NothingLeftBehind, decide: deciding(func(d *decide.Decision) {
		d.LeftOut = []string{"m3"}
	})},
	{name: "one member gets uncommitted entries", sources: "tail", member: "tail", breaks: check.StepsTile, decide: deciding(func(d *decide.Decision) {
		d.Repairs[0].Result = d.Result
	})},
	{name: "entries are skipped", sources: "behind", breaks: check.RowsHaveOrigin, build: replaying(func(s etcd.Span) []etcd.Span {
		return []etcd.Span{{First: s.First, Last: s.Last - 10}, {First: s.Last - 5, Last: s.Last - 1}}
	})},
	{name: "entries are applied twice", sources: "behind", breaks: check.RowsHaveOrigin, build: replaying(func(s etcd.Span) []etcd.Span {
		return []etcd.Span{s, {First: s.Last - 10, Last: s.Last}}
	})},
	{name: "an old row is dropped", sources: "behind", breaks: check.RowsHaveOrigin, build: building(func(im *mvcc.Image) {
		im.Rows = slices.Delete(im.Rows, rowOf(im, "/old"), rowOf(im, "/old")+1)
	})},
	{name: "a value is changed", sources: "behind", breaks: check.RowsHaveOrigin, build: building(func(im *mvcc.Image) {
		last := &im.Rows[len(im.Rows)-1]
		*last, _ = im.Pool.Put(*last, im.Pool.Key(last.Key), []byte("another value"))
	})},
	{name: "a gap makes up a value", sources: "gap", breaks: check.RowsHaveOrigin, build: building(func(im *mvcc.Image) {
		old := &im.Rows[rowOf(im, "/old")]
		*old, _ = im.Pool.Put(*old, []byte("/old"), []byte("another value"))
	})},
	{name: "a gap loses a key that the log puts", sources: "gap", breaks: check.RowsHaveOrigin, build: building(func(im *mvcc.Image) {
		im.Rows = slices.Delete(im.Rows, rowOf(im, "/keys/3"), rowOf(im, "/keys/3")+1)
	})},
	{name: "a salvage ends below its db", sources: "damaged", breaks: check.NothingLeftBehind, build: building(func(im *mvcc.Image) {
		im.Rows = im.Rows[:len(im.Rows)-2]
		im.MarkCompacted(1)
	})},
	{name: "a lease is made up", sources: "m2", breaks: check.NothingOverruled, build: building(func(im *mvcc.Image) { im.Grant(7, 60) })},
	{name: "a lease is made up after an election", sources: "elected", breaks: check.NothingOverruled, build: building(func(im *mvcc.Image) {
		im.Grant(7, 60)
	})},
}

func TestTheCheckerAloneStopsEachPlantedFault(t *testing.T) {
	t.Chdir(specimens(t))
	for _, fault := range plantedFaults {
		t.Run(fault.name, func(t *testing.T) {
			pool := mvcc.NewPool("")
			defer pool.Close()
			var sources []*source.Contents
			for name := range strings.FieldsSeq(fault.sources) {
				s, err := source.Open(t.Context(), name, source.Options{})
				fixtures.Must(t, err)
				defer s.Close()
				c, err := s.Read(t.Context(), pool, source.Whole)
				fixtures.Must(t, err)
				sources = append(sources, c)
			}
			opts := recovery.Options{Deep: true, Member: fault.member}
			if _, err := recovery.Run(t.Context(), pool, sources, opts); err != nil {
				t.Fatalf("without the fault: %v", err)
			}
			if fault.decide == nil {
				fault.decide = decide.Decide
			} else {
				fault.build = build.Run
			}
			_, err := recovery.RunWith(t.Context(), pool, sources, opts, fault.decide, fault.build)
			if failure, failed := errors.AsType[*check.Failure](err); !failed || failure.Invariant != fault.breaks || !errs.IsRefusal(err) {
				t.Errorf("want a refusal since %s, and got: %v", fault.breaks, err)
			}
		})
	}
}

// specimens makes a folder of the members of a cluster with a purged log, and of copies that are broken in several ways.
func specimens(t *testing.T) (root string) {
	root = t.TempDir()
	at := func(name string) string { return filepath.Join(root, name) }
	c := fixtures.NewCluster(t, fixtures.V36, 3, 1, "--snapshot-count=20").Start()
	write := func(round int) {
		for i := range 30 {
			fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), fmt.Sprint("/keys/", i%20), fmt.Sprint(round, i, strings.Repeat(".", 500)), 0))
		}
	}
	keepDB := func(name string) string {
		c.Stop()
		fixtures.CopyTo(t, fixtures.DB(c.Members[1].Dir), at(name))
		return at(name)
	}
	fixtures.Must(t, c.Ledger.Put(t.Context(), c.Client(), "/old", "an old value", 0))
	write(0)
	ancient := keepDB("ancient.db")
	c.Start().CutSegment()
	write(1)
	earlier := keepDB("earlier.db")
	c.Start()
	write(2)
	latest := keepDB("latest.db")
	for _, m := range c.Members {
		fixtures.Remove(t, fixtures.Segments(t, m.Dir)[0])
		fixtures.CopyTo(t, m.Dir, at(m.Name))
	}

	withDB := func(name, db string) string {
		fixtures.CopyTo(t, at("m2"), at(name))
		fixtures.CopyTo(t, db, fixtures.DB(at(name)))
		return fixtures.DB(at(name))
	}
	withDB("gap", ancient)
	withDB("behind", earlier)
	withDB("tail", earlier)
	fixtures.AppendToLog(t, at("tail"), func(state *raftpb.HardState) []*raftpb.Entry {
		state.Commit = new(state.GetCommit() - 3)
		return nil
	})
	withDB("elected", latest)
	fixtures.AppendToLog(t, at("elected"), func(state *raftpb.HardState) []*raftpb.Entry {
		state.Term, state.Commit = new(state.GetTerm()+1), new(state.GetCommit()+1)
		return []*raftpb.Entry{{Term: state.Term, Index: state.Commit}}
	})
	fixtures.SetConsistentIndex(t, withDB("low", latest), fixtures.ConsistentIndex(t, latest)-10)
	fixtures.SetConsistentIndex(t, withDB("high", earlier), fixtures.ConsistentIndex(t, latest)-3)

	fixtures.LoseMetaPages(t, withDB("no-meta", latest))
	fixtures.LoseLastEntries(t, at("no-meta"), 11)

	content, err := os.ReadFile(latest)
	fixtures.Must(t, err)
	fixtures.Must(t, os.WriteFile(at("rotten.db"), bytes.ReplaceAll(content, []byte("an old value"), []byte("`n old value")), 0o600))
	damaged := withDB("damaged", latest)
	for _, page := range fixtures.Pages(t, damaged) {
		if bytes.Contains(fixtures.ReadAt(t, latest, page.Offset, page.Size), []byte("an old value")) {
			fixtures.Overwrite(t, damaged, page.Offset, make([]byte, page.Size))
		}
	}
	return root
}
