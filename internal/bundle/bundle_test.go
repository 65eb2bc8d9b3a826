package bundle_test

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/inspect"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/bundle"
	"github.com/etcdrescue/etcd-rescue/internal/format/bundlefile"
)

// stored has the findings of bundles that releases have written. Never make these files again: add new ones, at
// the end, since the fuzzer's seeds count on the order.
var stored = []struct{ path, findings string }{
	{"testdata/format-1-diverged.tar.gz", "member-divergence"},
	{"testdata/format-1-node.tar.gz", "wal-crc backup-already-corrupt peer-url-changed k8s-owner-reference defrag-crash"},
	{"testdata/format-1-kine.tar.gz", "kine-row-vanished kine-compact-hazard kine-compact-hazard kine-row-chain"},
}

// files is a bundle, unpacked.
type files map[string][]byte

func unpack(t testing.TB, archive []byte) files {
	z, err := gzip.NewReader(bytes.NewReader(archive))
	fixtures.Must(t, err)
	out, entries := files{}, tar.NewReader(z)
	for h, err := entries.Next(); err == nil; h, err = entries.Next() {
		out[strings.TrimPrefix(h.Name, bundlefile.Folder)], err = io.ReadAll(entries)
		fixtures.Must(t, err)
	}
	return out
}

func load(t testing.TB, path string) []byte {
	archive, err := os.ReadFile(path)
	fixtures.Must(t, err)
	return archive
}

// tar packs the files in name order, as a person might, and then some entries that have only a header.
func (f files) tar(t testing.TB, more ...tar.Header) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(f)) {
		fixtures.Must(t, w.WriteHeader(&tar.Header{Name: "./" + bundlefile.Folder + name, Size: int64(len(f[name]))}))
		_, err := w.Write(f[name])
		fixtures.Must(t, err)
	}
	for _, h := range more {
		fixtures.Must(t, w.WriteHeader(&h))
	}
	return out.Bytes()
}

// with returns the files with one of them changed, and the manifest brought into line.
func (f files) with(name string, content []byte) files {
	out := maps.Clone(f)
	sum := func(data []byte) []byte { return fmt.Appendf(nil, "%x", sha256.Sum256(data)) }
	out["manifest.json"] = bytes.ReplaceAll(f["manifest.json"], sum(f[name]), sum(content))
	out[name] = content
	return out
}

func (f files) edited(name, old, replacement string) files {
	return f.with(name, bytes.Replace(f[name], []byte(old), []byte(replacement), 1))
}

func save(t testing.TB, archive []byte) string {
	path := filepath.Join(t.TempDir(), "bundle")
	fixtures.Must(t, os.WriteFile(path, archive, 0o600))
	return path
}

// lacks names a part of some stored JSON that is not in what was made of it, or returns "".
func lacks(old, again any, at string) string {
	switch old := old.(type) {
	case map[string]any:
		fields, _ := again.(map[string]any)
		for name, value := range old {
			if missing := lacks(value, fields[name], at+"."+name); missing != "" {
				return missing
			}
		}
	case []any:
		items, _ := again.([]any)
		if len(items) != len(old) {
			return at
		}
		for i, value := range old {
			if missing := lacks(value, items[i], at+"[]"); missing != "" {
				return missing
			}
		}
	default:
		if old != again {
			return at
		}
	}
	return ""
}

func TestStoredBundlesStillOpen(t *testing.T) {
	for _, s := range stored {
		path, want := s.path, s.findings
		r, err := inspect.Diagnose(t.Context(), []string{path}, inspect.Options{Deep: true})
		fixtures.Must(t, err)
		if got := strings.Join(xslices.Map(r.Findings, func(f inspect.Finding) string { return f.ID }), " "); got != want {
			t.Errorf("%s gives %q, and not %q", path, got, want)
		}
		// A field that has been renamed would be read as zero, without an error.
		b, err := bundle.Read(t.Context(), path, bytes.NewReader(load(t, path)))
		fixtures.Must(t, err)
		var again bytes.Buffer
		fixtures.Must(t, b.Write(&again, bundle.Findings{}))
		rewritten := unpack(t, again.Bytes())
		for name, content := range unpack(t, load(t, path)) {
			var old, now map[string]any
			if name == "findings.json" || filepath.Ext(name) != ".json" {
				continue
			}
			fixtures.Must(t, json.Unmarshal(content, &old))
			fixtures.Must(t, json.Unmarshal(rewritten[name], &now))
			if name == "manifest.json" {
				delete(old, "files")
			}
			if missing := lacks(old, now, name); missing != "" {
				t.Errorf("%s: this release no longer reads %s", path, missing)
			}
		}
	}
}

func TestBadBundlesAreRefusedWithTheCause(t *testing.T) {
	whole := load(t, "testdata/format-1-node.tar.gz")
	good := unpack(t, whole)
	const facts = "members/1/facts.json"
	changed, missing, flipped := maps.Clone(good), maps.Clone(good), slices.Clone(whole)
	changed[facts] = append(slices.Clip(good[facts]), ' ')
	delete(missing, facts)
	flipped[len(flipped)-6] ^= 1
	var bomb bytes.Buffer
	z, _ := gzip.NewWriterLevel(&bomb, gzip.BestSpeed)
	w, zeros := tar.NewWriter(z), make([]byte, 60<<20)
	for i := range 5 {
		fixtures.Must(t, w.WriteHeader(&tar.Header{Name: []string{bundlefile.Folder + "a", "b", "c", "d", "e"}[i], Size: int64(len(zeros))}))
		_, err := w.Write(zeros)
		fixtures.Must(t, err)
	}
	fixtures.Must(t, z.Close())
	for cause, archive := range map[string][]byte{
		"it is cut short":                       whole[:len(whole)/2],
		"invalid checksum":                      flipped,
		"is not the one in its manifest":        changed.tar(t),
		"which its manifest lists":              missing.tar(t),
		"twice":                                 good.tar(t, tar.Header{Name: bundlefile.Folder + facts}),
		"has format 2, and this release":        good.edited("manifest.json", `"format": 1`, `"format": 2, "files": 0`).tar(t),
		"more than 1000 entries":                good.tar(t, slices.Repeat([]tar.Header{{Name: "x"}}, 1000)...),
		"larger than 64.0 MiB":                  good.tar(t, tar.Header{Name: bundlefile.Folder + "x", Size: 1 << 40}),
		"unpacks to more than 256.0 MiB":        bomb.Bytes(),
		"more than 2000000 items":               good.edited(facts, `"files": [`, `"files": [`+strings.Repeat("{},", 2_000_000)).tar(t),
		"facts.json does not decode":            good.edited(facts, `"files": [`, `"files": {`).tar(t),
		"knows no source of the kind":           good.edited(facts, `"data-dir"`, `"new"`).tar(t),
		"damage in a place that is not there":   good.edited(facts, `"segment": 0`, `"segment": 9`).tar(t),
		"is not about the source that the mani": good.with(facts, []byte("null")).tar(t),
	} {
		if _, err := inspect.Diagnose(t.Context(), []string{save(t, archive)}, inspect.Options{}); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("want %q, got %v", cause, err)
		}
	}
}

func TestNamesInABundleAreNeverPaths(t *testing.T) {
	outside, scratch := t.TempDir(), t.TempDir()
	path := save(t, unpack(t, load(t, "testdata/format-1-node.tar.gz")).tar(t,
		tar.Header{Name: outside + "/absolute"}, tar.Header{Name: bundlefile.Folder + strings.Repeat("../", 20) + outside + "/relative"},
		tar.Header{Name: bundlefile.Folder + "link", Typeflag: tar.TypeSymlink, Linkname: outside}, tar.Header{Name: bundlefile.Folder + "link/through"}))
	before := fixtures.Tree(t, outside, scratch, filepath.Dir(path))
	r, err := inspect.Diagnose(t.Context(), []string{path}, inspect.Options{Access: inspect.Access{ScratchDir: scratch}})
	if err != nil || r.Healthy() || fixtures.Tree(t, outside, scratch, filepath.Dir(path)) != before {
		t.Errorf("got %+v, %v, and the files %s", r, err, fixtures.Tree(t, outside, scratch))
	}
}
