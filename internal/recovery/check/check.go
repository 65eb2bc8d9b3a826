// Package check is the engine's last stage. It holds a result to the sources, before anything is installed, exported or
// called whole.
//
// It shares no code with the stages that measure and decide, and does not see their evidence. It reads the sources
// again, and asks only what is simple to ask. Above all: wherever a source or the log holds something that the result
// lacks or contradicts, an entry of the log must settle it, or the decision must name it as a loss or an assumption.
//
// The files that a result is written to are checked in package loaders.
package check

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Claim is a result, and what the engine says of it.
type Claim struct {
	Image *mvcc.Image
	// Census is set if Image is rebuilt key by key.
	Census   *verdict.Census
	Decision verdict.Decision
	// Result is the one that Image is said to be: the Decision's, or that of one of its repairs.
	Result verdict.Result
	// Member names the source whose repair it is, if that is one member of several.
	Member string
	// At and Trust are what the operator asked for.
	At    verdict.Point
	Trust string
}

// Failure says which invariant does not hold.
type Failure struct {
	Invariant Invariant
	Detail    string
}

func (f *Failure) Error() string { return string(f.Invariant) + ": " + f.Detail }

// Invariant is one thing that must hold of every result.
type Invariant string

// The invariants.
const (
	StepsTile         Invariant = "its steps do not lead from the base to the result"
	RowsHaveOrigin    Invariant = "it is not what its base and the log wrote"
	NothingOverruled  Invariant = "a source contradicts it, and nothing settles or names that"
	NothingLeftBehind Invariant = "a source holds more, and no loss names that"
	EnoughLogs        Invariant = "it is called complete without the logs to show that"
)

func (i Invariant) fails(format string, args ...any) error {
	return &Failure{i, fmt.Sprintf(format, args...)}
}

// Checker holds results to one set of sources.
type Checker struct {
	pool    *mvcc.Pool
	sources []*source.Contents
	// elsewhere holds the members whose logs were found whole on their own hosts.
	elsewhere []etcd.ID
	log       *wal.Log
	requests  *requests
}

// New reads the merged log. elsewhere lists the members whose logs were found whole on their own hosts.
func New(ctx context.Context, pool *mvcc.Pool, sources []*source.Contents, log *wal.Log, elsewhere []etcd.ID) (*Checker, error) {
	requests, err := readRequests(ctx, pool, log)
	return &Checker{pool, sources, elsewhere, log, requests}, err
}

// Close gives back the checker's tables.
func (c *Checker) Close() { c.requests.free() }

// trial is one claim under check.
type trial struct {
	*Checker
	Claim
}

// Check returns a *Failure for the first invariant that does not hold.
func (c *Checker) Check(ctx context.Context, claim Claim) error {
	t := trial{c, claim}
	for _, invariant := range []func() error{
		t.logIsTheSources, t.stepsTile, t.rowsHaveOrigin, t.nothingAppliedTwice, t.nothingSkipped, t.newestOfEachKey,
		t.nothingOverruled, t.nothingLeftOut, t.nothingBeyond, func() error { return t.nothingOnLoosePages(ctx) }, t.enoughLogs,
	} {
		if err := invariant(); err != nil {
			return err
		}
	}
	return nil
}

func (t trial) lost(causes ...verdict.Cause) bool {
	return slices.ContainsFunc(t.Result.Losses, func(l verdict.Loss) bool { return slices.Contains(causes, l.Cause) })
}

// inexact reports whether the result admits to not being a state that the cluster ever had.
func (t trial) inexact() bool {
	return t.lost(verdict.Gap, verdict.NoBase, verdict.Seeded, verdict.Salvage, verdict.Contradicted, verdict.Misplaced)
}

func (t trial) assumes(premise verdict.Premise) bool {
	return slices.ContainsFunc(t.Result.Assumptions, func(a verdict.Assumption) bool { return a.Premise == premise })
}

// names reports whether an assumption is about a db, or about its whole source.
func (t trial) names(premise verdict.Premise, id verdict.ReplicaID) bool {
	return slices.ContainsFunc(t.Result.Assumptions, func(a verdict.Assumption) bool {
		return a.Premise == premise && a.Of.Source == id.Source && (a.Of.File == "" || a.Of.File == id.File)
	})
}

func (t trial) verdictOn(id verdict.ReplicaID) verdict.Verdict {
	for _, v := range t.Decision.Verdicts {
		if v.Source == id.Source && v.File == id.File {
			return v
		}
	}
	return verdict.Verdict{}
}

// db is one db of a source.
type db struct {
	id verdict.ReplicaID
	*mvcc.DB
}

func (d db) String() string { return d.id.File + " of " + d.id.Source }

func dbsOf(s *source.Contents) (dbs []db) {
	if s.DB != nil && !s.DB.Blank() {
		dbs = append(dbs, db{verdict.ReplicaID{Source: s.Name, File: verdict.MainDB}, s.DB.DB})
	}
	for _, spare := range s.SpareDBs {
		if spare.Whole() && spare.Index() > 0 {
			dbs = append(dbs, db{verdict.ReplicaID{Source: s.Name, File: spare.File.Name}, spare.DB})
		}
	}
	return dbs
}

// ours lists the sources that the decision has not left out.
func (t trial) ours() []*source.Contents {
	return slices.DeleteFunc(slices.Clone(t.sources), func(s *source.Contents) bool { return slices.Contains(t.Decision.LeftOut, s.Name) })
}

// ourDBs lists their dbs that are not called foreign.
func (t trial) ourDBs() (dbs []db) {
	for _, s := range t.ours() {
		dbs = append(dbs, dbsOf(s)...)
	}
	return slices.DeleteFunc(dbs, func(d db) bool { return t.verdictOn(d.id).State == verdict.Foreign })
}

// base returns the db that the result is said to start from, or nil.
func (t trial) base() *mvcc.DB {
	id := t.Result.Replica
	for _, s := range t.sources {
		switch {
		case s.Name != id.Source:
		case id.File == verdict.OlderCommit && s.DB != nil:
			return s.DB.Older
		case id.File == verdict.MainDB && s.DB != nil:
			return s.DB.DB
		default:
			if at := slices.IndexFunc(s.SpareDBs, func(spare *source.DBFile) bool { return spare.File.Name == id.File }); at >= 0 {
				return s.SpareDBs[at].DB
			}
		}
	}
	return nil
}

// rowAt returns the row in a place.
func rowAt(rows []mvcc.Row, p mvcc.RevKey) (mvcc.Row, bool) {
	if at := mvcc.Search(rows, p); at < len(rows) && rows[at].RevKey() == p {
		return rows[at], true
	}
	return mvcc.Row{}, false
}

// cursor is rowAt for places that come in order.
type cursor []mvcc.Row

// at returns nil where there is no row.
func (c *cursor) at(p mvcc.RevKey) *mvcc.Row {
	rows := *c
	for len(rows) > 0 && rows[0].RevKey().Compare(p) < 0 {
		rows = rows[1:]
	}
	if *c = rows; len(rows) == 0 || rows[0].RevKey() != p {
		return nil
	}
	return &rows[0]
}

func (t trial) describe(row mvcc.Row) string {
	return fmt.Sprintf("%q at revision %d", t.pool.Key(row.Key), row.Main)
}
