package sqlite

import (
	"context"
	"errors"
	"hash/maphash"
	"math/bits"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcd-rescue/internal/base/parallel"
)

// SQLite's integrity check looks each row up in each index, which is slow. The proof shows that it would find nothing,
// and reads each page once:
//
//   - Every page belongs to one tree, overflow chain or the freelist, and every byte of a tree page to one thing.
//   - Every tree is level and in order, so a search finds whatever it holds.
//   - Every record is in the form that SQLite writes, and its values suit their columns.
//   - Every index has the same digest as the entries that its table's rows call for.
//
// It gives up on whatever is unusual, even if SQLite would accept it.

// errUnproven ends a proof. It does not mean that the file is damaged.
var errUnproven = errors.New("not proven")

// Prove reports whether Check is sure to have no complaint. It fails only when reading does.
func (f *File) Prove(ctx context.Context) (bool, error) {
	err := f.prove(ctx)
	if errors.Is(err, errUnproven) {
		return false, ctx.Err()
	}
	return err == nil, unlessDamage(err)
}

// proof is what the walks of one proof share.
type proof struct {
	file *File
	// used has a bit for each page.
	used []atomic.Uint64
	// The seeds are new each time, so that no damage is missed twice.
	text, blob maphash.Seed
	start      uint64
	null       uint64
}

func (f *File) prove(ctx context.Context) error {
	tables, err := f.define(ctx)
	if err != nil {
		return err
	}
	p := &proof{file: f, used: make([]atomic.Uint64, f.Pages/64+1), text: maphash.MakeSeed(), blob: maphash.MakeSeed()}
	p.start, p.null = maphash.String(maphash.MakeSeed(), ""), maphash.String(maphash.MakeSeed(), "")
	// SQLite locks bytes at this offset, and so leaves their page unused.
	const lockOffset = 1 << 30
	p.use(uint32(lockOffset/f.PageSize) + 1)

	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(max(parallel.Workers()-1, 1)) // the caller reads the rows meanwhile, which takes about as long
	group.Go(p.freelist)
	for _, t := range tables {
		group.Go(func() error { return p.table(ctx, t) })
		for _, ix := range t.indexes {
			group.Go(func() error { return p.index(ctx, ix) })
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	used := 0
	for i := range p.used {
		used += bits.OnesCount64(p.used[i].Load())
	}
	differs := func(t *tableDef) bool {
		return slices.ContainsFunc(t.indexes, func(ix *indexDef) bool { return ix.wanted != ix.held })
	}
	return provenIf(used == int(f.Pages) && !slices.ContainsFunc(tables, differs))
}

func provenIf(holds bool) error {
	if holds {
		return nil
	}
	return errUnproven
}

// use reports whether a page is in the file, and this is its first use.
func (p *proof) use(page uint32) bool {
	bit := uint64(1) << (page % 64)
	return page != 0 && page <= p.file.Pages && p.used[page/64].Or(bit)&bit == 0
}

// freelist follows the trunks, each of which holds the next one, a count, and that many free pages.
func (p *proof) freelist() error {
	buf, free := make([]byte, p.file.usable), 0
	for trunk := p.file.trunk; trunk != 0; trunk = be.Uint32(buf) {
		if err := p.file.read(trunk, 0, buf); err != nil {
			return err
		}
		leaves := int(be.Uint32(buf[4:]))
		if !p.use(trunk) || leaves > len(buf)/4-2 {
			return errUnproven
		}
		for i := range leaves {
			if !p.use(be.Uint32(buf[8+4*i:])) {
				return errUnproven
			}
		}
		free += 1 + leaves
	}
	return provenIf(free == int(p.file.Free))
}

// digest stands for a set of index entries, in whatever order they come.
type digest struct{ count, sum uint64 }

func (d *digest) add(entry uint64) { d.count, d.sum = d.count+1, d.sum+entry }

// hash is equal for values that SQLite takes to be equal. The caller has ruled out a Real.
func (p *proof) hash(v *Value) uint64 {
	switch v.Type {
	case Text:
		return maphash.Bytes(p.text, v.Bytes)
	case Blob:
		return maphash.Bytes(p.blob, v.Bytes)
	case Null:
		return p.null
	default:
		return uint64(v.Int)
	}
}

// extend adds the hash of a value to that of an entry. It is SplitMix64's last step, in which each bit changes all.
func extend(entry, value uint64) uint64 {
	x := entry + value
	x = (x ^ x>>30) * 0xBF58476D1CE4E5B9
	x = (x ^ x>>27) * 0x94D049BB133111EB
	return x ^ x>>31
}

// table holds each row to its columns, and works out what each index should hold.
func (p *proof) table(ctx context.Context, t *tableDef) error {
	hashes, wanted := make([]uint64, len(t.columns)), make([]digest, len(t.indexes))
	err := p.walk(ctx, t.root, true, func(row *Row) bool {
		if len(row.Columns) != len(t.columns) {
			return false
		}
		for i := range t.columns {
			c, v := &t.columns[i], &row.Columns[i]
			if !c.admits(v) {
				return false
			}
			if c.kind == rowID {
				*v = Value{Type: Integer, Int: row.ID}
			}
			if c.indexed {
				hashes[i] = p.hash(v)
			}
		}
		for i, ix := range t.indexes {
			if ix.covers(row.Columns) {
				entry := p.start
				for _, column := range ix.columns {
					entry = extend(entry, hashes[column])
				}
				wanted[i].add(extend(entry, uint64(row.ID)))
			}
		}
		return true
	})
	for i, ix := range t.indexes {
		ix.wanted = wanted[i]
	}
	return err
}

// index holds each entry to the one before it, and works out what the index holds.
func (p *proof) index(ctx context.Context, ix *indexDef) error {
	var held digest
	// An entry is the indexed values and then the row ID.
	keys := len(ix.columns)
	last, hashes := make([]Value, keys+1), make([]uint64, keys+1)
	err := p.walk(ctx, ix.root, false, func(row *Row) bool {
		c := row.Columns
		if len(c) != keys+1 || c[keys].Type != Integer {
			return false
		}
		same := 0
		if held.count > 0 {
			order := 0
			for ; same < len(c); same++ {
				if order = compare(&last[same], &c[same]); order != 0 {
					break
				}
			}
			if order >= 0 || ix.unique && same == keys && !slices.ContainsFunc(c, isNull) {
				return false
			}
		}
		entry := p.start
		for i := range c {
			v := &c[i]
			if v.Type == Real {
				return false
			}
			if i >= same {
				last[i].set(v)
				hashes[i] = p.hash(v)
			}
			entry = extend(entry, hashes[i])
		}
		held.add(entry)
		return true
	})
	ix.held = held
	return err
}
