package sqlite_test

import (
	"bytes"
	"encoding/binary"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/format/sqlite"
)

var cases = flag.Int("cases", 2500, "how many faults TestProofNeverPassesWhatSQLiteFails injects")

// kineSchema is kine's own, in which releases up to 0.14 declare the name INTEGER.
func kineSchema(nameType string) string {
	return `CREATE TABLE kine (id INTEGER PRIMARY KEY AUTOINCREMENT, name ` + nameType + `, created INTEGER, deleted INTEGER,
			create_revision INTEGER, prev_revision INTEGER, lease INTEGER, value BLOB, old_value BLOB);
		CREATE INDEX kine_name_index ON kine (name);
		CREATE INDEX kine_name_id_index ON kine (name,id);
		CREATE INDEX kine_id_deleted_index ON kine (id,deleted);
		CREATE INDEX kine_prev_revision_index ON kine (prev_revision);
		CREATE UNIQUE INDEX kine_name_prev_revision_uindex ON kine (name, prev_revision);
		CREATE INDEX kine_id_compact_rev_key_with_prev_revision_index ON kine(id, name, prev_revision) WHERE name != 'compact_rev_key' AND prev_revision != 0;
		INSERT INTO kine VALUES (1, 'compact_rev_key', 1, 0, 0, 7, 0, '', NULL)`
}

// addRows adds rows of which some have a name or a value that overflows a small page, and some a NULL in an index.
func addRows(n int) string {
	return fmt.Sprintf(`WITH RECURSIVE n(i) AS (SELECT max(id)+1 FROM kine UNION ALL SELECT i+1 FROM n LIMIT %d)
		INSERT INTO kine SELECT i, printf('/%%.*c%%d', IIF(i %% 19, 1, 150), 'k', IIF(i %% 5, i * 7 %% 23, i)), i %% 2, i %% 7 = 0, i / 2,
		CASE WHEN i %% 5 = 0 THEN 0 WHEN i %% 11 THEN i - 1 END, 0, zeroblob(IIF(i %% 31, i %% 9, 1200)), NULL FROM n`, n)
}

// life is that of a table, in steps that leave free blocks, stray bytes and free pages.
func life(pageSize int, nameType string, rows int) []string {
	return []string{
		fmt.Sprint("PRAGMA page_size=", pageSize), kineSchema(nameType), addRows(rows),
		"DELETE FROM kine WHERE id % 3 = 0", addRows(rows / 4), fmt.Sprintf("DELETE FROM kine WHERE id BETWEEN %d AND %d", rows/2, rows*3/4),
		"UPDATE kine SET value = x'01' WHERE id % 8 = 0", "UPDATE kine SET deleted = 1 WHERE id = 5; DELETE FROM kine WHERE id = 10",
	}
}

// judge fails the test if the proof passes a file that SQLite does not.
func judge(t *testing.T, what string, f *sqlite.File) (proven bool) {
	t.Helper()
	proven, err := f.Prove(t.Context())
	must(t, err)
	if proven {
		if complaints, err := f.Check(t.Context()); complaints != nil || err != nil {
			t.Errorf("%s: it is proven sound, and SQLite says %q, %v", what, complaints, err)
		}
	}
	return proven
}

func TestProofPassesSoundFiles(t *testing.T) {
	for name, statements := range map[string][]string{
		"no rows":        {kineSchema("TEXT"), "DELETE FROM kine"},
		"deep trees":     life(512, "TEXT", 2000),
		"large pages":    life(65536, "TEXT", 2000),
		"an old kine":    append(life(4096, "INTEGER", 300), "INSERT INTO kine (name, prev_revision) VALUES ('123', 4), (NULL, 4), (x'00', 4)"),
		"a -wal":         slices.Insert(life(4096, "TEXT", 300), 2, "PRAGMA journal_mode=wal"),
		"vacuumed":       append(life(1024, "TEXT", 300), "VACUUM", "ANALYZE"),
		"and Litestream": {kineSchema("TEXT"), "CREATE TABLE _litestream_seq (id INTEGER PRIMARY KEY, seq INTEGER); INSERT INTO _litestream_seq VALUES (1, 9)"},
	} {
		if !judge(t, name, writeWithSQLite(t, statements...).open(t)) {
			t.Errorf("%s: it is not proven", name)
		}
	}
}

// Each of these has trees that are whole, and a schema that is changed behind their back.
func TestProofHoldsRowsToTheSchema(t *testing.T) {
	const rows = "INSERT INTO t VALUES (1, 'b'), (2, 'B'), (2, 'a'), (0, '7'), (3, NULL)"
	for _, c := range []struct{ index, from, to string }{
		{"(n)", "CREATE INDEX", "CREATE UNIQUE INDEX"},
		{"(n)", "(n)", "(s)"},
		{"(n)", "(n)", "(n, s)"},
		{"(n)", "(n)", "(n DESC)"},
		{"(n)", "(n)", "(n + 1)"},
		{"(n DESC)", " DESC", ""},
		{"(s)", "(s)", "(s COLLATE NOCASE)"},
		{"(s)", "s TEXT", "s TEXT COLLATE NOCASE"},
		{"(n) WHERE n != 0", " WHERE n != 0", ""},
		{"(n) WHERE s != 'a'", "'a'", "'b'"},
		{"(n) WHERE n != 0", "n != 0", "n != 0 OR n = 0"},
		{"(n)", "s TEXT", "s TEXT NOT NULL"},
		{"(n)", "s TEXT", "s TEXT UNIQUE"},
		{"(n)", "s TEXT", "s INTEGER"},
		{"(n)", "s TEXT)", "s BLOB) STRICT"},
		{"(n)", "n INTEGER", "n TEXT"},
		{"(n)", "n INTEGER", "n INTEGER PRIMARY KEY"},
		{"(n)", "CREATE INDEX", "CREATE INDEY"},
	} {
		f := writeWithSQLite(t, "CREATE TABLE t (n INTEGER, s TEXT)", "CREATE INDEX i ON t "+c.index, rows, "PRAGMA writable_schema=ON",
			fmt.Sprintf("UPDATE sqlite_schema SET sql = replace(sql, %q, %q)", c.from, c.to)).open(t)
		if complaints, err := f.Check(t.Context()); complaints == nil || err != nil {
			t.Errorf("%v: SQLite finds nothing: %v", c, err)
		}
		judge(t, fmt.Sprint(c), f)
	}
}

// These faults leave the counts right, as chance seldom does.
func TestProofSeesFaultsThatAddUp(t *testing.T) {
	be := binary.BigEndian
	add := func(field []byte, n int) { be.PutUint16(field, be.Uint16(field)+uint16(n)) }
	page := func(db []byte, number uint32) []byte { return db[(number-1)*pageSize:][:pageSize] }
	freeMore := func(db []byte, n int) (trunk []byte) {
		trunk = page(db, be.Uint32(db[32:]))
		add(db[38:], n)
		add(trunk[6:], n)
		return trunk
	}
	sound := writeWithSQLite(t, createTable, insert500Rows, "DELETE FROM t WHERE rowid = 490", "CREATE TABLE gone AS SELECT * FROM t", "DROP TABLE gone")
	for complaint, spoil := range map[string]func(db, root []byte){
		"never used": func(db, _ []byte) { freeMore(db, -1) },
		"2nd reference": func(db, _ []byte) {
			trunk := freeMore(db, 1)
			be.PutUint32(trunk[4+4*be.Uint32(trunk[4:]):], tableRoot+1)
		},
		"Multiple uses": func(db, _ []byte) {
			leaf := page(db, uint32(bytes.Index(db, []byte("row 0491"))/pageSize+1))
			add(leaf[be.Uint16(leaf[1:])+2:], 1)
			add(leaf[5:], -1)
		},
		// The root's last two leaves move down, under a page that was free.
		"depth differs": func(db, root []byte) {
			trunk := freeMore(db, -1)
			number := trunk[8+4*be.Uint32(trunk[4:]):][:4]
			const cellSize = 6
			branch := page(db, be.Uint32(number))
			copy(branch, []byte{5, 0, 0, 0, 1, 0x0f, 0x100 - cellSize, 0, root[8], root[9], root[10], root[11], 0x0f, 0x100 - cellSize})
			copy(branch[pageSize-cellSize:], root[be.Uint16(root[5:]):])
			add(root[3:], -1)
			add(root[5:], cellSize)
			copy(root[8:], number)
		},
	} {
		db := bytes.Clone(sound.db)
		spoil(db, page(db, tableRoot))
		f := files{db: db}.open(t)
		if got, err := f.Check(t.Context()); len(got) != 1 || strings.Count(got[0], "\n") != 1 || !strings.Contains(got[0], complaint) {
			t.Errorf("SQLite says %q, %v, and not only %q", got, err, complaint)
		}
		judge(t, complaint, f)
	}
}

const smallPage = 512

// spoiler damages a database. earlier is the same one, some commits before.
type spoiler struct {
	*rand.Rand
	db, earlier []byte
}

func (s spoiler) page() []byte { return s.db[s.IntN(len(s.db)/smallPage)*smallPage:][:smallPage] }

// change makes a byte a little different, or quite.
func (s spoiler) change(in []byte) {
	b := &in[s.IntN(len(in))]
	*b = []byte{*b + 1, *b - 1, *b ^ 1<<s.IntN(8), 0, 0x80, byte(s.Uint32())}[s.IntN(6)]
}

// cell returns the offset of a cell, as it is stored, and the page from that cell on. They are any bytes if the page is no tree's.
func (s spoiler) cell(page []byte) (offset, cell []byte) {
	start := 12
	if page[0] >= 10 {
		start = 8
	}
	offset = page[start+2*s.IntN(max(int(page[4]%128), 1)):][:2]
	return offset, page[min(int(binary.BigEndian.Uint16(offset)), smallPage-4):]
}

func swap(a, b []byte) {
	for i := range a {
		a[i], b[i] = b[i], a[i]
	}
}

var faults = []struct {
	name  string
	spoil func(spoiler)
}{
	{"any byte", func(s spoiler) { s.change(s.db) }},
	{"the file's header", func(s spoiler) { s.change(s.db[16:72]) }},
	{"a page's header", func(s spoiler) { s.change(s.page()[:12]) }},
	{"the start of a cell", func(s spoiler) { _, cell := s.cell(s.page()); s.change(cell[:min(len(cell), 14)]) }},
	{"a cell's offset", func(s spoiler) { offset, _ := s.cell(s.page()); s.change(offset) }},
	{"a free block", func(s spoiler) {
		page := s.page()
		s.change(page[min(int(binary.BigEndian.Uint16(page[1:])), smallPage-4):][:4])
	}},
	{"the freelist", func(s spoiler) { s.change(s.db[(binary.BigEndian.Uint32(s.db[32:])-1)*smallPage:][:20]) }},
	{"two cells swapped", func(s spoiler) { page := s.page(); a, _ := s.cell(page); b, _ := s.cell(page); swap(a, b) }},
	{"two pages swapped", func(s spoiler) { swap(s.page(), s.page()) }},
	{"a page written twice", func(s spoiler) { copy(s.page(), s.page()) }},
	{"a write that was lost", func(s spoiler) {
		var changed []int
		for at := 0; at < min(len(s.db), len(s.earlier)); at += smallPage {
			if !bytes.Equal(s.db[at:][:smallPage], s.earlier[at:][:smallPage]) {
				changed = append(changed, at)
			}
		}
		at := changed[s.IntN(len(changed))]
		copy(s.db[at:][:smallPage], s.earlier[at:])
	}},
}

func TestProofNeverPassesWhatSQLiteFails(t *testing.T) {
	var databases [][2][]byte
	for _, steps := range [][]string{life(smallPage, "TEXT", 120), life(smallPage, "INTEGER", 60)} {
		databases = append(databases, [2][]byte{writeWithSQLite(t, steps...).db, writeWithSQLite(t, steps[:len(steps)-1]...).db})
	}
	harmless := 0
	for seed := range *cases {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		versions, fault := databases[random.IntN(len(databases))], faults[seed%len(faults)]
		s := spoiler{random, bytes.Clone(versions[0]), versions[1]}
		fault.spoil(s)
		if f, err := (files{db: s.db}).tryOpen(); err == nil && judge(t, fmt.Sprintf("%s, seed %d", fault.name, seed), f) {
			harmless++
		}
	}
	if t.Logf("%d of %d faults are proven harmless", harmless, *cases); harmless < *cases/20 || harmless > *cases/2 {
		t.Error("too few cases are put to the test")
	}
}
