package sqlite_test

import (
	"bytes"
	"database/sql"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/format/sqlite"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// files is a database with its -wal and -shm.
type files struct{ db, wal, shm []byte }

// writeWithSQLite runs statements, and takes the files while the database is still open, as a crash would leave them.
func writeWithSQLite(t *testing.T, statements ...string) files {
	path := filepath.Join(t.TempDir(), "state.db")
	db, err := sql.Open("sqlite", path+"?_pragma=synchronous(off)")
	must(t, err)
	defer db.Close()
	db.SetMaxOpenConns(1)
	for _, statement := range statements {
		_, err := db.ExecContext(t.Context(), statement)
		must(t, err)
	}
	read := func(suffix string) []byte {
		data, _ := os.ReadFile(path + suffix) // an absent file is given as an empty one
		return data
	}
	return files{read(""), read("-wal"), read("-shm")}
}

func section(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

func (f files) tryOpen() (*sqlite.File, error) {
	return sqlite.Open(section(f.db), section(f.wal), section(f.shm))
}

func (f files) open(t *testing.T) *sqlite.File {
	file, err := f.tryOpen()
	must(t, err)
	return file
}

const (
	pageSize = 4096
	// tableRoot is where SQLite puts the first table.
	tableRoot   = 2
	createTable = "CREATE TABLE t (v)"
)

const insert500Rows = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i+1 FROM n WHERE i < 500) " +
	"INSERT INTO t SELECT printf('row %04d %.200c', i, 'x') FROM n"

func rowIDs(t *testing.T, f *sqlite.File) (ids []int64, w *sqlite.Walk) {
	w = &sqlite.Walk{Row: func(row *sqlite.Row) bool { ids = append(ids, row.ID); return true }}
	must(t, f.Table(t.Context(), tableRoot, w))
	return ids, w
}

func TestReadsEveryKindOfValue(t *testing.T) {
	values := map[string]sqlite.Value{
		"NULL": {}, "1.5": {Type: sqlite.Real}, "''": {Type: sqlite.Text},
		"x'00ff'": {Type: sqlite.Blob, Bytes: []byte{0, 0xff}},
	}
	for _, n := range []int64{0, 1, -1, 127, 128, -32769, 1 << 23, -1 << 31, 1 << 40, 1 << 47, math.MaxInt64, math.MinInt64 + 1} {
		values[fmt.Sprint(n)] = sqlite.Value{Type: sqlite.Integer, Int: n}
	}
	// These lie on both sides of the longest record that needs no overflow page, for each size of page.
	for _, n := range []int{474, 475, 4058, 4059, 8150, 65497, 65498, 200_000} {
		text := strings.Repeat("0123456789", n/10+1)[:n]
		values["'"+text+"'"] = sqlite.Value{Type: sqlite.Text, Bytes: []byte(text)}
	}
	for _, size := range []int{512, 4096, 65536} {
		statements := []string{fmt.Sprint("PRAGMA page_size=", size), createTable}
		var want []sqlite.Value
		for literal, value := range values {
			statements, want = append(statements, "INSERT INTO t VALUES ("+literal+")"), append(want, value)
		}
		f := writeWithSQLite(t, statements...).open(t)
		var places []sqlite.Locator
		w := &sqlite.Walk{Row: func(row *sqlite.Row) bool { places = append(places, row.At); return true }}
		must(t, f.Table(t.Context(), tableRoot, w))
		if f.PageSize != size || len(places) != len(want) || w.Damaged > 0 {
			t.Fatalf("pages of %d: got pages of %d, %d rows, damage %v", size, f.PageSize, len(places), w.Damage)
		}
		for i, at := range places {
			var got sqlite.Value
			must(t, f.WithRow(at, func(row *sqlite.Row) { got = row.Columns[0]; got.Bytes = bytes.Clone(got.Bytes) }))
			if got.Type != want[i].Type || got.Int != want[i].Int || !bytes.Equal(got.Bytes, want[i].Bytes) {
				t.Errorf("pages of %d: got %.40v, want %.40v", size, fmt.Sprint(got), fmt.Sprint(want[i]))
			}
		}
	}
}

func TestSchemaIndexAndCheck(t *testing.T) {
	written := writeWithSQLite(t, createTable, "CREATE INDEX by_v ON t (v)", insert500Rows)
	f := written.open(t)
	objects, _, err := f.Schema(t.Context())
	must(t, err)
	want := []sqlite.Object{{Name: "t", SQL: createTable, Table: true, Root: 2}, {Name: "by_v", SQL: "CREATE INDEX by_v ON t (v)", Root: 3}}
	if !slices.Equal(objects, want) {
		t.Fatalf("the schema is %+v", objects)
	}
	entries := 0
	must(t, f.Index(t.Context(), 3, &sqlite.Walk{Row: func(*sqlite.Row) bool { entries++; return true }}))
	if complaints, err := f.Check(t.Context()); entries != 500 || complaints != nil || err != nil {
		t.Errorf("the index has %d entries, and the check says %q, %v", entries, complaints, err)
	}
	written.db = bytes.Replace(written.db, []byte("row 0250"), []byte("row 9250"), 1)
	if complaints, err := written.open(t).Check(t.Context()); complaints == nil || err != nil {
		t.Errorf("a table that differs from its index passes: %v", err)
	}
}

func TestDamagedLeafLeavesAHoleOfItsOwnRows(t *testing.T) {
	sound := writeWithSQLite(t, createTable, insert500Rows)
	start := bytes.Index(sound.db, []byte("row 0250")) / pageSize * pageSize
	number, onPage := uint32(start/pageSize+1), bytes.Count(sound.db[start:][:pageSize], []byte("row 0"))
	for flaw, spoil := range map[sqlite.DamageKind]func(page []byte){
		sqlite.NoHeader:  func(page []byte) { clear(page) },
		sqlite.WrongType: func(page []byte) { page[0] = 10 },
		sqlite.BadCell:   func(page []byte) { clear(page[8:]) },
	} {
		db := bytes.Clone(sound.db)
		spoil(db[start:][:pageSize])
		ids, w := rowIDs(t, files{db: db}.open(t))
		if len(ids) != 500-onPage || !slices.Equal(w.Damage, []sqlite.Damage{{Page: number, Kind: flaw}}) || len(w.Holes) != 1 {
			t.Fatalf("a page that %s: %d rows, damage %v, holes %v", flaw, len(ids), w.Damage, w.Holes)
		}
		for id := int64(1); id <= 500; id++ {
			if inHole := w.Holes[0].After < id && id < w.Holes[0].Before; inHole == slices.Contains(ids, id) {
				t.Errorf("a page that %s: row %d, with the hole %v", flaw, id, w.Holes[0])
			}
		}
	}
}

func TestRowsOutliveTheHeaderAndTheRoot(t *testing.T) {
	written := writeWithSQLite(t, createTable, insert500Rows)
	clear(written.db[:pageSize])
	f := written.open(t)
	if ids, _ := rowIDs(t, f); !f.Headless || len(ids) != 500 || !sqlite.HasTablePage(written.db) {
		t.Errorf("without page 1: headless %v, %d rows", f.Headless, len(ids))
	}
	clear(written.db[:2*pageSize])
	ids, w := rowIDs(t, written.open(t))
	strays := 0
	wholeFreelist, err := w.Strays(t.Context(), func(*sqlite.Row) { strays++ })
	if len(ids) != 0 || strays != 500 || wholeFreelist || err != nil {
		t.Errorf("without the root: %d rows, %d strays, a whole freelist %v, %v", len(ids), strays, wholeFreelist, err)
	}
}

func TestFileThatIsCutShortSaysSo(t *testing.T) {
	written := writeWithSQLite(t, createTable, insert500Rows)
	written.db = written.db[:len(written.db)-pageSize]
	f := written.open(t)
	if _, w := rowIDs(t, f); !f.Truncated() || w.Damaged != 1 || w.Damage[0].Kind != sqlite.PastEnd {
		t.Errorf("truncated %v, damage %v", f.Truncated(), w.Damage)
	}
}

func TestWAL(t *testing.T) {
	const header, frame, insert = 32, 24 + pageSize, "INSERT INTO t VALUES (1)"
	// Each of the three commits writes one frame, which holds the table's only page.
	sound := writeWithSQLite(t, createTable, "PRAGMA journal_mode=wal", insert, insert, insert)
	flip := func(at int) func([]byte) []byte {
		return func(wal []byte) []byte { wal[at] ^= 1; return wal }
	}
	cut := func(size int) func([]byte) []byte {
		return func(wal []byte) []byte { return wal[:size] }
	}
	for name, c := range map[string]struct {
		change func([]byte) []byte
		rows   int
		want   sqlite.Log
	}{
		"whole":                  {bytes.Clone, 3, sqlite.Log{Frames: 3, Commits: 3}},
		"deleted":                {cut(0), 0, sqlite.Log{Missing: 3}},
		"cut inside a frame":     {cut(header + 2*frame + 100), 2, sqlite.Log{Frames: 2, Commits: 2, Missing: 1}},
		"a bad frame, mid-way":   {flip(header + frame + 100), 3, sqlite.Log{Frames: 3, Commits: 2, BadFrames: 1, FirstBad: 2, Stranded: 1}},
		"a bad frame at the end": {flip(header + 2*frame + 100), 2, sqlite.Log{Frames: 2, Commits: 2, Missing: 1}},
		"a bad header":           {flip(12), 3, sqlite.Log{Frames: 3, Commits: 3, BadFrames: 1, Stranded: 3}},
	} {
		changed := files{sound.db, c.change(bytes.Clone(sound.wal)), sound.shm}
		c.want.Size = int64(len(changed.wal))
		f := changed.open(t)
		if ids, _ := rowIDs(t, f); len(ids) != c.rows || f.Log != c.want || !f.WALMode {
			t.Errorf("%s: %d rows, and %+v", name, len(ids), f.Log)
		}
	}
}

func TestSQLiteOpensWhatCreateWrote(t *testing.T) {
	for wantMode, walMode := range map[string]bool{"wal": true, "delete": false} {
		out, err := os.Create(filepath.Join(t.TempDir(), "state.db"))
		must(t, err)
		must(t, sqlite.Create(t.Context(), out, walMode, func(tx *sql.Tx) error {
			_, err := tx.ExecContext(t.Context(), createTable+"; "+insert500Rows)
			return err
		}))
		must(t, out.Close())
		db, err := sql.Open("sqlite", out.Name())
		must(t, err)
		var rows int
		var mode, check string
		const query = "SELECT (SELECT count(*) FROM t), journal_mode, integrity_check FROM pragma_journal_mode, pragma_integrity_check"
		must(t, db.QueryRowContext(t.Context(), query).Scan(&rows, &mode, &check))
		must(t, db.Close())
		if rows != 500 || mode != wantMode || check != "ok" {
			t.Errorf("got %d rows in the mode %s, and the check says %s", rows, mode, check)
		}
	}
}

func TestRowsAreEstimatedClosely(t *testing.T) {
	f := writeWithSQLite(t, life(smallPage, "TEXT", 5000)...).open(t)
	ids, _ := rowIDs(t, f)
	if got := f.EstimateRows(tableRoot); got < len(ids)*9/10 || got > len(ids)*11/10 {
		t.Errorf("%d rows are estimated as %d", len(ids), got)
	}
}

func TestOverflowChainThatLoopsIsLeftAtOnce(t *testing.T) {
	written := writeWithSQLite(t, createTable, "INSERT INTO t VALUES (zeroblob(400000))")
	binary.BigEndian.PutUint32(written.db[4*pageSize:], 4) // page 5 leads back to page 4
	reads := &counted{data: written.db}
	f, err := sqlite.Open(io.NewSectionReader(reads, 0, int64(len(written.db))), section(nil), section(nil))
	must(t, err)
	if _, w := rowIDs(t, f); reads.count > 10 || !slices.Equal(w.Damage, []sqlite.Damage{{Page: tableRoot, Kind: sqlite.BadOverflow}}) {
		t.Errorf("%d reads find %v", reads.count, w.Damage)
	}
}

type counted struct {
	data  []byte
	count int
}

func (c *counted) ReadAt(p []byte, off int64) (int, error) {
	c.count++
	return bytes.NewReader(c.data).ReadAt(p, off)
}
