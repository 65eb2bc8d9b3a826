package scenarios

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
)

// oldKey was last written before the scene's compaction, and owns nothing.
const oldKey = "/registry/namespaces/shop"

func (s *kineScene) inBackup(statements ...string) {
	fixtures.SQL(s.T, filepath.Join(s.dir, "backup.db"), statements...)
}

func TestKinePastIsNotTakenFromAWrongTable(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		breaks func(*kineScene)
		exit   int
		says   string
	}{
		"sound":               {func(*kineScene) {}, exitOK, "Data lost: only what is given up"},
		"a vanished row":      {func(s *kineScene) { s.drop(oldKey, 0) }, exitFailed, "cannot be reached"},
		"a missing tombstone": {func(s *kineScene) { s.drop("/b", 3) }, exitFailed, "cannot be reached"},
		"a rotten value": {func(s *kineScene) {
			fixtures.FlipBit(s.T, s.path, s.offsetOf(oldKey+"k8s")+int64(len(oldKey)), 0)
		}, exitFailed, "cannot be reached"},
		"a disputed past value": {func(s *kineScene) {
			s.sql(fmt.Sprint("UPDATE kine SET value = CAST('w+' AS BLOB) WHERE id = ", s.id("/a", 1)))
		}, exitFailed, "cannot be reached"},
		"a disputed live value": {func(s *kineScene) {
			s.sql("UPDATE kine SET value = CAST('w' AS BLOB) WHERE name = '/last'")
		}, exitRefused, "--trust decides"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newKineScene(t)
			s.sql(deleteRows("/b"), updateRows("/b"))
			at := fmt.Sprint(s.id("/b", 3))
			c.breaks(s)
			s.expect(c.exit, "export", "state.db", "backup.db", "--at-revision", at, "--to", "out.db").says(c.says)
		})
	}
}

// The copy has dropped the row that is the table's state, since it holds a later one.
func TestKineCopyThatHasCompactedFurtherCannotVouch(t *testing.T) {
	t.Parallel()
	s := newKineScene(t)
	s.inBackup(updateRows(oldKey))
	s.zero(s.root("kine_name_index"), s.root("kine_name_id_index"), s.root("kine_name_prev_revision_uindex"), s.leafOf(oldKey))
	s.ok("repair", "state.db", "--with", "backup.db").says("Data lost: none")
	s.inBackup(compactRows)
	s.refuses("repair", "state.db", "--with", "backup.db", "--apply").says("no index names them")
}

func TestKineMarkerDoesNotHideADelete(t *testing.T) {
	t.Parallel()
	s := newKineScene(t)
	s.sql(deleteRows("/last"))
	s.drop("/c", 1)
	s.ok("repair", "state.db", "--apply", "--accept-data-loss")
	s.ok("repair", "state.db", "--with", "backup.db", "--apply")
	same(t, "the revision of the deleted key", fixtures.LiveInSQL(t, s.path)["/last"].Mod, 0)
}

func TestKineLostWALAndACopyThatHasCompactedItsDeletes(t *testing.T) {
	t.Parallel()
	s := newKineScene(t)
	deleted := s.id("/last", 0) + 1
	s.leaveInWAL(deleteRows("/last"))
	s.inBackup(deleteRows("/last"), compactRows)
	fixtures.Remove(t, s.path+"-wal")
	s.refuses("repair", "state.db", "--with", "backup.db", "--apply").
		says(fmt.Sprintf("no source has a row for revision %d to %d", deleted, deleted+2))
}

func TestKineTrustSettlesAValueAmongThreeCopies(t *testing.T) {
	t.Parallel()
	s := newKineScene(t)
	second := fixtures.CopyKine(t, s.path)
	fixtures.FlipBit(t, s.path, s.offsetOf("/lastv")+5, 0)
	s.ok("repair", "backup.db", "--with", "state.db", "--with", second, "--trust", second).says("needs no repair")
	command := []string{"repair", "state.db", "--with", "backup.db", "--with", second}
	s.refuses(command...).says("other bytes for 1 key")
	s.ok(append(command, "--trust", second)...).says("Take the value of 1 row")
	s.ok(append(command, "--trust", second, "--apply")...).says("Data lost: none")
	sameKeys(t, fixtures.LiveInSQL(t, s.path), s.want)
}
