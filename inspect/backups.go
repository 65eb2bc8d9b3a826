package inspect

import (
	"context"
	"io"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/backups/metrics"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/html"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/report"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// BackupsOptions says what the backup to use must meet. A zero demands nothing.
type BackupsOptions struct {
	Access  Access
	MaxAge  time.Duration
	MinKeys int
}

// BackupReport is some backups, judged together.
type BackupReport struct {
	SchemaVersion int    `json:"schema_version"`
	Verdict       string `json:"verdict"`
	// Best is the newest sound backup of the cluster, which a command that is given the folder takes. It is nil if none is.
	Best *string `json:"best"`
	// Backups and Reach have the oldest first.
	Backups []Backup `json:"backups"`
	Reach   []Span   `json:"reach"`
	// Findings has the worst first.
	Findings []Finding `json:"findings"`
	// Ignored names the files that are no backups, such as lists of checksums.
	Ignored []string `json:"ignored"`
	// Caveats says what limits Reach.
	Caveats []string `json:"caveats,omitempty"`

	listing *backups.Listing
	checked time.Time
}

// Backup is one backup in brief. A value that could not be read is nil.
type Backup struct {
	Source string `json:"source"`
	// Status is "sound", "damaged", "unreadable", "foreign" or "empty". Problem explains any but the first.
	Status   string `json:"status"`
	Problem  string `json:"problem,omitempty"`
	Revision *int64 `json:"revision"`
	Keys     *int   `json:"keys"`
	// Size is that of the file, in bytes.
	Size int64 `json:"size"`
	// Time is when it was taken. TimeFrom is "data" for the last Kubernetes timestamp in it, "name" for a time in its name,
	// or "file" for the file's own, which copying changes.
	Time     time.Time `json:"time"`
	TimeFrom string    `json:"time_from"`
	// Shrank is set if it lacks a quarter or more of the keys of the sound one before it, those with a lease aside.
	Shrank bool `json:"shrank,omitempty"`
	// NoChecksum is set for a db that was copied, and not saved by etcd.
	NoChecksum bool `json:"no_checksum,omitempty"`
}

// Span is some revisions, each of which can be restored exactly. A time that nothing shows is nil.
type Span struct {
	FromRevision int64      `json:"from_revision"`
	ToRevision   int64      `json:"to_revision"`
	FromTime     *time.Time `json:"from_time"`
	ToTime       *time.Time `json:"to_time"`
	// NeedsMembers is set if the backups alone do not reach all of it.
	NeedsMembers bool `json:"needs_members,omitempty"`
}

// Backups checks every backup among the sources, which are folders, prefixes in buckets or single files. Any members among
// them say which cluster is meant, and add what their logs can restore. With no backup among them, it looks in the usual
// places on the members' hosts.
func Backups(ctx context.Context, sources []string, opts BackupsOptions) (*BackupReport, error) {
	r, err := listBackups(ctx, sources, opts)
	return r, Explain(err, opts.Access)
}

func listBackups(ctx context.Context, sources []string, opts BackupsOptions) (*BackupReport, error) {
	if opts.MaxAge < 0 || opts.MinKeys < 0 {
		return nil, errs.Usagef("--max-age and --min-keys cannot be negative")
	}
	s := session.Open(session.Options(opts.Access))
	defer s.Close()
	sites, err := s.Connect(ctx, sources...)
	if err != nil {
		return nil, err
	}
	l, err := s.ListBackups(ctx, sites)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	findings := diagnose.OfListing(l, diagnose.Demands{MaxAge: opts.MaxAge, MinKeys: opts.MinKeys, Now: now})
	r := &BackupReport{
		SchemaVersion: jsonout.SchemaVersion, Verdict: report.BackupsVerdict(l, now),
		Backups: xslices.Map(l.Backups, newBackup), Reach: xslices.Map(l.Reach, newSpan),
		Findings: publicFindings(report.Findings(findings, s.Remote())),
		Ignored:  append([]string{}, l.Ignored...), Caveats: l.Caveats, listing: l, checked: now,
	}
	if l.Best != nil {
		r.Best = &l.Best.Source
	}
	return r, nil
}

func newBackup(b backups.Listed) Backup {
	at, clock := b.Time()
	return Backup{
		Source: b.Source, Status: string(b.Status), Problem: b.Why,
		Revision: jsonout.If(b.Revision != 0, int64(b.Revision)), Keys: jsonout.If(b.KeysKnown, b.Keys), Size: b.Size,
		Time: at.UTC().Truncate(time.Second), TimeFrom: string(clock), Shrank: b.Larger != nil, NoChecksum: b.Bare && b.Status == backups.Sound,
	}
}

func newSpan(s backups.Span) Span {
	known := func(t time.Time) *time.Time { return jsonout.If(!t.IsZero(), t.UTC().Truncate(time.Second)) }
	return Span{
		FromRevision: int64(s.First), ToRevision: int64(s.Last), FromTime: known(s.FirstTime), ToTime: known(s.LastTime), NeedsMembers: s.ByLog,
	}
}

// Healthy reports whether nothing above info was found.
func (r *BackupReport) Healthy() bool { return healthy(r.Findings) }

// Tables returns the backups and the spans as rows of cells for people, each under a row of headings.
func (r *BackupReport) Tables() (backups, reach [][]string) {
	return report.BackupTable(r.listing), report.ReachTable(r.listing)
}

// WriteHTML writes the report as one page that needs no network.
func (r *BackupReport) WriteHTML(w io.Writer) error {
	page := html.Diagnosis{Verdict: r.Verdict, Caveats: r.Caveats, Findings: reportFindings(r.Findings), Backups: r.listing}
	return Explain(html.Write(w, page), Access{})
}

// WritePrometheus writes the report in Prometheus's text format, for the textfile collector of node_exporter.
func (r *BackupReport) WritePrometheus(w io.Writer) error {
	return Explain(metrics.Write(w, r.listing, r.Healthy(), r.checked), Access{})
}
