package repair_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/fuzzing"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/history"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/repair"
)

func layOut(t testing.TB, records, pages, snap []byte, snapName string) (dir string) {
	dir = t.TempDir()
	for i, segment := range fuzzing.Segments(records) {
		path := fmt.Sprintf("%s/member/wal/%016x-%016x.wal", dir, i, i)
		fixtures.WriteFile(t, path, string(segment))
		fixtures.Must(t, os.Truncate(path, int64(len(segment))+4096))
	}
	fixtures.WriteFile(t, fixtures.DB(dir), string(fuzzing.DB(pages)))
	fixtures.WriteFile(t, dir+"/member/snap/"+snapName, string(fuzzing.Snap(snap)))
	return dir
}

// FuzzMember takes a member whose checksums are all right, and whose contents may be anything, through the rules, the
// replay, the history and an export. Whatever is exported must pass bbolt's own check.
func FuzzMember(f *testing.F) {
	f.Setenv(distro.RootVariable, f.TempDir())
	seeds := fixtures.Seeds(f)
	for _, s := range seeds {
		if r, err := inspect.Diagnose(f.Context(), []string{layOut(f, s.Records, s.Pages, s.SnapBody, s.SnapName)}, inspect.Options{Deep: true}); err != nil || !r.Healthy() {
			f.Fatalf("a seed is not healthy: %+v, %v", r, err)
		}
		f.Add(s.Records, s.Pages, s.SnapBody)
		f.Add(s.Records, []byte{}, s.SnapBody)
	}
	f.Fuzz(func(t *testing.T, records, pages, snap []byte) {
		dir, out := layOut(t, records, pages, snap, seeds[0].SnapName), filepath.Join(t.TempDir(), "out.db")
		// Errors are answers. Crashes, hangs and wrong files are not.
		fuzzing.Within(t, 256<<20, len(records)+len(pages)+len(snap), func() {
			_, _ = inspect.Diagnose(t.Context(), []string{dir}, inspect.Options{Deep: true})
			_, _ = repair.Member(t.Context(), dir, repair.Options{})
			_ = history.Read(t.Context(), []string{dir}, history.Options{}, func(past *history.Timeline) error {
				_, err := past.Deletions("", history.Range{})
				return err
			})
			if _, err := repair.Export(t.Context(), []string{dir}, out, repair.ExportOptions{AcceptDataLoss: true}); err == nil {
				fixtures.ViewDB(t, out, func(tx *bbolt.Tx) error { return <-tx.Check() })
			}
		})
	})
}
