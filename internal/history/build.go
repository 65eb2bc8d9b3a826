package history

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
	"github.com/etcdrescue/etcd-rescue/internal/store"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/measure"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/solve"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// builder holds what is needed only while a Timeline is put together.
type builder struct {
	*Timeline
	byPlace map[mvcc.RevKey]*Change
	// marks holds the store's revision after an entry, where a db or a replay shows it.
	marks map[etcd.Index]solve.Mark
	// refusalsPossible is set if an alarm or auth may have refused some write.
	refusalsPossible bool
	sweeps           sweeps
	// attempts holds each key's puts that the solver has left open, in order.
	attempts map[mvcc.KeyID][]*Change
}

func exactly(rev etcd.Revision) solve.Mark { return solve.Mark{Bounds: solve.Exactly(rev)} }

func newBuilder(pool *mvcc.Pool, ring *kube.Keyring, log *wal.Log) *builder {
	return &builder{
		Timeline: &Timeline{
			pool: pool, ring: ring, log: log, reader: log.Reader(),
			byKey: map[mvcc.KeyID][]*Change{}, undecided: map[mvcc.KeyID]int{}, lastPut: map[mvcc.KeyID]etcd.Index{},
			objects: map[*Change]opened{},
		},
		byPlace: map[mvcc.RevKey]*Change{}, attempts: map[mvcc.KeyID][]*Change{}, marks: map[etcd.Index]solve.Mark{},
	}
}

// scope is the Options that bear on building a timeline, with the trusted source resolved.
type scope struct {
	trust    string
	attempts bool
}

// builders holds how a timeline is made for each kind of store. The engine refuses sources of mixed kinds.
var builders = map[store.Kind]func(context.Context, *mvcc.Pool, []*source.Contents, *kube.Keyring, scope) (*Timeline, error){
	store.Etcd: buildEtcd,
	store.Kine: buildKine,
}

// buildEtcd takes what replay proves first, then the rows of each db, then free pages, and last what can be inferred
// from the rest of the log. An earlier kind of evidence always wins over a later one.
func buildEtcd(ctx context.Context, pool *mvcc.Pool, sources []*source.Contents, ring *kube.Keyring, asked scope) (*Timeline, error) {
	result, err := recovery.Run(ctx, pool, sources, recovery.Options{Deep: true, Trust: asked.trust, KeepReplays: true})
	if err != nil {
		return nil, err
	}
	if err := result.Refusal(); err != nil {
		return nil, err
	}
	b := newBuilder(pool, ring, result.Log)
	if err := b.reserve(sources, result.Replays); err != nil {
		return nil, err
	}
	b.byRows = b.byEtcdRows
	b.refusalsPossible, b.end = solve.MayRefuse(result.Log, result.Image), result.Proof.Index
	for _, loss := range result.Proof.Losses {
		b.Notes = append(b.Notes, "The record may be incomplete: "+loss.String()+".")
	}
	b.takeReplay(result.Replays)
	if result.Census == nil {
		b.final = result.Image
		b.takeRows(b.final.Rows, nil, true)
		b.complete = append(b.complete, span{b.final.Compacted(), b.final.Revision()})
	}
	for _, take := range []func(context.Context, *source.Contents, *recovery.Proof) error{b.takeDBs, b.takeFreePages} {
		for _, c := range sources {
			if err := take(ctx, c, &result.Proof); err != nil {
				return nil, err
			}
		}
	}
	b.order()
	if err := b.inferAround(ctx, result.Replays); err != nil {
		return nil, err
	}
	b.order()
	if asked.attempts {
		b.addAttempts()
		b.order()
	}
	b.presumeDeletes()
	b.order()
	b.creditLogs(sources)
	return b.Timeline, b.err
}

// bytesPerChange is about what a change takes of the heap while a timeline is put together.
const bytesPerChange = 200

// reserve makes room for the longest history that one db or replay holds, or says that there is none.
func (b *builder) reserve(sources []*source.Contents, replays []measure.Replay) error {
	changes := 0
	for _, r := range replays {
		changes = max(changes, len(r.Rows))
	}
	for _, c := range sources {
		if c.DB != nil {
			changes = max(changes, len(c.DB.Rows))
		}
	}
	if err := memory.Need("for a history of "+prose.Count(changes, "change"), int64(changes)*bytesPerChange); err != nil {
		return err
	}
	b.byPlace, b.changes = make(map[mvcc.RevKey]*Change, changes), make([]*Change, 0, changes)
	return nil
}

func (b *builder) add(c *Change) {
	b.changes, b.byKey[c.key] = append(b.changes, c), append(b.byKey[c.key], c)
}

func (b *builder) order() {
	if slices.IsSortedFunc(b.changes, (*Change).compare) {
		return // so is each key's part of them
	}
	slices.SortStableFunc(b.changes, (*Change).compare)
	for key, changes := range b.byKey {
		b.byKey[key] = changes[:0]
	}
	for _, c := range b.changes {
		b.byKey[c.key] = append(b.byKey[c.key], c)
	}
}

// takeRow returns the change that a row records. That is nil if another row has its place, or if none has and the row
// is not to be believed.
func (b *builder) takeRow(row *mvcc.Row, believe bool) *Change {
	c := b.byPlace[row.RevKey()]
	switch {
	case c != nil && c.row.Same(*row):
		return c
	case c != nil || !believe || row.Bump():
		return nil
	}
	c = &Change{
		Revision: row.Main,
		Deleted:  row.Tombstone,
		Lease:    row.Lease,
		key:      row.Key,
		at:       row.Main,
		sub:      row.Sub,
		row:      row,
		created:  row.Version == 1,
	}
	b.byPlace[row.RevKey()] = c
	b.add(c)
	return c
}

func (b *builder) takeRows(rows []mvcc.Row, w *foundAt, believe bool) {
	only := []*foundAt{w}
	for i := range rows {
		switch c := b.takeRow(&rows[i], believe); {
		case c == nil || w == nil:
		case c.found == nil:
			c.found = only // most share it, and it has no room to grow in
		default:
			c.found = append(c.found, w)
		}
	}
}

func (b *builder) takeReplay(replays []measure.Replay) {
	for _, r := range replays {
		for i := range r.Rows {
			if c := b.takeRow(&r.Rows[i], true); c != nil {
				c.Index = r.MadeBy[i]
			}
		}
		b.complete = append(b.complete, span{r.From.Revision, r.To.Revision})
		b.marks[r.From.Index], b.marks[r.To.Index] = exactly(r.From.Revision), exactly(r.To.Revision)
	}
}

// believed reports whether a db's rows are part of the cluster's history. Those of a damaged db are, as far as they go.
func believed(proof *recovery.Proof, c *source.Contents, db *source.DBFile) (believe, whole bool) {
	file := db.File.Name
	if db == c.DB {
		file = source.DBName
	}
	v, judged := proof.Verdict(c.Name, file)
	blank := !judged && db == c.DB && db.Blank()
	return v.State.Agrees() || v.State == verdict.Damaged || blank, v.State.Agrees() && db.Whole()
}

func (b *builder) takeDBs(_ context.Context, c *source.Contents, proof *recovery.Proof) error {
	w := &foundAt{c.Name, InDB}
	if c.Kind == source.Backup {
		w.part = InBackup
	}
	for _, db := range append([]*source.DBFile{c.DB}, c.SpareDBs...) {
		if db == nil {
			continue
		}
		believe, whole := believed(proof, c, db)
		b.takeRows(db.Rows, w, believe)
		if whole {
			b.complete = append(b.complete, span{db.Compacted(), db.Revision()})
			held := wholeDB{span: span{db.Compacted(), db.Revision()}, rows: db.Rows}
			if c.Kind == source.Backup {
				held.backup = c.Name
			}
			b.dbs = append(b.dbs, held)
			b.marks[db.Index()] = exactly(db.Revision())
		} else if _, marked := b.marks[db.Index()]; believe && !marked && db.Index() > 0 {
			b.marks[db.Index()] = solve.Mark{Bounds: solve.Bounds{Lo: db.Revision(), Hi: solve.Unbounded}} // its last rows may be among the lost
		}
		if !believe && db == c.DB {
			b.Notes = append(b.Notes, "The db of "+c.Name+" holds wrong data, so nothing rests on it where another source or the "+
				"log can be used.")
		}
		if db.Checksum == source.BadChecksum {
			b.Notes = append(b.Notes, "The checksum of "+c.Name+" does not match, so some value in it is wrong.")
		}
	}
	return nil
}

func (b *builder) takeFreePages(ctx context.Context, c *source.Contents, proof *recovery.Proof) error {
	if c.DB == nil {
		return nil
	}
	if believe, _ := believed(proof, c, c.DB); !believe {
		return nil
	}
	loose, err := c.DB.LooseRows(ctx)
	if err != nil {
		return fmt.Errorf("read the free pages of %s: %w", c.Name, err)
	}
	w := &foundAt{c.Name, InFreePages}
	for i, row := range loose {
		// A row that is missing where every row is known never was one.
		plausible := !within(b.complete, row.Main) && (b.final == nil || row.Main <= b.final.Revision())
		b.takeRows(loose[i:i+1], w, plausible)
	}
	return nil
}

// creditLogs adds the members whose logs hold each change's entry.
func (b *builder) creditLogs(sources []*source.Contents) {
	for _, s := range sources {
		if s.Log == nil {
			continue
		}
		w := &foundAt{s.Name, InWAL}
		for _, c := range b.changes {
			if own, ok := s.Log.At(c.Index); ok {
				if merged, _ := b.log.At(c.Index); merged.Same(own) {
					c.found = append(c.found, w)
				}
			}
		}
	}
}

// undecidedNote says how many writes to some keys are left out for lack of proof.
func undecidedNote(n int) []string {
	if n == 0 {
		return nil
	}
	return []string{
		fmt.Sprintf("Left out: %s in the log that can be shown neither to have happened nor to have failed. "+
			"A backup from within the log's reach would settle that.", prose.Count(n, "write")),
	}
}
