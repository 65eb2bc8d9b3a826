// Package inspect reads the data dirs and backups of stopped etcd members and says what is wrong with them. It never
// changes a source, and works on a read-only mount.
//
// A source is a data dir, its member folder, a db file, a snapshot (plain, gzip, zstd or zip), a tar or zip of a data
// dir, a support bundle, or ssh://[user@]host[:port]/path. With no source, a function finds this node's etcd.
package inspect

import (
	"context"
	"io"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/bundle"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/html"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/k3s"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Finding is one thing that is wrong, or worth knowing. docs/findings.md lists the IDs.
type Finding = diagnose.Finding

// Options tunes a diagnosis.
type Options struct {
	Access Access
	// EtcdVersion is the etcd whose start is forecast, such as "3.5" or "3.5.37". It defaults to the one that the node
	// is set up to run, or else the newest patch of the version on disk.
	EtcdVersion string
	// Deep also checks the db's contents against the log. Several sources are always checked so.
	Deep bool
	// QuotaBackendBytes is etcd's quota, where discovery cannot find it.
	QuotaBackendBytes int64
	// LogFile is an etcd log, whose fatal line is tied to a finding.
	LogFile string
	// TokenFile holds a k3s or rke2 token, to check against the store's bootstrap record in place of the node's own.
	TokenFile string
}

// Report is a diagnosis.
type Report struct {
	SchemaVersion int `json:"schema_version"`
	// Verdict says it all in a sentence.
	Verdict  string    `json:"verdict"`
	Members  []Member  `json:"members"`
	Findings []Finding `json:"findings"`
	// Caveats says what a bundle lacks, or holds besides, that bears on the findings.
	Caveats []string `json:"caveats,omitempty"`

	cases []*diagnose.Case
	// origin says what was diagnosed, for a page that is passed on.
	origin string
}

// WriteHTML writes the diagnosis as one page that needs no network.
func (r *Report) WriteHTML(w io.Writer) error {
	return html.Write(w, html.Diagnosis{Verdict: r.Verdict, Caveats: r.Caveats, Origin: r.origin, Cases: r.cases, Findings: r.Findings})
}

// Healthy reports whether nothing above info was found.
func (r *Report) Healthy() bool { return healthy(r.Findings) }

func healthy(findings []Finding) bool {
	return !slices.ContainsFunc(findings, func(f Finding) bool { return f.Severity != diagnose.Info })
}

// Member is one source in brief. A value that could not be read, or that a backup does not have, is nil.
type Member struct {
	Source string `json:"source"`
	Kind   string `json:"kind"`
	// Starts says whether etcd's process stays up, and DiesWith what it logs if not.
	Starts   *bool  `json:"starts"`
	DiesWith string `json:"dies_with,omitempty"`
	// TakesWrites is false for a member that starts and never completes a write.
	TakesWrites     *bool   `json:"takes_writes"`
	EtcdVersion     *string `json:"etcd_version"`
	Name            *string `json:"name"`
	MemberID        *string `json:"member_id"`
	ClusterID       *string `json:"cluster_id"`
	ConsistentIndex *uint64 `json:"consistent_index"`
	SnapshotIndex   *uint64 `json:"snapshot_index"`
	CommitIndex     *uint64 `json:"commit_index"`
	LastIndex       *uint64 `json:"last_index"`
	// Revision is the db's own, without what only the WAL holds.
	Revision *int64 `json:"revision"`
	// VerifiedFrom is the first revision whose rows were checked against the log. Older ones are in no log at hand.
	VerifiedFrom *int64 `json:"verified_from_revision"`
}

// Diagnose says whether etcd will start on each source, what is wrong, and what to do next. Several members of a
// cluster are judged together.
func Diagnose(ctx context.Context, sources []string, opts Options) (*Report, error) {
	given, err := opts.given()
	if err != nil {
		return nil, err
	}
	s := session.Open(session.Options(opts.Access))
	defer s.Close()
	sites, err := s.Locate(ctx, sources...)
	if err != nil {
		return nil, err
	}
	if anyBundle(sites) && (opts.TokenFile != "" || opts.Access.EncryptionConfig != "") {
		return nil, errs.Usagef("a bundle holds no values for --token-file or --encryption-config to open; run diagnose on the node")
	} else if anyBundle(sites) {
		return diagnoseBundles(ctx, sites, given, opts.Deep, s.Remote())
	}
	token, err := k3s.ReadToken(opts.TokenFile)
	if err != nil {
		return nil, errs.New("--token-file: %w", err)
	}
	survey, err := look(ctx, s, sites, opts.Deep, token)
	if err != nil {
		return nil, err
	}
	r := newReport(survey, given, s.Remote())
	r.origin = "This page is not redacted: it may name keys, objects and users. To send a diagnosis, use etcd-rescue bundle."
	return r, nil
}

func (opts Options) given() (given bundle.Given, err error) {
	given.Quota = opts.QuotaBackendBytes
	if given.EtcdVersion, err = etcd.Requested(opts.EtcdVersion); err != nil {
		return given, errs.Usagef("--etcd-version: %w", err)
	}
	if opts.LogFile != "" {
		given.Fatal = []bundle.FatalLine{{File: opts.LogFile}}
		given.Fatal[0].Line, err = fatalLine(opts.LogFile)
	}
	return given, err
}

func newReport(survey *facts.Survey, given bundle.Given, remote shell.Remote) *Report {
	cases := diagnose.Cases(survey, diagnose.Options{Version: given.EtcdVersion, Quota: given.Quota, Remote: remote})
	r := &Report{SchemaVersion: jsonout.SchemaVersion, Members: xslices.Map(cases, summarise), Findings: diagnose.Run(cases), cases: cases}
	for _, fatal := range given.Fatal {
		r.Findings = diagnose.TieLog(r.Findings, fatal.File, fatal.Line)
	}
	r.Verdict = headline(cases, r.Findings)
	return r
}

func fatalLine(path string) (string, error) {
	f, err := fileio.OpenQuietly(path) // it may be a pipe, and one with no writer must not block
	if err != nil {
		return "", errs.New("--log: %w", err)
	}
	defer f.Close()
	line, err := diagnose.FatalLine(f)
	if err != nil {
		return "", errs.New("--log %s: %w", path, err)
	}
	return line, nil
}

// look gathers the Facts of each source, and judges them together unless all are backups.
func look(ctx context.Context, s *session.Session, sites []*session.Site, deep bool, token distro.Token) (survey *facts.Survey, err error) {
	survey = &facts.Survey{}
	if survey.Members, err = s.ExamineAll(ctx, sites, session.Check{ReadOptions: source.Whole, Prove: deep, Kubernetes: true, Token: token}); err != nil {
		return nil, err
	}
	if !anyPlace(survey.Members) {
		return survey, nil
	}
	joint, err := join(ctx, s, sites, survey.Members)
	survey.Joint = joint.Proof
	return survey, err
}

func anyPlace(members []*facts.Source) bool {
	return slices.ContainsFunc(members, func(m *facts.Source) bool { return m.Kind != source.Backup })
}
