package rebuild

import (
	"cmp"
	"slices"
	"sync"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// olderCommit names the state under a db's other meta page.
const olderCommit = source.DBName + " (older commit)"

// dbCopy is one state of the store that some file holds.
type dbCopy struct {
	source *source.Contents
	file   string
	db     *mvcc.DB
	// image is the db's contents, with rotten rows mended from the log.
	image       *mvcc.Image
	index       etcd.Index
	holes       []mvcc.Hole
	lost        []string
	checksummed bool
	audit       audit
	mended      []mvcc.Row
}

func (c *dbCopy) String() string {
	switch {
	case c.source.Kind == source.Backup:
		return c.source.Name
	case c.file == source.DBName:
		return "the db of " + c.source.Name
	}
	return c.file + " of " + c.source.Name
}

func (c *dbCopy) whole() bool { return len(c.holes) == 0 && len(c.lost) == 0 }

func (c *dbCopy) clashesWith(other *dbCopy) bool { return anyClash(c.image.Rows, other.image.Rows) }

// member is whose data dir the db is in, or 0 if no log says.
func (c *dbCopy) member() etcd.ID {
	if c.source.Log == nil {
		return 0
	}
	return c.source.Log.Member
}

// isPeerOf reports whether the two are known to be of different members.
func (c *dbCopy) isPeerOf(other *dbCopy) bool {
	return c.member() != 0 && other.member() != 0 && c.member() != other.member()
}

// contradicted reports whether the log alone shows that the db is not what its consistent index says.
func (c *dbCopy) contradicted() bool {
	return len(c.audit.broken) > 0 || len(c.audit.strays) > 0 || c.audit.alien || c.audit.early
}

// checkedFrom stops at the log's last gap, since the rows that the lost entries wrote have nothing to be checked against.
func (c *dbCopy) checkedFrom() (from etcd.Revision) {
	for _, m := range c.audit.matches {
		if m.index >= c.audit.run.First {
			from = m.revision
		}
	}
	return from
}

// owns reports whether the db comes from a member whose log is part of the merged one.
func (e *engine) owns(c *dbCopy) bool { return slices.Contains(e.holders, c.source) }

func (e *engine) gatherCopies() {
	add := func(s *source.Contents, file string, db *mvcc.DB, sum source.Checksum) {
		// A db that etcd has just made stands for nothing, unless it is all that a backup holds.
		if db != nil && (!db.Blank() || s.Kind == source.Backup) {
			e.copies = append(e.copies, &dbCopy{
				source: s, file: file, db: db, image: db.Image, index: db.Index(), holes: db.Holes, lost: db.Lost,
				checksummed: sum == source.GoodChecksum,
			})
		}
	}
	for _, s := range e.sources {
		if e.excluded[s] {
			continue
		}
		if s.DB != nil {
			add(s, olderCommit, s.DB.Older, source.NoChecksum)
			add(s, source.DBName, s.DB.DB, s.DB.Checksum)
		}
		for _, spare := range s.Spares {
			// A defrag's output is whole only once its last bucket, meta, is there.
			if spare.Whole() && spare.Index() > 0 {
				add(s, spare.File.Name, spare.DB, spare.Checksum)
			}
		}
	}
	// Of equal dbs the last is built on, which had best be the one beside the leading log.
	rank := func(c *dbCopy) int { return slices.Index(e.holders[:min(1, len(e.holders))], c.source) }
	slices.SortStableFunc(e.copies, func(a, b *dbCopy) int { return cmp.Or(cmp.Compare(a.index, b.index), cmp.Compare(rank(a), rank(b))) })
}

// auditCopies holds each db against the log, and mends the rows that have rotted.
func (e *engine) auditCopies() error {
	var audits sync.WaitGroup
	for _, c := range e.copies {
		audits.Go(func() { c.audit = e.audit(c) })
	}
	audits.Wait()
	for _, c := range e.copies {
		if len(c.audit.strays) == 0 || c.audit.alien {
			continue
		}
		mended, err := e.mendStrays(c)
		if err != nil {
			return err
		}
		if len(mended) > 0 {
			c.image = c.image.Clone()
			c.image.Rows, c.mended = mvcc.Merge(c.image.Rows, mended), mended
			c.audit = e.audit(c)
		}
	}
	return nil
}

// baseOf returns the earliest state that a db can vouch for, or nil if it cannot be built on.
func (e *engine) baseOf(c *dbCopy) *base {
	trusted := c.source.Name == e.opts.Trust && c.whole()
	if e.offers != nil && (!trusted || !c.contradicted() && e.opts.At != Point{}) {
		if b := e.rewind(c); b != nil {
			return b
		}
	}
	if trusted || c.whole() && !c.contradicted() {
		return &base{image: c.image, index: c.index, origin: c}
	}
	return nil
}

// foreign says why a db from outside cannot belong to the log, or returns "".
func (e *engine) foreign(c *dbCopy) string {
	if e.owns(c) || len(e.holders) == 0 {
		return ""
	}
	entry, covered := e.log.At(c.index)
	switch {
	case c.audit.alien:
		return "none of its last writes is in that log"
	case covered && c.image.Term() != 0 && c.image.Term() != entry.Term && !c.audit.tied:
		return "its last entry has another term there"
	}
	return ""
}
