package inspect

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/report"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/bundle"
	"github.com/etcdrescue/etcd-rescue/internal/bundle/collect"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose"
	"github.com/etcdrescue/etcd-rescue/internal/diagnose/html"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
	"github.com/etcdrescue/etcd-rescue/internal/node/k3s"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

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
	// LogFile is an etcd log, whose fatal line and lasting errors are tied to findings. The etcd that wrote it is the
	// default for EtcdVersion.
	LogFile string
	// TokenFile holds a k3s or rke2 token, to check against the store's bootstrap record in place of the node's own.
	TokenFile string
	// Wait is how long to wait first, for each member that is set to run to serve, and for each other to have stopped.
	Wait time.Duration
	// User and Password log in to members that run with auth on, so that their hashes can be compared.
	User, Password string
	// ListBackups checks every backup in a folder among the sources, so that Report.WriteHTML can show what can be restored.
	ListBackups bool
}

// Report is a diagnosis.
type Report struct {
	SchemaVersion int `json:"schema_version"`
	// Verdict says it all in a sentence.
	Verdict string `json:"verdict"`
	// Members has one for each source, in the order given.
	Members []Member `json:"members"`
	// Findings has the worst first.
	Findings []Finding `json:"findings"`
	// Caveats says what a bundle lacks, or holds besides, that bears on the findings.
	Caveats []string `json:"caveats,omitempty"`

	cases   []*diagnose.Case
	listing *backups.Listing
	// origin says what was diagnosed, for a page that is passed on.
	origin string
}

// WriteHTML writes the diagnosis as one page that needs no network.
func (r *Report) WriteHTML(w io.Writer) error {
	page := html.Diagnosis{
		Verdict: r.Verdict, Caveats: r.Caveats, Origin: r.origin, Cases: r.cases, Findings: reportFindings(r.Findings), Backups: r.listing,
	}
	return Explain(html.Write(w, page), Access{})
}

// Healthy reports whether nothing above info was found.
func (r *Report) Healthy() bool { return healthy(r.Findings) }

// Diagnose says whether etcd will start on each source, what is wrong, and what to do next. Several members of a
// cluster are judged together.
func Diagnose(ctx context.Context, sources []string, opts Options) (*Report, error) {
	r, err := diagnoseSources(ctx, sources, opts)
	return r, Explain(err, opts.Access)
}

func diagnoseSources(ctx context.Context, sources []string, opts Options) (*Report, error) {
	given, err := opts.given()
	if err != nil {
		return nil, err
	}
	s := session.Open(session.Options(opts.Access))
	defer s.Close()
	named, err := s.Reach(ctx, sources)
	if err != nil {
		return nil, err
	}
	if sites := named.Sites(); anyBundle(sites) {
		if err := named.FirstError(); err != nil {
			return nil, err
		}
		if opts.TokenFile != "" || opts.Access.EncryptionConfig != "" {
			return nil, errs.Usagef("a bundle holds no values for --token-file or --encryption-config to open; run diagnose on the node")
		}
		return diagnoseBundles(ctx, sites, given, opts.Deep, s.Remote())
	}
	token, err := k3s.ReadToken(opts.TokenFile)
	if err != nil {
		return nil, errs.New("--token-file: %w", err)
	}
	typed := named.Sites()
	if named, err = s.TakeNewest(ctx, named); err != nil {
		return nil, err
	}
	if err := s.AwaitSettled(ctx, named.Sites(), opts.Wait); err != nil {
		return nil, err
	}
	survey, err := takeSurvey(ctx, s, named, opts.Deep, token, health.Login{User: opts.User, Password: opts.Password})
	if err != nil {
		return nil, err
	}
	if opts.LogFile == "" {
		sites, members := named.Examined()
		given.Logs = collect.LogsInTrouble(ctx, sites, members)
	}
	caveats, err := offerBackup(ctx, s, named, survey)
	if err != nil {
		return nil, err
	}
	r := newReport(survey, given, s.Remote())
	r.Members, r.Caveats = r.Members[:len(named)], caveats
	if opts.ListBackups && slices.ContainsFunc(named.Sites(), func(site *session.Site) bool { return site.Pick != nil }) {
		readable := slices.DeleteFunc(typed, func(site *session.Site) bool {
			return slices.ContainsFunc(named, func(n *session.Named) bool { return n.Name == site.Name && n.Err != nil })
		})
		if r.listing, err = s.ListBackups(ctx, readable); err != nil {
			return nil, err
		}
	}
	r.origin = "This page is not redacted: it may name keys, objects and users. To send a diagnosis, use etcd-rescue bundle."
	return r, nil
}

func (opts Options) given() (given bundle.Given, err error) {
	given.Quota = opts.QuotaBackendBytes
	if given.EtcdVersion, err = etcd.Requested(opts.EtcdVersion); err != nil {
		return given, errs.Usagef("--etcd-version: %w", err)
	}
	if opts.LogFile != "" {
		given.Logs = make([]diagnose.Log, 1)
		given.Logs[0], err = readLog(opts.LogFile)
	}
	return given, err
}

func newReport(survey *facts.Survey, given bundle.Given, remote shell.Remote) *Report {
	cases := diagnose.Cases(survey, diagnose.Options{Version: given.EtcdVersion, Quota: given.Quota, Logs: given.Logs})
	findings := diagnose.Run(cases)
	for _, log := range given.Logs {
		findings = diagnose.TieLog(findings, cases, log)
	}
	return &Report{
		SchemaVersion: jsonout.SchemaVersion,
		Verdict:       report.Verdict(cases, findings),
		Members:       xslices.Map(cases, func(c *diagnose.Case) Member { return newMember(c, findings) }),
		Findings:      publicFindings(report.Findings(findings, remote)),
		cases:         cases,
	}
}

func readLog(path string) (diagnose.Log, error) {
	f, err := fileio.OpenQuietly(path) // it may be a pipe, and one with no writer must not block
	if err != nil {
		return diagnose.Log{}, errs.New("--log: %w", err)
	}
	defer f.Close()
	log, err := diagnose.ReadLog(path, f)
	if err != nil {
		return log, errs.New("--log %s: %w", path, err)
	}
	return log, nil
}

// takeSurvey gathers the Facts of each source, and judges them together unless all are backups.
func takeSurvey(
	ctx context.Context, s *session.Session, named session.Roll, deep bool, token distro.Token, login health.Login,
) (*facts.Survey, error) {
	check := session.Check{ReadOptions: source.Whole, Kubernetes: true, Token: token, Ask: true, Login: login}
	if deep {
		check.Verify = session.VerifyAlways
	}
	if err := s.ExamineRoll(ctx, named, check); err != nil {
		return nil, err
	}
	survey := &facts.Survey{Members: xslices.Map(named, func(n *session.Named) *facts.Source { return n.Facts })}
	sites, members := named.Examined()
	if !anyRunnable(members) {
		return survey, nil
	}
	joint, err := join(ctx, s, sites, members)
	survey.Joint = joint.Proof
	return survey, err
}

// offerBackup adds a backup from the members' hosts to a survey that has a gap, so that the way out draws on it. It
// returns what the operator must know of that.
func offerBackup(ctx context.Context, s *session.Session, named session.Roll, survey *facts.Survey) (caveats []string, _ error) {
	if !session.WantsBackup(survey) {
		return nil, nil
	}
	sites, members := named.Examined()
	site := s.DiscoverBackup(ctx, sites, members)
	if site == nil {
		return nil, ctx.Err()
	}
	backup, err := s.Examine(ctx, site, session.Check{ReadOptions: source.Whole, Verify: session.VerifyAlways})
	if err != nil {
		return nil, ctx.Err()
	}
	joint, err := join(ctx, s, append(sites, site), append(members, backup))
	if err != nil || joint.Proof == nil || joint.Proof.Conflict != nil {
		return []string{"The backup " + site.Name + " was found, and does not fit these sources."}, ctx.Err()
	}
	survey.Members, survey.Joint = append(survey.Members, backup), joint.Proof
	effect := "It closes the gap, so the commands below draw on it."
	if len(joint.Proof.Losses) > 0 {
		effect = "The commands below draw on it, though it does not close the gap."
	}
	return []string{"The backup " + site.Name + " was found. " + effect}, nil
}

func anyRunnable(members []*facts.Source) bool {
	return slices.ContainsFunc(members, func(m *facts.Source) bool { return m.Kind != source.Backup })
}
