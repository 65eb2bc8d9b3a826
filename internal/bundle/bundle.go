// Package bundle is the format of the support bundle, which docs/bundle.md describes. Bundles are kept for years, so
// every later release must read what this one writes.
package bundle

import (
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/bundle/redact"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Format changes only when an older reader would misread a bundle. Adding a field or a file does not change it.
const Format = 1

// Bundle is the contents of one archive.
type Bundle struct {
	// Name is the bundle as the operator typed it.
	Name     string
	Manifest Manifest
	Members  []Member
	Joint    Joint
	Logs     []Log
}

// Manifest is the first file, and describes the others.
type Manifest struct {
	Format  int       `json:"format"`
	Created time.Time `json:"created"`
	// Release is that of etcd-rescue, and Host the machine that it ran on.
	Release string       `json:"release"`
	Host    string       `json:"host"`
	KeyID   string       `json:"key_id"`
	Scope   redact.Scope `json:"scope"`
	// Given holds the options of diagnose that the bundle was made with.
	Given   Given    `json:"given"`
	Sources []string `json:"sources"`
	Files   []File   `json:"files"`
	// LeftOut is what no bundle of this scope holds. Caveats are what this one lacks besides.
	LeftOut []string `json:"left_out"`
	Caveats []string `json:"caveats"`
}

// Given is what the operator added to the facts.
type Given struct {
	EtcdVersion etcd.Version `json:"etcd_version,omitzero"`
	Quota       int64        `json:"quota_backend_bytes,omitempty"`
	// Logs are those named with --log. Fatal is the part of each that every release writes and reads.
	Logs  []diagnose.Log `json:"logs,omitempty"`
	Fatal []FatalLine    `json:"fatal_lines,omitempty"`
}

// FatalLine is the line with which etcd last died in a log. Line is empty if there is none.
type FatalLine struct {
	File string `json:"file"`
	Line string `json:"line"`
}

// File is one entry of the archive.
type File struct {
	Name   string `json:"name"`
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
	Holds  string `json:"holds"`
}

// Member is one source. Its Facts are those of a deep check.
type Member struct {
	Facts   *facts.Source
	Outline Outline
	WAL     Entries
}

// Outline is what a bundle knows of a source besides its Facts.
type Outline struct {
	Filesystem *Filesystem `json:"filesystem,omitempty"`
	Ranges     []Range     `json:"revision_ranges,omitempty"`
}

// Filesystem is the one that holds a data dir.
type Filesystem struct {
	Type     string `json:"type"`
	ReadOnly bool   `json:"read_only"`
}

// Range is the hash of all the rows that some revisions wrote. Members that agree have equal hashes for equal ranges.
type Range struct {
	First etcd.Revision `json:"first"`
	Last  etcd.Revision `json:"last"`
	Hash  mvcc.Digest   `json:"hash"`
}

// Joint is what came of holding the sources against each other, where their data was.
type Joint struct {
	Proof *recovery.Proof `json:"proof,omitempty"`
	// Levelled is only in bundles of earlier releases, whose proofs name the keys that differ at each db's own index. It
	// replaces those verdicts for compare, with the keys that differ at the end of the log.
	Levelled []verdict.Verdict `json:"levelled_verdicts,omitempty"`
	Fork     *Fork             `json:"log_fork,omitempty"`
}

// Fork is the entry at which two logs of one cluster part.
type Fork struct {
	Index etcd.Index       `json:"index"`
	Entry wal.EntrySummary `json:"entry"`
}

// Log is the tail of an etcd log. It is for people, and is not read back.
type Log struct{ Origin, Lines string }

// Survey returns the Facts as the rules take them.
func (b *Bundle) Survey() *facts.Survey {
	survey := &facts.Survey{Joint: b.Joint.Proof}
	for _, m := range b.Members {
		survey.Members = append(survey.Members, m.Facts)
	}
	return survey
}
