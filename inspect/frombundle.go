package inspect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/bundle"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/plan/member"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/session"
)

func anyBundle(sites []*session.Site) bool {
	return slices.ContainsFunc(sites, func(site *session.Site) bool { return site.IsBundle })
}

// withBundles reads bundles, and has judge work on all of them as one.
func withBundles(ctx context.Context, sites []*session.Site, judge func(bundle.Joined) error) error {
	var bundles []*bundle.Bundle
	for _, site := range sites {
		if !site.IsBundle {
			return errs.Usagef("%s is not a bundle, so it cannot be judged together with one", site.Name).
				Because("Make a bundle of it with the same key, and give both bundles.").
				Try(shell.Rescue("bundle", site.Name, "--key", bundle.KeyName, "--to", "other.tar.gz"))
		}
		b, member, err := bundle.Fetch(ctx, site)
		if err != nil {
			return err
		} else if member != "" {
			return errs.Usagef("a bundle is judged as a whole; only inspect takes one member of it").
				Try(shell.Rescue("diagnose", strings.TrimSuffix(site.Name, "#"+member)))
		}
		progress.Note(ctx, fmt.Sprintf("%s is a bundle, made on %s at %s. Its commands are for that machine, "+
			"where `bundle reveal` gives the name for each anon-… in them.", b.Name, b.Manifest.Host, b.Manifest.Created.Format(time.RFC3339)))
		bundles = append(bundles, b)
	}
	return bundle.Guard(prose.List(siteNames(sites), 7), func() error {
		joined, err := bundle.Join(bundles)
		if err != nil {
			return err
		}
		return judge(joined)
	})
}

func siteNames(sites []*session.Site) []string {
	return xslices.Map(sites, func(site *session.Site) string { return site.Name })
}

// diagnoseBundles gives what the node gives with the same options. A bundle always holds a deep check, and what only
// that shows is never passed over in silence.
func diagnoseBundles(ctx context.Context, sites []*session.Site, given bundle.Given, deep bool, via shell.Remote) (r *Report, err error) {
	err = withBundles(ctx, sites, func(b bundle.Joined) error {
		stored := b.Manifest.Given
		given = bundle.Given{
			EtcdVersion: cmp.Or(given.EtcdVersion, stored.EtcdVersion),
			Quota:       cmp.Or(given.Quota, stored.Quota),
			Logs:        slices.Concat(stored.Logs, given.Logs),
		}
		r = diagnoseBundle(b.Bundle, given, via)
		if deep || len(sites) > 1 {
			return nil
		}
		whole := r
		r = diagnoseBundle(shallow(b.Bundle), given, via)
		missed := slices.DeleteFunc(slices.Clone(whole.Findings), func(f Finding) bool {
			same := func(own Finding) bool { return own.ID == f.ID && own.Source == f.Source }
			return f.Severity == SeverityInfo || slices.ContainsFunc(r.Findings, same)
		})
		if len(missed) > 0 {
			r.Verdict = whole.Verdict
			ids := xslices.Map(missed, func(f Finding) string { return f.ID + " on " + f.Source })
			r.Caveats = append(slices.Clip(r.Caveats), fmt.Sprintf("The deep check in the bundle also finds %s. To see that, run: %s",
				prose.List(ids, 7), via.Format(shell.Rescue("diagnose", b.Name, "--deep"))))
		}
		return nil
	})
	return r, err
}

func diagnoseBundle(b *bundle.Bundle, given bundle.Given, via shell.Remote) *Report {
	r := newReport(surveyToDiagnose(*b.Survey()), given, via)
	r.Caveats, r.origin = b.Manifest.Caveats, "From a redacted bundle, which holds no values."
	if !b.Manifest.Created.IsZero() {
		r.origin += fmt.Sprintf(" It was made on %s at %s.", b.Manifest.Host, b.Manifest.Created.Format(time.RFC3339))
	}
	if !b.Manifest.Scope.KeyNames {
		r.origin += " Each anon-… is a keyed hash of a name, which the operator can look up with etcd-rescue bundle reveal."
	}
	return r
}

// surveyToDiagnose leaves out the joint proof where diagnose makes none.
func surveyToDiagnose(survey facts.Survey) *facts.Survey {
	if !anyRunnable(survey.Members) {
		survey.Joint = nil
	}
	return &survey
}

// shallow leaves out the proofs that diagnose makes only with --deep.
func shallow(b *bundle.Bundle) *bundle.Bundle {
	out := *b
	out.Members = slices.Clone(b.Members)
	// Members on several hosts are always verified, since that is how they are compared.
	spread := len(b.Members) > 1 && slices.ContainsFunc(b.Manifest.Sources, remote.IsAddress)
	for i, m := range b.Members {
		if spread || member.NeedsProof(m.Facts) {
			continue
		}
		less := *m.Facts
		less.Proof, less.Unbuildable, less.FailedCheck = nil, "", false
		if less.WAL != nil {
			less.WAL = new(*less.WAL)
			less.WAL.HistoricTxns = 0
		}
		out.Members[i].Facts = &less
	}
	return &out
}

func compareBundles(ctx context.Context, sites []*session.Site, via shell.Remote) (c *Comparison, err error) {
	err = withBundles(ctx, sites, func(b bundle.Joined) (err error) {
		if len(b.Members) < 2 {
			return tooFewToCompare(b.Name)
		}
		if len(sites) == 1 {
			b.Bundle = shallow(b.Bundle)
		}
		members := xslices.Map(b.Survey().Members, func(m *facts.Source) *facts.Source {
			unaudited := *m
			unaudited.Kubernetes = nil // compare does not audit objects
			return &unaudited
		})
		if c, err = newComparison(siteNames(sites), members, b.Joint, b.Unlinked, via, false); err != nil {
			return errs.From(err).Because(b.Manifest.Caveats...)
		}
		c.Caveats = b.Manifest.Caveats
		return nil
	})
	return c, err
}
