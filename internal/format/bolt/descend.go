package bolt

// Descend shows enter the pages of a commit from the top down, as ranges of the file, and goes below a branch only if
// enter returns true. A commit rewrites every page above one that it changes, so that finds all that is new.
//
// It always goes on to each bucket and to a branch's last child, since those are rewritten so often that a parent can
// come back to its old place with its old bytes. A page that does not decode is shown, and has nothing below it.
func (f *File) Descend(m Meta, enter func(offset, length int64) (bool, error)) error {
	d := descent{window: window{file: f}, limit: m.HighWater, enter: enter, seen: map[PageID]bool{}}
	if m.Freelist < min(m.HighWater, f.Pages()) {
		page, err := d.pages(m.Freelist, 1, 1)
		if err != nil {
			return err
		}
		pages := min(PageID(le.Uint32(page[12:]))+1, f.Pages()-m.Freelist)
		if _, err := enter(f.offset(m.Freelist), f.offset(pages)); err != nil {
			return err
		}
	}
	return d.visit(m.Root, 0)
}

type descent struct {
	window
	limit PageID
	enter func(offset, length int64) (bool, error)
	seen  map[PageID]bool
}

func (d *descent) visit(id PageID, depth int) error {
	if d.seen[id] || depth > maxDepth || id >= d.file.Pages() {
		return nil
	}
	d.seen[id] = true
	var n node
	fault, err := d.load(&n, id, d.limit, 1)
	if err != nil {
		return err
	}
	all, err := d.enter(d.file.offset(id), d.file.offset(PageID(n.pages)))
	if err != nil || fault != "" {
		return err
	}
	var below []PageID
	for i, item := range n.items {
		if b, ok := item.Bucket(); ok && b.root != 0 {
			below = append(below, b.root)
		} else if !n.leaf && (all || i == len(n.items)-1) {
			below = append(below, item.child)
		}
	}
	for _, child := range below {
		if err := d.visit(child, depth+1); err != nil {
			return err
		}
	}
	return nil
}
