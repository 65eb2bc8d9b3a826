package journal_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures/fuzzing"
	"github.com/etcdrescue/etcd-rescue/internal/apply/journal"
)

const sound = `{"format":1,"id":"20260101T000000-abcdef","number":1,"command":"restore","started":"2026-01-01T00:00:00Z","request":"0f","places":["/d"],
"member":"8e9e05c52164694d","commit":5,"last":6,"wal_dir":"/wal","keep_in":"/keep","before":"a1","after":"b2","phase":"done","had_member":true,"moved":true,"installed":true}`

// FuzzJournal holds that a journal is either refused, or is in a known phase and points only into the job's own folders.
// undo and cleanup remove what it points to.
func FuzzJournal(f *testing.F) {
	for _, seed := range []string{sound, "{}", "null", strings.Replace(sound, "done", "dune", 1), strings.Replace(sound, "abcdef", "/../../..", 1)} {
		f.Add([]byte(seed))
	}
	dir := f.TempDir()
	home := filepath.Join(journal.At(dir).JobsFolder(), "0001")
	if err := os.MkdirAll(home, 0o700); err != nil {
		f.Fatal(err)
	}
	phases := []journal.Phase{journal.Begun, journal.Fencing, journal.Fenced, journal.Installing, journal.Done, journal.Withdrawing, journal.Returning, journal.Undone}
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := os.WriteFile(filepath.Join(home, "journal.json"), data, 0o600); err != nil {
			t.Fatal(err)
		}
		fuzzing.Within(t, fuzzing.Base, len(data), func() {
			j, err := journal.Load(dir, 1)
			if err != nil {
				if string(data) == sound {
					t.Fatal(err)
				}
				return
			}
			member, _ := j.Original()
			kept, _ := filepath.Rel(j.KeepIn, member)
			staged, _ := filepath.Rel(j.WALDir, j.StagedWAL())
			if !slices.Contains(phases, j.Phase) || j.Moved && j.HadMember && !strings.HasPrefix(kept, "etcd-rescue-") || j.WALDir != "" && !strings.HasPrefix(staged, "etcd-rescue-") {
				t.Fatalf("a job in phase %q, with its original in %q and its new WAL in %q", j.Phase, member, j.StagedWAL())
			}
		})
	})
}
