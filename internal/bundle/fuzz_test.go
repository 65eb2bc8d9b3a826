package bundle_test

import (
	"bytes"
	"encoding/json"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/fixtures/fuzzing"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/ui/show"
)

// brief shortens the lists of hashes in some JSON, on which the fuzzer would spend nearly all its changes.
func brief(t testing.TB, content []byte) []byte {
	var compact bytes.Buffer
	fixtures.Must(t, json.Compact(&compact, content))
	return regexp.MustCompile(`(\{[^{}]*"(?:digest|sum|hash|state)":[^{}]*\},){3,}`).ReplaceAll(compact.Bytes(), []byte("$1"))
}

// FuzzBundle changes one file of a bundle and mends the checksum, or with file 255 changes the archive itself. Whatever
// the reader accepts, every command must be able to work on.
func FuzzBundle(f *testing.F) {
	type target struct {
		base files
		name string
	}
	var targets []target
	for _, s := range stored {
		base := unpack(f, load(f, s.path))
		for _, name := range slices.Sorted(maps.Keys(base)) {
			switch {
			case name == "manifest.json":
			case strings.HasSuffix(name, ".json") && name != "findings.json":
				base = base.with(name, brief(f, base[name]))
			default:
				base = base.with(name, base[name][:min(len(base[name]), 80)])
			}
		}
		for _, name := range slices.Sorted(maps.Keys(base)) {
			if name != "findings.json" && name != "report.html" && !strings.HasPrefix(name, "logs/") {
				f.Add(uint8(len(targets)), base[name])
				targets = append(targets, target{base, name})
			}
		}
	}
	f.Add(uint8(255), targets[0].base.tar(f))
	f.Fuzz(func(t *testing.T, file uint8, content []byte) {
		target := targets[int(file)%len(targets)]
		base, archive := target.base, content
		if file != 255 {
			archive = base.with(target.name, content).tar(t)
		}
		changed, other := save(t, archive), save(t, base.tar(t))
		// The stated limits let a header ask for this much.
		fuzzing.Within(t, 300<<20, len(archive), func() { useBundle(t, changed, other) })
	})
}

func useBundle(t *testing.T, path, other string) {
	check := func(err error) {
		if err != nil && strings.Contains(err.Error(), "contradict each other (") {
			t.Fatalf("a panic: %v", err)
		}
	}
	r, err := inspect.Diagnose(t.Context(), []string{path}, inspect.Options{})
	if check(err); err != nil {
		return
	}
	fixtures.Must(t, r.WriteHTML(io.Discard))
	_, err = inspect.Compare(t.Context(), []string{path}, inspect.Access{})
	check(err)
	_, err = inspect.Compare(t.Context(), []string{path, other}, inspect.Access{})
	check(err)
	for _, kind := range []show.Kind{show.Overview, show.WAL, show.Snaps, show.DB, show.Space} {
		check(show.Show(t.Context(), session.Options{}, path+"#"+r.Members[0].Source, show.Request{Kind: kind}, io.Discard))
	}
}
