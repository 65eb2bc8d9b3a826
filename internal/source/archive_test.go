package source_test

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/fuzzing"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// opened says what an archive comes out as: each file with the end of its contents, or the error.
func opened(t *testing.T, archive, inner string) (out string) {
	path := filepath.Join(t.TempDir(), "a#b")
	fixtures.WriteFile(t, path, archive)
	s, err := source.Open(t.Context(), path+inner, source.Options{})
	if err != nil {
		return err.Error()
	}
	defer s.Close()
	for _, f := range s.Files {
		data, err := io.ReadAll(io.NewSectionReader(f, 0, f.Size))
		fixtures.Must(t, err)
		out += fmt.Sprintf("%s=%s ", f.Name, data[max(0, len(data)-3):])
	}
	return out + s.Cut + "."
}

func zstdOf(t *testing.T, data string) string {
	encoder, err := zstd.NewWriter(nil)
	fixtures.Must(t, err)
	return string(encoder.EncodeAll([]byte(data), nil))
}

func TestArchivesAsPeopleMakeThem(t *testing.T) {
	const whole = "snap/db=one " + segment + "=log ."
	first, log := entry{name: "m1/member/snap/db", data: db + "one"}, entry{name: "m1/member/" + segment, data: "log"}
	plain := tarOf(t, first, log)
	locked := []byte(zipOf(t, first))
	locked[bytes.Index(locked, []byte("PK\x01\x02"))+8] |= 1
	for name, c := range map[string]struct{ archive, inner, want string }{
		"nested":              {zipOf(t, entry{name: "x/m1.tgz", data: gzipOf(t, plain)}), "#m1", whole},
		"by pzstd":            {"P*M\x18\x04\x00\x00\x00size" + zstdOf(t, plain), "", whole},
		"by PowerShell":       {zipOf(t, entry{name: `m1\member\snap\db`, data: first.data}, entry{name: strings.ReplaceAll(log.name, "/", `\`), data: "log"}), "", whole},
		"on macOS":            {tarOf(t, entry{name: "m1/member/snap/._db", data: "junk"}, first, log), "", whole},
		"updated":             {tarOf(t, entry{name: "./" + first.name, data: db + "old"}, log, first), "", whole},
		"with a hard link":    {tarOf(t, entry{name: "m0/member/snap/db", data: first.data}, entry{first.name, "m0/member/snap/db", tar.TypeLink}, log), "#m1", whole},
		"with a linked WAL":   {tarOf(t, first, entry{"m1/member/wal", "/mnt/wal", tar.TypeSymlink}), "", "holds m1/member/wal as a link"},
		"of a linked member":  {tarOf(t, entry{"m1/member", "/mnt/etcd", tar.TypeSymlink}), "", "holds m1/member as a link"},
		"of two dbs in one":   {tarOf(t, first, entry{name: "m1/snap/db", data: db}), "", "holds snap/db twice"},
		"cut between entries": {plain[:1024], "", "snap/db=one the archive is cut short"},
		"cut after junk":      {tarOf(t, first, entry{name: "junk", data: strings.Repeat("x", 200<<10)}, log)[:1536+200<<10], "", "snap/db=one the archive is cut short"},
		"that resembles kine": {tarOf(t, entry{name: log.name, data: strings.Repeat("\r", 8192) + "/registry/log"}, first), "", whole},
		"of kine, updated":    {tarOf(t, entry{name: "./state.db", data: "SQLite format 3\x00one"}, entry{name: "state.db-wal", data: "log"}), "", "state.db=one state.db-wal=log ."},
		"with a password":     {string(locked), "", "with a password"},
		"under a wrong name":  {plain, "#m2", "a#b holds nothing named m2"},
		"that is none":        {db, "#m2", "holds nothing named m2"},
	} {
		if got := opened(t, c.archive, c.inner); !strings.Contains(got, c.want) {
			t.Errorf("an archive %s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestLimitsOnArchives(t *testing.T) {
	many := func(n int, name string) (entries []entry) {
		for i := range n {
			entries = append(entries, entry{name: fmt.Sprintf(name, i)})
		}
		return append(entries, entry{name: "m1/member/snap/db", data: db + "one"})
	}
	layers := db + "one"
	for range 6 {
		layers = gzipOf(t, layers)
	}
	dir := t.TempDir()
	sparse := exec.Command("sh", "-ec", "mkdir snap; truncate -s 257G snap/db; tar -cSf - snap")
	sparse.Dir = dir
	huge, err := sparse.Output()
	fixtures.Must(t, err)
	for want, archive := range map[string]string{
		"snap/db=one .":                       layers,
		"more than 6 layers":                  gzipOf(t, layers),
		"db=one .":                            zipOf(t, many(99_999, "%d")...),
		"more than 100000 entries":            zipOf(t, many(100_000, "%d")...),
		"more than 900 of etcd's files":       tarOf(t, many(901, "m1/member/wal/%d.wal")...),
		"list of entries is larger than 32.0": zipOf(t, many(600, "%060000d")...),
		"unpacks to more than 256.0 GiB":      string(huge),
		"zstd window of more than 256.0 MiB":  "\x28\xb5\x2f\xfd\x00\xa8\x01\x00\x00",
	} {
		fuzzing.Within(t, 256<<20, 0, func() {
			if got := opened(t, archive, ""); !strings.Contains(got, want) {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}
