package backups

import (
	"testing"
	"time"
)

func TestTimeInName(t *testing.T) {
	berlin := time.FixedZone("CET", 3600)
	for name, want := range map[string]string{
		"etcd-snapshot-server-0-1772373900.zip":                 "2026-03-01T14:05:00Z",
		"on-demand-ip-10-0-20-15-1772373900":                    "2026-03-01T14:05:00Z",
		"2026-03-01T14:05:00Z_etcd.zip":                         "2026-03-01T14:05:00Z",
		"c-8x7bq-rl-d2k5n_2026-03-01T15:05:00+01:00.zip":        "2026-03-01T14:05:00Z",
		"prod/prod-2026-03-01T09:05:00-05:00.snap.zst.age":      "2026-03-01T14:05:00Z",
		"backup-a-2026-03-01_150000/snapshot_2026-03-01_150500": "2026-03-01T14:05:00Z",
		"2026-03-01T14:05:00Z-000123/etcd.backup.gz":            "2026-03-01T14:05:00Z",
		"tenant_20260301150500.db":                              "2026-03-01T14:05:00Z",
		"stream_20260301T140500Z/stream.lz4":                    "2026-03-01T14:05:00Z",
		"v2/Full-00000000-00004711-1772373900.gz":               "2026-03-01T14:05:00Z",
		"db-2026-03-01_14-05":                                   "2026-03-01T14:05:00Z",
		"etcd-2026-03-01_15-05.db":                              "2026-03-01T14:05:00Z",
		"2026/03/01/etcd-20260301-1505.db":                      "2026-03-01T14:05:00Z",
		"etcd-2026030115.db":                                    "2026-03-01T14:00:00Z",
		"etcd-2026-03-01.db":                                    "2026-02-28T23:00:00Z",
		"etcd-2026-03-01_03-05PM.db":                            "2026-03-01T14:05:00Z",
		"etcd-27-12-2026_11-30.db":                              "",
		"etcd-07.db":                                            "",
		"etcd-2026-13-45.db":                                    "",
		"snapshot-10.0.20.15.db":                                "",
	} {
		got := ""
		if at, _, found := timeInName(name, berlin); found {
			got = at.UTC().Format(time.RFC3339)
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
}

func TestSideFilesAreNoBackups(t *testing.T) {
	for name, want := range map[string]bool{
		"etcd.db": true, "etcd-snapshot-a-1772373900": true, "a/etcd.backup.gz": true, "x.snap.zst.age": true, "state.db": true,
		"etcd.db.part": false, "etcd.db.sha256": false, "SHA256SUMS": false, "checksums.txt": false, "MD5SUMS.asc": false,
		".metadata/etcd-snapshot-a-1772373900": false, "a/_etcd_backup.meta": false, "state.db-wal": false,
		"static_kuberesources_2026-03-01_140500.tar.gz": false, "v2/Incr-00000001-00000002-1772373900.gz": false,
	} {
		if got := MayBeBackup(name); got != want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
