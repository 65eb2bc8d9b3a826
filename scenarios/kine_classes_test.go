package scenarios

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
	"github.com/etcdrescue/etcd-rescue/repair"
)

const sqlitePage = 4096

// kineScene is a sound database, state.db, for a test to break. backup.db is a copy of it.
type kineScene struct {
	*testing.T
	tool
	path string
	// want is what kine must serve after the repair.
	want workload.Keys
}

// newKineScene adds plain keys to the recorded cluster: /a is updated twice, /b is deleted and made again, /c is deleted.
func newKineScene(t *testing.T) *kineScene {
	s := &kineScene{T: t, path: fixtures.CopyKine(t, fixtures.Incident(t, "kine-vanished").Path(kineBefore))}
	s.tool = in(t, filepath.Dir(s.path))
	s.sql(compactRows, createRow("/a"), createRow("/b"), createRow("/c"), updateRows("/a"), deleteRows("/b"), deleteRows("/c"),
		updateRows("/a"), updateRows("/b"), createRow("/last"), "VACUUM")
	s.settle()
	return s
}

func (s *kineScene) sql(statements ...string) { fixtures.SQL(s.T, s.path, statements...) }

// settle takes the present state as the right one, and backs it up.
func (s *kineScene) settle() {
	s.want = fixtures.LiveInSQL(s.T, s.path)
	backup := filepath.Join(s.dir, "backup.db")
	fixtures.Must(s.T, os.RemoveAll(backup))
	fixtures.CopyTo(s.T, s.path, backup)
}

// id is that of a key's nth row, from 0.
func (s *kineScene) id(key string, nth int) int64 {
	return fixtures.Query[int64](s.T, s.path, "SELECT id FROM kine WHERE name = '"+key+"' ORDER BY id")[nth]
}

func (s *kineScene) drop(key string, nth int) {
	s.sql(fmt.Sprint("DELETE FROM kine WHERE id = ", s.id(key, nth)))
}

func (s *kineScene) root(name string) int64 {
	return fixtures.Query[int64](s.T, s.path, "SELECT rootpage FROM sqlite_master WHERE name = '"+name+"'")[0]
}

func (s *kineScene) zero(pages ...int64) {
	for _, page := range pages {
		fixtures.Overwrite(s.T, s.path, (page-1)*sqlitePage, make([]byte, sqlitePage))
	}
}

// offsetOf finds some bytes on a leaf of the table.
func (s *kineScene) offsetOf(needle string) int64 {
	data, err := os.ReadFile(s.path)
	fixtures.Must(s.T, err)
	for at := sqlitePage; at < len(data); at += sqlitePage {
		if in := bytes.Index(data[at:at+sqlitePage], []byte(needle)); data[at] == 13 && in >= 0 {
			return int64(at + in)
		}
	}
	s.Fatalf("no leaf holds %q", needle)
	return 0
}

func (s *kineScene) leafOf(needle string) int64 { return s.offsetOf(needle)/sqlitePage + 1 }

// leaveInWAL commits each statement, and leaves the files as a kill would.
func (s *kineScene) leaveInWAL(statements ...string) {
	live := fixtures.CopyKine(s.T, s.path)
	db := fixtures.OpenSQL(s.T, live)
	defer db.Close()
	for _, statement := range statements {
		_, err := db.Exec(statement)
		fixtures.Must(s.T, err)
	}
	for _, suffix := range []string{"-wal", "-shm"} {
		fixtures.CopyTo(s.T, live+suffix, s.path+suffix)
	}
	s.want = fixtures.LiveInSQL(s.T, s.path)
}

// kineClass is a fault, and how it must come out.
type kineClass struct {
	name, findings string
	breaks         func(*kineScene)
	// lossy is a phrase of the loss that a repair with no backup must declare. The backup must then make it exact.
	lossy string
	// renewed keys come back under a new revision.
	renewed []string
}

var kineClasses = []kineClass{
	{name: "an index page zeroed", findings: "kine-malformed", breaks: func(s *kineScene) { s.zero(s.root("kine_name_id_index")) }},
	{name: "the table's root zeroed", findings: "kine-malformed", breaks: func(s *kineScene) { s.zero(s.root("kine")) }},
	{name: "the first page zeroed", findings: "kine-malformed", breaks: func(s *kineScene) { s.zero(1) }},
	{name: "a leaf zeroed", findings: "kine-malformed", lossy: "/registry/namespaces/shop", breaks: func(s *kineScene) {
		s.zero(s.leafOf("/registry/namespaces/shop"))
	}},
	{name: "the marker's leaf zeroed", findings: "kine-malformed", lossy: "no version is left", breaks: func(s *kineScene) {
		s.zero(s.leafOf("compact_rev_key"))
	}},
	{name: "the last leaf zeroed", findings: "kine-malformed", lossy: "/last", breaks: func(s *kineScene) { s.zero(s.leafOf("/last")) }},
	{name: "the last leaf and every index zeroed", findings: "kine-malformed", lossy: "no index names them", breaks: func(s *kineScene) {
		s.zero(s.root("kine_name_index"), s.root("kine_name_id_index"), s.root("kine_name_prev_revision_uindex"), s.leafOf("/last"))
	}},
	{name: "a name rotten in the table", findings: "kine-malformed", lossy: "/last", breaks: func(s *kineScene) {
		fixtures.FlipBit(s.T, s.path, s.offsetOf("/last")+1, 1)
	}},
	{name: "cut short", findings: "kine-malformed", lossy: "cannot be read", breaks: func(s *kineScene) {
		fixtures.Must(s.T, os.Truncate(s.path, s.offsetOf("/last")))
	}},
	{name: "a damaged frame that a later one replaces", findings: "kine-malformed", breaks: func(s *kineScene) {
		s.leaveInWAL(updateRows("/a"), updateRows("/a"), updateRows("/a"))
		fixtures.FlipBit(s.T, s.path+"-wal", 32+24+100, 0)
		if lost := s.want.Diff(fixtures.LiveInSQL(s.T, s.path)); len(lost) != 1 {
			s.Fatalf("SQLite should drop the commits after the damage, and differs in %v", lost)
		}
	}},
	{name: "a row missing, and the marker", findings: "kine-row-chain kine-row-vanished", lossy: "no source has a row",
		renewed: []string{"/last"}, breaks: func(s *kineScene) {
			s.drop("compact_rev_key", 0)
			s.drop("/last", 0)
		}},
	{name: "a row missing from the middle of a chain", findings: "kine-row-vanished", breaks: func(s *kineScene) { s.drop("/a", 1) }},
	{name: "a key's last row missing", findings: "kine-row-vanished", lossy: "no source has a row", renewed: []string{"/a"},
		breaks: func(s *kineScene) { s.drop("/a", 2) }},
	{name: "a key's only row missing", findings: "kine-row-vanished", lossy: "no source has a row", renewed: []string{"/last"},
		breaks: func(s *kineScene) { s.drop("/last", 0) }},
	{name: "a last tombstone missing", findings: "kine-row-vanished", lossy: "back after a delete", breaks: func(s *kineScene) {
		s.drop("/c", 1)
	}},
	{name: "a tombstone missing between two creates", findings: "kine-row-chain", breaks: func(s *kineScene) { s.drop("/b", 1) }},
	{name: "a pointer to another key's row", findings: "kine-row-chain", breaks: func(s *kineScene) {
		s.sql(fmt.Sprintf("UPDATE kine SET prev_revision = 63 WHERE id = %d", s.id("/a", 2)))
	}},
	{name: "two creates and no unique index", findings: "kine-row-chain", breaks: func(s *kineScene) {
		s.sql("DROP INDEX kine_name_prev_revision_uindex", createRow("/last"))
		s.settle()
	}},
	{name: "two markers", findings: "kine-row-chain", breaks: func(s *kineScene) { s.sql(createRow("compact_rev_key")) }},
	{name: "a marker past the end", findings: "kine-row-chain", breaks: func(s *kineScene) {
		s.sql("UPDATE kine SET prev_revision = 99999 WHERE id = 1")
	}},
	{name: "no marker", findings: "kine-row-chain", breaks: func(s *kineScene) { s.drop("compact_rev_key", 0) }},
	{name: "a delete that compaction would undo", findings: "kine-row-chain", breaks: func(s *kineScene) {
		s.sql(deleteRows("/last"), "UPDATE kine SET prev_revision = (SELECT MAX(id) FROM kine) WHERE id = 1", deleteRows("/a"))
		s.settle()
	}},
	{name: "a stalled compaction", findings: "kine-bloat", breaks: func(s *kineScene) {
		fixtures.Remove(s.T, s.path)
		fixtures.BloatedKine(s.T, s.path, 25_000)
		s.settle()
	}},
	{name: "mostly free pages", findings: "kine-bloat", breaks: func(s *kineScene) {
		s.sql("CREATE TABLE pad AS SELECT zeroblob(20000000)", "DROP TABLE pad")
	}},
}

// testKineClasses has judge hold each repaired database to the keys that it must serve.
func testKineClasses(t *testing.T, judge func(t *testing.T, path string, want workload.Keys, renewed []string)) {
	for _, class := range kineClasses {
		t.Run(class.name, func(t *testing.T) {
			t.Parallel()
			s := newKineScene(t)
			class.breaks(s)
			s.diagnose(class.findings, "state.db")
			files, command := fixtures.Tree(t, s.dir), []string{"repair", "state.db", "--apply"}
			if class.lossy != "" {
				s.refuses(command...)
				p := decode[repair.Plan](s.ok(append(command, "--accept-data-loss", "-o", "json")...))
				if !strings.Contains(fmt.Sprintf("%+q", p.Losses), class.lossy) && !strings.Contains(fmt.Sprint(p.Losses[0].Keys), class.lossy) {
					t.Fatalf("want %q among the losses %v", class.lossy, p.Losses)
				}
				checkLossesAreComplete(t, p, s.want.Diff(fixtures.LiveInSQL(t, s.path)))
				s.ok("undo", "state.db", "--apply")
				same(t, "the files after undo", fixtures.Tree(t, s.dir), files)
				command = append(command, "--with", "backup.db")
			}
			s.ok(command...).says("Data lost: none")
			s.diagnose("", "state.db")
			judge(t, s.path, s.want, class.renewed)
		})
	}
}

// checkLossesAreComplete holds that losses which name their keys name exactly those that came out wrong.
func checkLossesAreComplete(t *testing.T, p repair.Plan, wrong []string) {
	named := workload.Keys{}
	for _, loss := range p.Losses {
		if loss.Keys == nil {
			return
		}
		for _, key := range loss.Keys {
			named[key] = workload.Record{Mod: 1}
		}
	}
	same(t, "the keys named as lost", fmt.Sprint(named.Diff(nil)), fmt.Sprint(wrong))
}

func TestKineClasses(t *testing.T) {
	t.Parallel()
	newKineScene(t).diagnose("", "state.db", "backup.db")
	testKineClasses(t, func(t *testing.T, path string, want workload.Keys, renewed []string) {
		same(t, "SQLite's check", fixtures.Query[string](t, path, "PRAGMA integrity_check")[0], "ok")
		sameKeys(t, fixtures.LiveInSQL(t, path), want, renewed...)
	})
}

func TestKineWALThatIsGoneOrTorn(t *testing.T) {
	t.Parallel()
	s := newKineScene(t)
	s.leaveInWAL(updateRows("/a"), updateRows("/a"))
	s.diagnose("", "state.db")
	log, err := os.ReadFile(s.path + "-wal")
	fixtures.Must(t, err)
	// A commit that a kill cut short was never acknowledged.
	torn := append(log, 0, 0, 0, 2, 0, 0, 0, 90)
	fixtures.Must(t, os.WriteFile(s.path+"-wal", append(append(torn, log[16:24]...), make([]byte, 8+sqlitePage)...), 0o600))
	s.diagnose("", "state.db")
	fixtures.Remove(t, s.path+"-wal")
	s.expect(exitFound, "diagnose", "state.db").says("The -wal has been deleted")
	s.refuses("repair", "state.db", "--apply").says("the -wal has lost")
}

func TestKineOldSchemaAndFillers(t *testing.T) {
	t.Parallel()
	s := newKineScene(t)
	s.sql("PRAGMA writable_schema=ON", "UPDATE sqlite_master SET sql = replace(sql, 'name TEXT', 'name INTEGER') WHERE name = 'kine'")
	s.sql(createRow("12345"), "INSERT INTO kine SELECT MAX(id)+1, 'gap-' || (MAX(id)+1), 0, 1, 0, 0, 0, NULL, NULL FROM kine",
		"CREATE TABLE mine (x)")
	s.diagnose("", "state.db")
	same(t, "the value of a name stored as a number", s.ok("get", "state.db", "12345", "--raw").stdout, "v")
	s.zero(s.root("kine_name_index"))
	s.refuses("repair", "state.db", "--apply").says("and not mine")
}

// A stale overflow page passes SQLite's check, so only the -wal can tell.
func TestKineValueInADamagedFrameIsLost(t *testing.T) {
	t.Parallel()
	s := newKineScene(t)
	s.sql("CREATE TABLE pad AS SELECT zeroblob(50000)", "DROP TABLE pad")
	s.leaveInWAL(strings.Replace(createRow("/big"), "'v'", "printf('%9000s', 'the end')", 1), updateRows("/a"), updateRows("/a"))
	log, err := os.ReadFile(s.path + "-wal")
	fixtures.Must(t, err)
	fixtures.FlipBit(t, s.path+"-wal", int64(bytes.Index(log, []byte("the end"))), 0)
	s.refuses("repair", "state.db", "--apply").says("/big")
	s.refuses("export", "state.db", "--to", "out.db")
}

func TestKineRottenValues(t *testing.T) {
	t.Parallel()
	s := newKineScene(t)
	const object = "/registry/namespaces/shop"
	fixtures.FlipBit(t, s.path, s.offsetOf(object+"k8s")+int64(len(object)), 0)
	s.ok("repair", "state.db").says("cannot decode 1 value")
	s.diagnose("kine-copies-differ", "state.db", "backup.db")
	s.ok("repair", "state.db", "--with", "backup.db", "--apply").says("Data lost: none")
	sameKeys(t, fixtures.LiveInSQL(t, s.path), s.want)

	fixtures.FlipBit(t, s.path, s.offsetOf("/lastv")+5, 0)
	s.expect(exitFound, "compare", "state.db", "backup.db").says("kine-copies-differ", "Nothing shows which copy is right")
	s.refuses("export", "state.db", "backup.db", "--to", "out.db").says("/last")
	s.ok("repair", "state.db", "--with", "backup.db", "--trust", "backup.db", "--apply")
	sameKeys(t, fixtures.LiveInSQL(t, s.path), s.want)
}

// A backup is restored and runs on, and so does the original. Compaction hides where they part.
func TestKineForkedCopiesDoNotMendEachOther(t *testing.T) {
	t.Parallel()
	s := newKineScene(t)
	busy := func(updates int) string { return strings.Repeat(updateRows("/b")+";", updates) + compactRows }
	s.sql(deleteRows("/a"), busy(20))
	fixtures.SQL(t, filepath.Join(s.dir, "backup.db"), updateRows("/last"), busy(60), deleteRows("/registry/configmaps/shop/c1"))
	s.diagnose("", "state.db", "backup.db")
	s.sql(busy(100))
	s.diagnose("", "state.db", "backup.db")
	s.ok("repair", "state.db", "--with", "backup.db").says("needs no repair")
}
