package scenarios

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/history"
)

// Entries 498 to 860 are gone, and with them the state that decides many later ones.
func TestKeysThatMayExistAreNotCalledGone(t *testing.T) {
	t.Parallel()
	incident := fixtures.Incident(t, "stale-db-purged-wal")
	tool := in(t, incident.Dir)
	wrong, certain := 0, 0
	for _, d := range decode[history.Deletions](tool.ok("deletions", "m1", "-o", "json")).Deletions {
		_, live := incident.Acknowledged[d.Key]
		switch {
		case d.Recreated != live && !d.Unsettled:
			t.Errorf("%s is said to be known, and is wrong: %+v", d.Key, d)
		case d.Recreated != live:
			wrong++
		case !d.Unsettled:
			certain++
		}
	}
	if wrong != 13 || certain < 120 {
		t.Errorf("%d keys are live though last seen deleted, and %d deletes are known to stand", wrong, certain)
	}
	const key = "/app/users/0047" // deleted in the db, and created again in the gap
	tool.ok("history", "m1", key).says("cannot show whether it was created again")
	tool.ok("deletions", "m1", "--prefix", key).says("1 of 1 key may exist again")
	tool.ok("undelete", "m1", "--key", key, "--to", "back").says("cannot show whether it exists now")
	whole := decode[history.Deletions](tool.ok("deletions", "m1", "backup.db", "-o", "json"))
	same(t, "doubt, with the backup", slices.ContainsFunc(whole.Deletions, func(d *history.Deletion) bool { return d.Unsettled }), false)
}

func TestUnsetVariableIsNotThisNodesEtcd(t *testing.T) {
	t.Parallel()
	tool := in(t, t.TempDir())
	for _, line := range []string{
		"diagnose $X", "repair $X --apply", "repair m1 --with $X", "repair --root $X", "repair m1 --save-plan $X", "restore m1 --from m1 --from $X",
		"restore m1=$X", "restore --cluster $X", "restore --data-dir $X", "undo $X", "undo --job $X", "cleanup m1=$X", "apply plan m1=$X", "get $X key",
	} {
		args := strings.Fields(line)
		for i := range args {
			args[i] = strings.TrimSuffix(args[i], "$X")
		}
		tool.expect(exitUsage, args...).says("names nothing")
	}
	tool.expect(exitFailed, "get", "absent", "", "--prefix").says("absent")
	tool.ok("__complete", "").says("diagnose")
	tool.ok("__completeNoDesc", "inspect", "").says("space")
}

func TestSavedPlansCommandCanBePasted(t *testing.T) {
	t.Parallel()
	tool, scratch := in(t, fixtures.Incident(t, "stale-db").Dir), t.TempDir()
	tool.ok("repair", "m1", "--save-plan=-p.json", "--scratch-dir", scratch).says(fmt.Sprint("etcd-rescue apply ./-p.json --scratch-dir ", scratch))
}

func TestDrillChecksKeepBeforeItStarts(t *testing.T) {
	t.Parallel()
	tool := in(t, t.TempDir())
	fixtures.WriteFile(t, tool.dir+"/file", "")
	same(t, "the story", tool.expect(exitUsage, "drill", "--keep", "file").says("not a directory").stdout, "")
}
