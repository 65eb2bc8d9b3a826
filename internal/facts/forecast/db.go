package forecast

import (
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// openDB is bbolt opening the file. Without a stored freelist, it walks the whole tree to make one.
func (r *run) openDB() {
	db := r.db
	if db == nil || db.Size == 0 {
		return
	}
	r.mapDB()
	switch {
	case !db.Readable():
		r.die(OpenDB, "%s: invalid database", r.etcd.wording("failed to open database", "cannot open database"))
	case db.Size < 2*int64(db.PageSize):
		r.die(OpenDB, "%s: file size too small", r.etcd.wording("failed to open database", "cannot open database"))
	}
	for _, d := range db.Damage {
		switch d.Kind {
		case bolt.Missing:
			r.die(OpenDB, "unexpected fault address (SIGBUS)")
		case bolt.BadFreelist:
			r.die(OpenDB, "invalid freelist page: %d", d.Page)
		case bolt.Zeroed, bolt.WrongType:
			if r.etcd.checksPages() {
				r.die(OpenDB, "assertion failed: Page expected to be: %d, but self identifies as 0, or has unexpected type/flags", d.Page)
			}
			r.die(OpenDB, "freepages: failed to get all reachable pages (page %d: invalid type)", d.Page)
		case bolt.WrongID:
			if r.etcd.checksPages() {
				r.die(OpenDB, "assertion failed: Page expected to be: %d, but self identifies as another", d.Page)
			} else if !db.StoredFreelist {
				r.die(OpenDB, "freepages: failed to get all reachable pages (page %d: out of bounds or multiple references)", d.Page)
			}
		case bolt.OutOfRange, bolt.Repeated:
			if !db.StoredFreelist {
				r.die(OpenDB, "freepages: failed to get all reachable pages (page %d: out of bounds or multiple references)", d.Page)
			}
		case bolt.Unbounded:
			r.die(OpenDB, "runtime error: slice bounds out of range, or unexpected fault address")
		case bolt.Disordered:
			if r.etcd.checksPages() && !db.StoredFreelist {
				r.die(OpenDB, "freepages: failed to get all reachable pages (keys on page %d are out of order)", d.Page)
			}
		default:
		}
	}
}

// indexRows is etcd decoding the small buckets, and building its index of the keys.
func (r *run) indexRows() {
	if r.db == nil {
		return
	}
	for _, bad := range r.db.BadRecords {
		if bad.Fatal {
			r.die(IndexRows, "failed to unmarshal an entry of bucket %q", bad.Bucket)
		}
	}
	for _, bad := range r.db.BadRows {
		switch {
		case bad.Kind == mvcc.BadEncoding, bad.Kind == mvcc.BadFieldType && r.etcd.usesGogo():
			r.die(IndexRows, "%s", r.etcd.wording("failed to unmarshal mvccpb.KeyValue", "cannot unmarshal event"))
		case bad.Kind == mvcc.Backwards:
			r.die(IndexRows, "%s", r.etcd.wording("'put' with an unexpected smaller revision", "put with unexpected smaller revision"))
		case bad.Kind == mvcc.BadRevision && r.etcd.checksRevKeys():
			r.die(IndexRows, "invalid revision length, or invalid separator in bucket key")
		case bad.Kind == mvcc.BadRevision && bad.Revision == 0:
			r.die(IndexRows, "runtime error: slice bounds out of range (in bytesToRev)")
		case bad.Kind == mvcc.BadRevision && bad.Revision < 0:
			return // that key is past the end of the range that etcd reads, so it stops there
		}
	}
}

// matchDB swaps in the db that came with the raft snapshot, if the main one is behind it (RecoverSnapshotBackend in
// server/storage/backend.go, and its caller, in v3.7.0).
func (r *run) matchDB() {
	if r.db.IndexOrZero() >= r.Snapshot {
		return
	}
	switch spare := r.m.SnapDB(r.Snapshot); {
	case spare == nil:
		r.die(DBSnapshot, "%s: failed to find database snapshot file (snap: snapshot file doesn't exist)",
			r.etcd.wording("failed to recover v3 backend from snapshot", "recovering backend from snapshot error"))
	case r.db == nil:
		r.die(DBSnapshot, "database file of the backend is missing")
	case spare.Index < r.Snapshot && spare.Index != 0:
		r.die(DBSnapshot, "database file (index %d) does not match with snapshot (index %d)", spare.Index, r.Snapshot)
	default:
		r.db = spare
		r.openDB()
	}
}
