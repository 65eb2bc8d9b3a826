package carve

import (
	"context"
	"path/filepath"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
	"github.com/etcdrescue/etcd-rescue/internal/carve/pages"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// part is one member's log, as a folder, or one db, as a file. It is described by reading it back as any source is.
type part struct {
	path string
	// offset is about where it lay in the image.
	offset int64
	// started is zero for a db.
	started time.Time
	// One of log and db is set, until a db is given to its log.
	log *wal.Log
	db  *dbFacts
	// close closes the log's files.
	close func()
}

// dbFacts is a db in brief.
type dbFacts struct {
	DB
	members etcd.Membership
	doubts  pages.Doubts
	// fits lists the logs that wrote it.
	fits []*part
}

func readBack(ctx context.Context, path string, pool *mvcc.Pool) (*source.Contents, error) {
	s, err := source.Open(ctx, path, source.Options{Scratch: scratch.Dir(filepath.Dir(path))})
	if err != nil {
		return nil, err
	}
	c, err := s.Read(ctx, pool, source.Whole)
	if err != nil {
		s.Close()
	}
	return c, err
}

func (p *part) readLog(ctx context.Context) error {
	c, err := readBack(ctx, p.path, nil)
	if err == nil {
		p.log, p.close = c.Log, c.Close
	}
	return err
}

// readDB describes a db, and holds it to each member's log.
func (p *part) readDB(ctx context.Context, doubts pages.Doubts, members []*part) error {
	pool := mvcc.NewPool(scratch.Dir(filepath.Dir(p.path)))
	defer pool.Close()
	c, err := readBack(ctx, p.path, pool)
	if err != nil {
		return err
	}
	defer c.Close()
	im := c.DB.Image
	if !c.DB.Whole() {
		remains, err := c.DB.Salvage(ctx)
		if err != nil {
			return err
		}
		im = remains.Image
	}
	p.db = &dbFacts{
		DB:      DB{Revision: im.Revision(), Keys: len(im.Live(im.Revision())), Whole: c.DB.Whole()},
		members: im.Membership(), doubts: doubts,
	}
	if index := im.Index(); index != 0 {
		p.db.Index = &index
	}
	p.db.keepDoubtsOnLiveKeys(im)
	for _, m := range members {
		wrote, err := wroteDB(m.log, im)
		if err != nil {
			return err
		}
		if wrote {
			p.db.fits = append(p.db.fits, m)
		}
	}
	return nil
}

// keepDoubtsOnLiveKeys forgets the rows that a later one has replaced, or that another page held too.
func (d *dbFacts) keepDoubtsOnLiveKeys(im *mvcc.Image) {
	if len(d.doubts.Inferred)+len(d.doubts.Dropped) == 0 {
		return
	}
	newest := map[mvcc.KeyID]etcd.Revision{}
	for _, row := range im.Rows {
		newest[row.Key] = row.Main
	}
	at := func(row pages.Row) etcd.Revision { return newest[im.Pool.Intern([]byte(row.Key))] }
	d.doubts.Inferred = slices.DeleteFunc(d.doubts.Inferred, func(row pages.Row) bool { return at(row) != row.Revision })
	d.doubts.Dropped = slices.DeleteFunc(d.doubts.Dropped, func(row pages.Row) bool { return at(row) >= row.Revision })
}

// wroteDB reports whether a db is of a log's member, or of one of its peers. A db names no cluster, and equal flags
// give equal member IDs, so the log must also have put its last value. Where a gap may hide that, an earlier one
// will do.
func wroteDB(log *wal.Log, im *mvcc.Image) (bool, error) {
	members := im.Membership()
	if _, listed := members.Find(log.Member); !listed && log.Member != 0 && len(members.Members) > 0 {
		return false, nil
	}
	entries := log.Entries
	if im.Index() != 0 {
		entries = log.Between(0, im.Index())
	}
	const enough = 5000
	type put struct {
		key mvcc.KeyID
		sum uint32
	}
	entries = entries[max(len(entries)-enough, 0):]
	puts, reader := map[put]bool{}, log.Reader()
	for _, e := range entries {
		if !e.Op.Writes() {
			continue
		}
		payload, err := reader.Payload(e)
		if err != nil {
			return false, err
		}
		for _, w := range wal.DecodeRequest(payload).Writes {
			if len(w.Value) > 0 {
				puts[put{im.Pool.Intern(w.Key), mvcc.Sum(w.Value)}] = true
			}
		}
	}
	gapless := len(entries) > 0 && entries[0].Index+etcd.Index(len(entries)) == im.Index()+1
	for _, row := range slices.Backward(im.Rows) {
		hasValue := row.ValueSum != mvcc.Sum(nil)
		if wasPut := puts[put{row.Key, row.ValueSum}]; wasPut || gapless && hasValue {
			return wasPut, nil
		}
	}
	return false, nil
}
