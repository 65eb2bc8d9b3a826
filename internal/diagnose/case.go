package diagnose

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/plan"

	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// Case is one source as a rule sees it.
type Case struct {
	*facts.Source
	Survey *facts.Survey
	// Boot forecasts etcd's start. It is set only for a data dir.
	Boot forecast.Forecast
	// Quota is --quota-backend-bytes, or 0 if it is not known.
	Quota int64
	// Log is what this member's log says. It is zero if none was given.
	Log Log
	// Cases holds every source's, this one included.
	Cases []*Case
}

// Options is what the operator adds to the facts.
type Options struct {
	Version etcd.Version
	Quota   int64
	// Logs go each to the member that wrote it. Of two for one member, the later counts.
	Logs []Log
}

// Cases prepares each source for the rules.
func Cases(survey *facts.Survey, opts Options) []*Case {
	cases := make([]*Case, len(survey.Members))
	for i, m := range survey.Members {
		cases[i] = &Case{Source: m, Survey: survey, Quota: plan.Quota(opts.Quota, m.Node), Cases: cases}
		if m.Live.Answered() {
			cases[i].Quota = cmp.Or(opts.Quota, m.Live.Quota)
		}
	}
	for _, log := range opts.Logs {
		if c := log.writer(cases); c != nil {
			c.Log = log
		}
	}
	for _, c := range cases {
		if c.Kind == source.DataDir {
			c.Boot = forecast.Predict(c.Source, cmp.Or(opts.Version, c.Log.Version))
		}
	}
	return cases
}

// Names lists the sources as the operator named them.
func Names(cases []*Case) []string { return xslices.Map(cases, func(c *Case) string { return c.Name }) }

// Verdict is the engine's on this source's db, from all the sources where they could be joined. It is zero if the engine
// was not run.
func (c *Case) Verdict() verdict.Verdict {
	var v verdict.Verdict
	if p := c.Survey.ProofFor(c.Source); p != nil {
		v, _ = p.Verdict(c.Name, source.DBName)
	}
	return v
}

// clusterID is 0 if no log records it.
func (c *Case) clusterID() etcd.ID {
	if c.WAL == nil {
		return 0
	}
	return c.WAL.Cluster
}

func (c *Case) dataDirs() []*Case {
	return slices.DeleteFunc(slices.Clone(c.Cases), func(other *Case) bool { return other.Kind != source.DataDir })
}

// cluster is the data dirs that share this one's cluster ID, itself included. One without a log may be of any cluster.
func (c *Case) cluster() []*Case {
	return slices.DeleteFunc(c.dataDirs(), func(other *Case) bool {
		return other.WAL != nil && c.WAL != nil && other.WAL.Cluster != c.WAL.Cluster
	})
}

func (c *Case) clusterSources() []*facts.Source {
	return xslices.Map(c.cluster(), func(other *Case) *facts.Source { return other.Source })
}

func sourceList(c *Case) []*facts.Source { return []*facts.Source{c.Source} }

// membership is the one that this member's cluster runs with, or else the latest that any of its files shows.
func (c *Case) membership() etcd.Membership {
	current := slices.DeleteFunc(c.cluster(), func(other *Case) bool { return other.era() != "" })
	members := cmp.Or(facts.Latest(xslices.Map(current, func(other *Case) *facts.Source { return other.Source })), c.Source).Membership
	if live := c.runningCluster(); live.ID != 0 {
		members.Members = live.Membership.Members
	}
	return members
}

// neverStarted reports whether a member was added and has not been heard from.
func (c *Case) neverStarted(m etcd.Member) bool {
	return m.Name == "" && len(m.PeerURLs) > 0 && c.sawElection() && c.KnowsNames() // without a URL, only its ID is known
}
