package jobfile_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures/fuzzing"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
)

const sound = `{"format":1,"id":"20260101T000000-abcdef","number":1,"command":"restore","started":"2026-01-01T00:00:00Z","request":"0f",
"places":["/d"],"member":"8e9e05c52164694d","commit":5,"last":6,"wal_dir":"/wal","keep_in":"/keep",
"before":"a1","after":"b2","phase":"done","had_member":true,"moved":true,"installed":true}`

// FuzzJournal holds that a journal is either refused, or is in a known phase and points only into the job's own folders.
// undo and cleanup remove what it points to.
func FuzzJournal(f *testing.F) {
	unknownPhase, escapingID := strings.Replace(sound, "done", "dune", 1), strings.Replace(sound, "abcdef", "/../../..", 1)
	for _, seed := range []string{sound, "{}", "null", unknownPhase, escapingID} {
		f.Add([]byte(seed))
	}
	dir := f.TempDir()
	home := filepath.Join(jobfile.Target{Dir: dir}.JobsFolder(), "0001")
	if err := os.MkdirAll(home, 0o700); err != nil {
		f.Fatal(err)
	}
	phases := []jobfile.Phase{
		jobfile.Begun, jobfile.Fencing, jobfile.Fenced, jobfile.Installing, jobfile.Done,
		jobfile.Withdrawing, jobfile.Returning, jobfile.Undone,
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := os.WriteFile(filepath.Join(home, "journal.json"), data, 0o600); err != nil {
			t.Fatal(err)
		}
		fuzzing.Within(t, fuzzing.Base, len(data), func() {
			j, err := jobfile.Target{Dir: dir}.Job(1)
			if err != nil {
				if string(data) == sound {
					t.Fatal(err)
				}
				return
			}
			member, _ := j.Original()
			kept, _ := filepath.Rel(j.KeepIn, member)
			staged, _ := filepath.Rel(j.WALDir, j.StagedWAL())
			keptOutside := j.Moved && j.HadMember && !strings.HasPrefix(kept, "etcd-rescue-")
			stagedOutside := j.WALDir != "" && !strings.HasPrefix(staged, "etcd-rescue-")
			if !slices.Contains(phases, j.Phase) || keptOutside || stagedOutside {
				t.Fatalf("a job in phase %q, with its original in %q and its new WAL in %q", j.Phase, member, j.StagedWAL())
			}
		})
	})
}
