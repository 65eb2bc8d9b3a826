package scenarios

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/drill/workload"
	"github.com/etcdrescue/etcd-rescue/repair"
)

func TestAdvisedRepairIsAcceptedDespiteABadBackup(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(t *testing.T, backup string){
		"a wrong checksum": func(t *testing.T, backup string) {
			_, size := fixtures.ReadData(t, backup)
			fixtures.FlipBit(t, backup, size-1, 0)
		},
		"a rotten key": func(t *testing.T, backup string) {
			for _, page := range fixtures.Pages(t, backup) {
				if at := strings.Index(string(fixtures.ReadAt(t, backup, page.Offset, page.Size)), "/app/"); at >= 0 {
					fixtures.FlipBit(t, backup, page.Offset+int64(at), 0)
					return
				}
			}
		},
		"cut short": func(t *testing.T, backup string) {
			_, size := fixtures.ReadData(t, backup)
			fixtures.WriteFile(t, backup, string(fixtures.ReadAt(t, backup, 0, size/2)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := fixtures.Incident(t, "stale-db-purged-wal")
			fixtures.CopyTo(t, r.Path("backup.db"), r.Path("bad.db"))
			spoil(t, r.Path("bad.db"))
			report := decode[inspect.Report](in(t, r.Dir).expect(exitFound, "diagnose", "m1", "bad.db", "backup.db", "-o", "json"))
			var repairs []string
			for _, f := range report.Findings {
				for _, command := range f.Next {
					if strings.HasPrefix(command, "etcd-rescue repair ") && !slices.Contains(repairs, command) {
						repairs = append(repairs, command)
					}
				}
			}
			if len(repairs) == 0 {
				t.Fatalf("no repair is advised, though backup.db is good: %+v", report.Findings)
			}
			for _, command := range repairs {
				root := fixtures.Copy(t, r.Dir)
				in(t, root).ok(strings.Fields(command)[1:]...).says("Data lost: none")
				fixtures.Judge(t, r.Judging(), filepath.Join(root, "m1"), r.Acknowledged)
			}
		})
	}
}

// Losses come from the rebuild, from the voters that are missing, from a source's checksum and from the place written to.
func TestPlanIsCompleteOnlyIfItLosesNothing(t *testing.T) {
	t.Parallel()
	const alone = " --initial-cluster m1=http://127.0.0.1:2380 --old-members-stopped"
	for _, c := range []struct {
		incident, command string
		loses             bool
	}{
		{"quorum-lost", "restore m1" + alone, true},
		{"quorum-lost", "restore m1 --from m1 --from m3" + alone, false},
		{"quorum-lost", "export m3 --to out.db", true},
		{"backups", "export rotten.db --skip-hash-check --to out.db", true},
		{"stale-db-purged-wal", "repair m1", true},
		{"stale-db-purged-wal", "repair m1 --with backup.db", false},
		{"stale-db-purged-wal", "restore m1 --from backup.db", true},
	} {
		t.Run(c.command, func(t *testing.T) {
			t.Parallel()
			r := fixtures.Incident(t, c.incident)
			tool, args := in(t, r.Dir), strings.Fields(c.command+" --accept-data-loss")
			printed := tool.ok(args...).says("Data lost: ", "Proof: ").stdout
			same(t, "whether it names no loss in\n"+printed, strings.Contains(printed, "Data lost: none"), !c.loses)
			same(t, "whether it claims all in\n"+printed, strings.Contains(printed, "complete through"), !c.loses)

			fixtures.Remove(t, r.Path("out.db"))
			p := decode[repair.Plan](tool.ok(append(args, "-o", "json")...))
			same(t, "whether the JSON has losses", len(p.Losses) > 0, c.loses)
			same(t, "whether it claims all with "+p.Data.Claim, strings.HasPrefix(p.Data.Claim, "complete"), !c.loses)
		})
	}
}

func TestDropPrefixInsideAnother(t *testing.T) {
	t.Parallel()
	const outer, inner = "/app/users/", "/app/users/00"
	r := fixtures.Incident(t, "healthy-3.6.18")
	want := maps.Clone(r.Acknowledged)
	maps.DeleteFunc(want, func(key string, _ workload.Record) bool { return strings.HasPrefix(key, outer) })
	exportIs(t, r.Dir, r.Judging(), want, "m1", "--drop-prefix", outer, "--drop-prefix", inner)
	exportIs(t, r.Dir, r.Judging(), want, "m1", "--drop-prefix", inner, "--drop-prefix", outer)
}
