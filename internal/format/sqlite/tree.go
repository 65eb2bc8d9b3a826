package sqlite

import (
	"context"
	"errors"
	"math"
	"slices"
)

const (
	// maxDepth is SQLite's own limit.
	maxDepth   = 20
	keptDamage = 20
)

// Hole is a stretch of a table in which rows may be lost. Both ends are outside it.
type Hole struct{ After, Before int64 }

// Walk is one pass over a tree.
type Walk struct {
	// Row is shown each row in order. It returns false for one that makes no sense, which is then damage. Without it, only
	// the pages' headers are read.
	Row func(*Row) bool
	// Ends keeps to the first and the last leaf.
	Ends bool

	// Damage holds the first few of the Damaged pages.
	Damage  []Damage
	Damaged int
	Holes   []Hole

	file    *File
	table   bool
	seen    []bool
	row     Row
	buffers [][]byte
	last    int64
	// inHole is set from damage until the next sound row.
	inHole bool
}

// Table walks the table at a root page. It fails only when reading does.
func (f *File) Table(ctx context.Context, root uint32, w *Walk) error {
	w.table = true
	return f.Index(ctx, root, w)
}

// Index is Table for an index.
func (f *File) Index(ctx context.Context, root uint32, w *Walk) error {
	w.file, w.seen = f, make([]bool, f.Present+1)
	return w.descend(ctx, root, 0, math.MaxInt64)
}

// EstimateRows guesses how many rows a table has, from paths to evenly spread leaves.
func (f *File) EstimateRows(root uint32) int {
	paths, buf := min(int(f.Present), 256), make([]byte, f.usable)
	var sum float64
	for path := range paths {
		number, across, leaves := root, (float64(path)+0.5)/float64(paths), 1.0
		for range maxDepth {
			p, err := f.load(number, buf)
			if err != nil { // a walk will say why
				break
			}
			if p.leaf() {
				sum += min(leaves, float64(f.Present)) * float64(p.cells())
				break
			}
			children := float64(p.cells() + 1)
			child, within := math.Modf(across * children)
			number, across, leaves = p.right, within, leaves*children
			if int(child) < p.cells() {
				number, _ = p.cell(int(child))
			}
		}
	}
	return int(sum) / max(paths, 1)
}

// note records damage, and returns any other error.
func (w *Walk) note(err error) error {
	d, damage := errors.AsType[Damage](err)
	if !damage {
		return err
	}
	if n := len(w.Damage); n == 0 || w.Damage[n-1] != d {
		w.Damaged++
		if n < keptDamage {
			w.Damage = append(w.Damage, d)
		}
	}
	return nil
}

// lose notes damage that hides rows, up to an ID at most.
func (w *Walk) lose(err error, through int64) error {
	if !w.inHole {
		w.Holes, w.inHole = append(w.Holes, Hole{After: w.last}), true
	}
	w.Holes[len(w.Holes)-1].Before = min(through, math.MaxInt64-1) + 1
	return w.note(err)
}

func (w *Walk) enter(number uint32, depth int) (page, error) {
	switch {
	case int(number) >= len(w.seen):
		return page{}, Damage{number, PastEnd}
	case w.seen[number]:
		return page{}, Damage{number, TwoParents}
	case depth > maxDepth:
		return page{}, Damage{number, TooDeep}
	case depth == len(w.buffers):
		w.buffers = append(w.buffers, make([]byte, w.file.usable))
	}
	w.seen[number] = true
	p, err := w.file.load(number, w.buffers[depth])
	if err == nil && (p.table() != w.table || p.cells() == 0 && depth > 0) {
		err = Damage{number, WrongType}
	}
	return p, err
}

// descend walks the subtree whose IDs reach through at most.
func (w *Walk) descend(ctx context.Context, number uint32, depth int, through int64) error {
	p, err := w.enter(number, depth)
	if err != nil {
		return w.lose(err, through)
	}
	cells := p.cells()
	if w.Ends && !p.leaf() {
		cells = min(cells, 1)
	}
	for i := 0; i < cells && err == nil; i++ {
		if !p.leaf() {
			child, rest := p.cell(i)
			bound, _ := varint(rest)
			if bound <= w.last || bound > through {
				bound = through // the rows themselves will show whether they are in order
			}
			err = w.descend(ctx, child, depth+1, bound)
		}
		if err == nil && w.Row != nil && p.kind != tableInterior {
			err = w.visit(&p, i, through)
		}
	}
	if err != nil || p.leaf() {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return w.descend(ctx, p.right, depth+1, through)
}

func (w *Walk) visit(p *page, i int, through int64) error {
	err := w.file.readRow(p, i, &w.row)
	switch {
	case err != nil && err != (Damage{p.number, BadOverflow}): //nolint:errorlint // readRow wraps nothing
		return w.lose(err, through)
	case w.table && (w.row.ID <= w.last || w.row.ID > through):
		return w.lose(Damage{p.number, OutOfOrder}, through)
	case !w.Row(&w.row):
		if err == nil {
			err = Damage{p.number, BadCell}
		}
		return w.lose(err, through)
	}
	if w.inHole {
		w.Holes[len(w.Holes)-1].Before, w.inHole = w.row.ID, false
	}
	w.last = w.row.ID
	return w.note(err)
}

// Strays shows the rows on table leaves that a finished walk did not reach and that are not free: those whose parent
// is lost. Unless the freelist is whole, some may have been deleted.
func (w *Walk) Strays(ctx context.Context, show func(*Row)) (wholeFreelist bool, err error) {
	free, whole, err := w.file.freePages()
	buf := make([]byte, w.file.usable)
	for number := uint32(2); int(number) < len(w.seen) && err == nil; number++ {
		if w.seen[number] || free[number] {
			continue
		}
		var p page
		p, err = w.file.load(number, buf)
		for i := 0; err == nil && p.kind == tableLeaf && i < p.cells(); i++ {
			if err = w.file.readRow(&p, i, &w.row); err == nil {
				show(&w.row)
			}
			err = unlessDamage(err)
		}
		err = errors.Join(unlessDamage(err), ctx.Err())
	}
	return whole, err
}

// Object is a table or an index.
type Object struct {
	Name, SQL string
	Table     bool
	Root      uint32
}

// Schema lists the objects that can be read. The walk says what was in the way.
func (f *File) Schema(ctx context.Context) (objects []Object, w *Walk, err error) {
	w = &Walk{Row: func(row *Row) bool {
		c := row.Columns
		if len(c) != 5 {
			return false
		}
		if kind := string(c[0].Bytes); slices.Contains([]string{"table", "index"}, kind) {
			objects = append(objects, Object{string(c[1].Bytes), string(c[4].Bytes), kind == "table", uint32(c[3].Int)})
		}
		return true
	}}
	if f.Headless {
		return nil, w, w.note(Damage{1, NoHeader})
	}
	err = f.Table(ctx, 1, w)
	return objects, w, err
}
