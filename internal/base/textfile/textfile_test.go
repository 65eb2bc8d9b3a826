package textfile_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestReadUndoesWhatWindowsDoes(t *testing.T) {
	path := t.TempDir() + "/file"
	for name, content := range map[string]string{
		"as it is":       "é\nb\n",
		"a BOM and CRLF": "\ufeffé\r\nb\r\n",
		"CR alone":       "é\rb\r",
		"UTF-16":         "\xff\xfe\xe9\x00\r\x00\n\x00b\x00\n\x00",
	} {
		must(t, os.WriteFile(path, []byte(content), 0o600))
		if got, err := textfile.Read(path); err != nil || got != "é\nb\n" {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestLikelyMistake(t *testing.T) {
	for content, want := range map[string]string{
		"a: b\n":              "",
		"a: b # it’s fine\n":  "",
		" \n":                 "it is empty",
		"a\x00":               "it is not a text file",
		"\n<html>":            "it is HTML or XML, such as an error page saved by a download",
		"a: b\n```\n":         "line 2 is a Markdown fence; remove it",
		"a: b\n\nc:\u00a0d\n": "line 3 has a no-break or invisible space; retype it",
		"secret: “hunter2”\n": "line 1 has curly quotes; retype them",
	} {
		if got := textfile.LikelyMistake(content); got != want {
			t.Errorf("%q: got %q, want %q", content, got, want)
		}
	}
}

func TestReadRefusesWhatCouldBlockOrFillMemory(t *testing.T) {
	pipe, big := t.TempDir()+"/pipe", t.TempDir()+"/big"
	must(t, syscall.Mkfifo(pipe, 0o600))
	must(t, os.WriteFile(big, nil, 0o600))
	must(t, os.Truncate(big, textfile.MaxSize))
	if content, err := textfile.Read(big); len(content) != textfile.MaxSize {
		t.Fatalf("a file at the limit gives %d bytes and %v", len(content), err)
	}
	must(t, os.Truncate(big, 1<<40))
	for path, says := range map[string]string{pipe: "pipe", big: "larger than", "/dev/zero": "device", t.TempDir(): "folder"} {
		for _, read := range []func(string) (string, error){textfile.Read, textfile.ReadPipe} {
			if _, err := read(path); err == nil || !strings.Contains(err.Error(), says) {
				t.Errorf("want %q for %s, not %v", says, path, err)
			}
		}
	}
}
