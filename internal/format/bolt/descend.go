package bolt

import "slices"

// Heat is how lately a page has been seen to change.
type Heat int

// The heats.
const (
	Cold Heat = iota
	// Warm has changed at some time, and Hot since the pages below it were last looked at.
	Warm
	Hot
)

// Descend shows enter the pages of a commit from the top down, as ranges of the file, and goes below those that are Hot.
// A commit rewrites every page above one that it changes, so that finds what is new.
//
// A page that is rewritten twice can come back to its old place, under a parent with its old bytes. So the pages that etcd
// rewrites all the time are always shown: those right below a bucket's root, the last below each branch, and the branches
// below a Warm one. A page that does not decode is shown, and has nothing below it.
func (f *File) Descend(m Meta, enter func(offset, length int64) (Heat, error)) error {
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
	_, err := d.visit(m.Root, 0, true)
	return err
}

type descent struct {
	window
	limit PageID
	enter func(offset, length int64) (Heat, error)
	seen  map[PageID]bool
}

// visit reports whether the page is a branch. top is set for the root of a bucket.
func (d *descent) visit(id PageID, depth int, top bool) (branch bool, err error) {
	if d.seen[id] || depth > maxDepth || id >= d.file.Pages() {
		return false, nil
	}
	d.seen[id] = true
	var n node
	fault, err := d.load(&n, id, d.limit, 1)
	if err != nil {
		return false, err
	}
	heat, err := d.enter(d.file.offset(id), d.file.offset(PageID(n.pages)))
	if err != nil || fault != "" {
		return false, err
	}
	var below []PageID
	for _, item := range n.items {
		if b, ok := item.Bucket(); ok && b.root != 0 {
			below = append(below, b.root)
		} else if !n.leaf {
			below = append(below, item.child)
		}
	}
	all := heat == Hot || top || n.leaf
	for _, child := range slices.Backward(below) {
		branchBelow, err := d.visit(child, depth+1, n.leaf)
		if all = all || branchBelow && heat == Warm; err != nil || !all {
			return true, err
		}
	}
	return !n.leaf, nil
}
