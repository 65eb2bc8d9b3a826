package scenarios

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/etcdrescue/etcd-rescue/fixtures"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
)

// This file has the script commands that make, break and watch files.

// incident NAME [FOLDER]
//
// Without a folder, the files go into the current one, and the incident's record becomes what `judge` expects.
func (s *script) unpackIncident(args []string) {
	r := fixtures.Incident(s.t, args[0])
	if len(args) > 1 {
		fixtures.Must(s.t, os.Rename(r.Dir, s.ts.MkAbs(args[1])))
		return
	}
	entries, err := os.ReadDir(r.Dir)
	fixtures.Must(s.t, err)
	for _, entry := range entries {
		fixtures.Must(s.t, os.Rename(r.Path(entry.Name()), s.ts.MkAbs(entry.Name())))
	}
	r.Dir = s.ts.MkAbs(".")
	s.incident = r
	s.ts.Setenv("INCIDENT_ETCD", r.Judging())
}

// copy FROM TO
//
// Unlike cp, it takes folders, and keeps the holes that make up most of a WAL segment.
func (s *script) copy(args []string) {
	to := s.ts.MkAbs(args[1])
	fixtures.Must(s.t, os.MkdirAll(filepath.Dir(to), 0o755))
	fixtures.CopyTo(s.t, s.ts.MkAbs(args[0]), to)
}

// glob VARIABLE PATTERN
//
// It takes the last match, which among WAL segments and raft snapshots is the newest.
func (s *script) glob(args []string) {
	matches, err := filepath.Glob(s.ts.MkAbs(args[1]))
	fixtures.Must(s.t, err)
	if len(matches) == 0 {
		s.t.Fatalf("nothing matches %s", args[1])
	}
	s.ts.Setenv(args[0], matches[len(matches)-1])
}

// flip-bit FILE OFFSET
func (s *script) flipBit(args []string) {
	fixtures.FlipBit(s.t, s.ts.MkAbs(args[0]), int64(s.number(args[1])), 0)
}

// rememberedFiles is how some files were at an earlier line of the script.
type rememberedFiles struct {
	paths       []string
	describe    func(testing.TB, ...string) string
	description string
}

// remember [-times] NAME PATH...
func (s *script) remember(args []string) {
	files := rememberedFiles{describe: fixtures.Tree}
	if args[0] == "-times" {
		files.describe, args = fixtures.TreeWithTimes, args[1:]
	}
	s.needs(2, args)
	files.paths = xslices.Map(args[1:], s.ts.MkAbs)
	files.description = files.describe(s.t, files.paths...)
	s.remembered[args[0]] = files
}

// unchanged NAME [PATH...]
//
// The paths say where the files are now, if they have moved.
func (s *script) unchanged(args []string) {
	files, ok := s.remembered[args[0]]
	if !ok {
		s.t.Fatalf("nothing is remembered as %q", args[0])
	}
	if len(args) > 1 {
		files.paths = xslices.Map(args[1:], s.ts.MkAbs)
	}
	same(s.t, "the files", files.describe(s.t, files.paths...), files.description)
}
