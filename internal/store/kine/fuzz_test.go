package kine_test

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/fuzzing"
	"github.com/etcdrescue/etcd-rescue/internal/format/sqlite"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

const pageSize = 512

// seed is a database with branches, overflow pages and a freelist, whose last rows are in its -wal.
func seed(t testing.TB) (db, wal []byte) {
	path := filepath.Join(t.TempDir(), "state.db")
	conn := fixtures.OpenSQL(t, path)
	defer conn.Close()
	_, err := conn.Exec(`PRAGMA page_size = 512; PRAGMA journal_mode = WAL;
		CREATE TABLE kine (id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT, created INTEGER, deleted INTEGER, create_revision INTEGER, prev_revision INTEGER, lease INTEGER, value BLOB, old_value BLOB);
		CREATE UNIQUE INDEX kine_name_prev_revision_uindex ON kine (name, prev_revision);
		INSERT INTO kine VALUES (1, 'compact_rev_key', 1, 0, 0, 0, 0, '', NULL);
		WITH RECURSIVE n(i) AS (VALUES (2) UNION SELECT i + 1 FROM n WHERE i < 40) INSERT INTO kine SELECT i, '/k/' || i, 1, 0, 0, 0, i % 3, zeroblob(i / 40 * 900 + 9), NULL FROM n;
		CREATE TABLE dropped (x); DROP TABLE dropped;
		PRAGMA wal_checkpoint(TRUNCATE);
		INSERT INTO kine VALUES (41, '/k/2', 0, 0, 2, 2, 0, 'new', 'old'), (42, '/k/3', 0, 1, 3, 3, 0, 'gone', 'gone')`)
	fixtures.Must(t, err)
	db, err = os.ReadFile(path)
	fixtures.Must(t, err)
	wal, err = os.ReadFile(path + "-wal")
	fixtures.Must(t, err)
	return db, wal
}

// sealed gives a -wal's header and frames right checksums.
func sealed(wal []byte) []byte {
	wal = bytes.Clone(wal)
	var a, b uint32
	sum := func(into []byte, parts ...[]byte) {
		for data := bytes.Join(parts, nil); len(data) >= 8; data = data[8:] {
			a += binary.LittleEndian.Uint32(data) + b
			b += binary.LittleEndian.Uint32(data[4:]) + a
		}
		binary.BigEndian.PutUint64(into, uint64(a)<<32|uint64(b))
	}
	if len(wal) >= 32 {
		sum(wal[24:], wal[:24])
		for frame := wal[32:]; len(frame) >= 24+pageSize; frame = frame[24+pageSize:] {
			sum(frame[16:], frame[:8], frame[24:24+pageSize])
		}
	}
	return wal
}

func read(t testing.TB, pool *mvcc.Pool, db, wal []byte) (*kine.Table, error) {
	section := func(data []byte) *io.SectionReader {
		return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
	}
	file, err := sqlite.Open(section(db), section(wal), section(nil))
	if err != nil {
		return nil, err
	}
	return kine.Read(t.Context(), pool, "state.db", file, mvcc.Everything, true)
}

// FuzzKine changes a database and its -wal, the latter behind its checksums if seal is set. Whatever is
// mended must read back sound and the same.
func FuzzKine(f *testing.F) {
	db, wal := seed(f)
	if table, err := read(f, mvcc.NewPool(""), db, sealed(wal)); err != nil || !table.Whole() || table.Image.Revision() != 42 {
		f.Fatalf("the seed is not sound: %v", err)
	}
	f.Add(db, wal, true)
	f.Add(db, []byte{}, false)
	f.Fuzz(func(t *testing.T, db, wal []byte, seal bool) {
		if seal {
			wal = sealed(wal)
		}
		pool := mvcc.NewPool("")
		defer pool.Close()
		var mended *kine.Mended
		fuzzing.Within(t, fuzzing.Base, len(db)+len(wal), func() {
			if table, err := read(t, pool, db, wal); err == nil { // it may not be kine's any more
				_, err = table.OldValues(t.Context())
				fixtures.Must(t, err)
				mended, err = table.Mend(t.Context(), kine.Options{})
				fixtures.Must(t, err)
				mended.ForEtcd()
			}
		})
		if mended == nil {
			return
		}
		back, err := read(t, pool, contents(t, write(t, mended)), nil)
		if fixtures.Must(t, err); !back.Sound() || back.Marked != "" || back.Image.Summary() != mended.Image.Summary() {
			t.Fatalf("the new file reads back as %+v", back.Facts)
		}
	})
}
