package bolt

import "github.com/etcdrescue/etcd-rescue/internal/base/badsector"

// CheckFreelist holds a stored freelist against the pages reached, as bbolt's Tx.Check does, so call it after every
// bucket has been walked. etcd stores one up to 3.2, and later only in files that other tools have opened
// (NoFreelistSync in server/mvcc/backend/config_linux.go).
func (t *Tree) CheckFreelist() error {
	if t.Meta.Freelist == noFreelist {
		return nil
	}
	ids, pages, fault, err := t.readFreelist()
	if err != nil {
		return err
	}
	page := t.Meta.Freelist
	if fault == "" {
		page, fault = t.account(ids, pages)
	}
	if fault != "" {
		t.claim("", page, &node{}, fault)
	}
	return nil
}

// readFreelist returns the free pages' numbers, eight bytes each, and how many pages the list itself takes.
func (t *Tree) readFreelist() (ids []byte, pages int, _ DamageKind, _ error) {
	id := t.Meta.Freelist
	if id < 2 || id >= t.Meta.HighWater {
		return nil, 0, BadFreelist, nil
	}
	if id >= t.file.Pages() {
		return nil, 0, Missing, nil
	}
	w := &window{file: t.file}
	data, err := w.pages(id, 1, 1)
	if err != nil {
		return nil, 0, "", err
	}
	if badsector.Of(t.file.r).Touch(t.file.offset(id), headerSize) {
		return nil, 0, Unreadable, nil
	}
	pages = int(le.Uint32(data[12:])) + 1
	labelled := PageID(le.Uint64(data)) == id && le.Uint16(data[8:]) == freelistFlag
	if !labelled || id+PageID(pages) > t.file.Pages() || pages*t.file.PageSize > maxNode {
		return nil, 0, BadFreelist, nil
	}
	if data, err = w.pages(id, pages, 1); err != nil {
		return nil, 0, "", err
	}
	count, ids := uint64(le.Uint16(data[10:])), data[headerSize:]
	if count == 0xFFFF {
		count, ids = le.Uint64(ids), ids[8:]
	}
	if count > uint64(len(ids)/8) {
		return nil, 0, BadFreelist, nil
	}
	return ids[:8*count], pages, "", nil
}

// account finds the first page that is not exactly one of: in the tree, part of the freelist, free.
func (t *Tree) account(ids []byte, listPages int) (PageID, DamageKind) {
	list := t.Meta.Freelist
	inUse := func(id PageID) bool { return t.Reached(id) || list <= id && id < list+PageID(listPages) }
	free := make([]bool, min(t.Meta.HighWater, t.file.Pages()))
	for ; len(ids) > 0; ids = ids[8:] {
		switch id := PageID(le.Uint64(ids)); {
		case id < 2 || id >= t.Meta.HighWater:
			return list, BadFreelist
		case id >= PageID(len(free)): // the file has lost its end
		case inUse(id), free[id]: // a page that is listed twice is handed out twice
			return id, FreeButUsed
		default:
			free[id] = true
		}
	}
	if len(t.damage) > 0 {
		return 0, "" // the pages under a damaged one were not reached
	}
	for id := PageID(2); id < PageID(len(free)); id++ {
		if !free[id] && !inUse(id) {
			return id, Leaked
		}
	}
	return 0, ""
}
