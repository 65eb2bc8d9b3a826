package apply

import (
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/session"
)

func TestALocalSourceIsNeverReadWithTheTargetsWAL(t *testing.T) {
	for flag, want := range map[string]string{"/wal": "", "/wal/{name}": "/wal/{name}"} {
		for _, meaning := range []WALDirMeaning{WALIsThere, WALGoesThere} {
			s := session.Open(session.Options{WALDir: flag})
			sites, err := s.Connect(t.Context(), t.TempDir())
			if err != nil {
				t.Fatal(err)
			}
			LimitWALDir(meaning, sites...)
			if got := sites[0].WALDir; got != want {
				t.Errorf("under meaning %d, --wal-dir %s leaves a source with %q", meaning, flag, got)
			}
			s.Close()
		}
	}
}
