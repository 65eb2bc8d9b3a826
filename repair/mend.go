package repair

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/apply/memberdir"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/facts/forecast"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/member"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/words/advice"
)

// mending is one repair on its way from Facts to files.
type mending struct {
	request
	session *session.Session
	sites   []*session.Site
	place   *apply.Target
	plan    *plan.Plan

	members  []*facts.Source
	self     *facts.Source
	contents *source.Contents
	forecast forecast.Forecast
	result   *recovery.Result
	remedy   member.Remedy
	newLog   *memberdir.Log
}

// makePlan reads the sources and fills in the plan.
func (m *mending) makePlan(ctx context.Context) error {
	if err := m.rebuild(ctx); err != nil {
		return err
	}
	m.addCopyLosses()
	m.remedy = member.For(m.self, &m.result.Proof, m.forecast)
	m.self = m.remedy.Member
	if err := m.refuse(); err != nil {
		return err
	}
	if !m.remedy.Needed() {
		m.plan.Status, m.plan.Summary = plan.Unchanged, fmt.Sprintf("%s needs no repair: etcd %s will start on it.", m.self.Name, m.forecast.Version)
		m.plan.Notes, m.plan.Losses = append(m.plan.Notes, m.result.Proof.Notes...), m.plan.Losses[:0]
		return nil
	}
	p := m.plan
	p.Summary, p.Losses = "Repair "+m.self.Name+".", append(p.Losses, m.remedy.Losses...)
	if err := m.planDB(); err != nil {
		return err
	}
	m.planLog()
	p.Describe(&m.result.Proof, m.result.Image)
	if len(m.remedy.Losses) > 0 {
		p.Notef("if writes were lost, clients have seen revisions that will be used again. Restart those that watch, or use restore, which bumps the revision")
	}
	p.Stepf("Stage the new member/ beside the old, check it, and swap the two.")
	m.check(apply.Targets{m.place}.ScratchFor(p.Data.Size, m.KeepOriginalsIn) + memberdir.ScratchSize)
	return nil
}

// addCopyLosses adds what damaged copies lose to the member's repair, so that the remedy allows for it. What they hold past
// that repair is its peers' concern.
func (m *mending) addCopyLosses() {
	proof := &m.result.Proof
	for i, repair := range proof.Repairs {
		copies := slices.DeleteFunc(slices.Clone(m.members), func(other *facts.Source) bool {
			return !repair.Lone && !slices.Contains(m.result.RestsOn, other.Name)
		})
		proof.Repairs[i].Losses = slices.Concat(session.CopyLosses(copies, m.result.RestsOn, repair.Index), repair.Losses)
	}
}

// check adds what stands in the way of the plan.
func (m *mending) check(scratchNeed int64) {
	p, places := m.plan, apply.Targets{m.place}
	m.place.DataNeed += p.Data.Size
	places.Check(p, m.KeepOriginalsIn, m.session.Scratch(), scratchNeed)
	p.Blockers = append(places.Blockers(m.session.Remote()), p.Blockers...)
	p.RequireConsent(m.AcceptDataLoss)
	p.Next = m.session.Remote().FormatAll(places.Commands(false))
}

// examine gathers the sources' Facts, and returns the name of the one to trust.
func (m *mending) examine(ctx context.Context) (trust string, err error) {
	if trust, err = session.Trusted(m.Trust, m.sites); err != nil {
		return "", err
	}
	m.members, err = session.Each(m.sites, func(site *session.Site) (*facts.Source, error) {
		return m.session.Examine(ctx, site, session.Check{ReadOptions: source.Whole, Skip: true})
	})
	if err != nil {
		return "", err
	}
	for _, member := range m.members {
		if err := session.CheckSource(member, m.SkipHashCheck); err != nil {
			return "", err
		}
	}
	m.self = m.members[0]
	return trust, nil
}

func (m *mending) rebuild(ctx context.Context) error {
	version, err := etcd.Requested(m.EtcdVersion)
	if err != nil {
		return errs.Usagef("--etcd-version: %w", err)
	}
	trust, err := m.examine(ctx)
	if err != nil {
		return err
	}
	m.forecast = forecast.Predict(m.self, version)
	if m.contents, err = m.session.Contents(ctx, m.sites[0], m.self); err != nil {
		return err
	}
	if m.result, err = m.session.Rebuild(ctx, m.sites, m.members, recovery.Options{Deep: true, Trust: trust, Member: m.self.Name}); err != nil {
		return err
	}
	if err := m.result.Refusal(); err != nil {
		return err
	}
	return session.CheckAlarm(m.result, trust)
}

// refuse turns away what no repair of this member can safely mend.
func (m *mending) refuse() error {
	self, r := m.self, m.remedy
	restore := func(refusal *errs.Error) error {
		advice, commands := advice.Restore(m.members[:1], self.Membership, true)
		return refusal.Because("If the cluster has lost its quorum: "+advice, "Nothing was changed.").Try(commands...)
	}
	switch {
	case r.Forbidden != "" && len(self.Membership.Members) == 0:
		return restore(errs.Refusef(errs.RaftPromise, "%s cannot be repaired in place: %s", self.Name, r.Forbidden))
	case r.Forbidden != "":
		advice, commands := advice.Replace(self, self.Membership)
		return restore(errs.Refusef(errs.RaftPromise, "%s cannot be repaired alone, whatever the flags: %s", self.Name, r.Forbidden).Because(advice).Try(commands...).Try(shell.Comment("or, with no quorum:")))
	case r.Needed():
		return nil
	case self.DB.Blank() && !self.WAL.HasRecords():
		return errs.New("%s holds no member to repair", self.Name).Try(shell.Rescue("restore", self.Name, "--from", m.result.Proof.Best))
	case len(self.Alarms) > 0:
		return restore(errs.Refusef(errs.ClusterAlarm, "the files of %s are sound, and its %s alarm must be cleared on all members at once", self.Name, self.Alarms[0].Type).
			Because("While the cluster runs, do that with etcdctl.").
			Try(advice.ClearNoSpace(fmt.Sprint(m.result.Proof.Revision))...).Try(shell.Comment("or, with no quorum:")))
	case !m.forecast.Serves():
		return errs.New("etcd %s will not run on %s, and repair cannot change that: %s", m.forecast.Version, self.Name, cmp.Or(m.forecast.Message, "it never finished its first start")).
			Try(shell.Rescue("diagnose", self.Name))
	}
	return nil
}

func (m *mending) planDB() error {
	p, im := m.plan, m.result.Image
	if m.remedy.DB != "" {
		p.Stepf("Replace the db, since %s.", m.remedy.DB)
	}
	if m.remedy.ClearCorrupt {
		im.Disarm(etcd.Corrupt)
		p.Stepf("Clear the CORRUPT alarm: the result has been checked against the log.")
	}
	if !m.remedy.Lone && len(im.Alarms()) > 0 {
		p.Notef("the %s alarm stays, since it must be cleared on all members at once. Do that with etcdctl once they run, or use restore instead", im.Alarms()[0].Type)
	}
	if !m.remedy.Compact {
		return nil
	}
	before := im.Size()
	if m.self.DB != nil {
		before = max(before, m.self.DB.Allocated)
	}
	im.Compact(im.Revision())
	im.Disarm(etcd.NoSpace)
	p.Stepf("Compact at revision %d, defragment, and clear NOSPACE: the db goes from %s to %s. Only old revisions are dropped.", im.Revision(), prose.Size(before), prose.Size(im.Size()))
	quota := m.QuotaBackendBytes
	if m.self.Node != nil {
		quota = cmp.Or(quota, m.self.Node.Quota)
	}
	if !member.LiveDataFills(im.Size(), before, quota) {
		return nil
	}
	space := facts.KeysOf(im).Space
	if len(space) == 0 {
		return nil // there is nothing to drop
	}
	if quota == 0 {
		p.Notef("live data alone seems to fill the quota, so NOSPACE will come back unless you raise --quota-backend-bytes: %s", prose.List(member.LargestPrefixes(space), 3))
		return nil
	}
	return errs.Refusef(errs.OverQuota, "live data alone takes %s, and the quota is %s, so compaction cannot clear NOSPACE", prose.Size(im.Size()), prose.Size(quota)).
		Because(member.LargestPrefixes(space)...).
		Because("Raise etcd's --quota-backend-bytes and give repair the same flag, or drop what fills it.", "Nothing was changed.").
		Try(shell.Rescue("restore", m.self.Name, "--drop-prefix", member.Largest(space)[0].Prefix))
}

// planLog decides which of the original's files stay, or lays out the new log.
func (m *mending) planLog() {
	w, proof := m.self.WAL, &m.result.Proof
	action, why := m.remedy.Log, m.remedy.LogWhy
	if w != nil {
		m.place.Member, m.place.Commit, m.place.Last = w.Member, w.State.Commit, w.End.Index
	}
	if action == member.RewriteLog {
		m.plan.Stepf("Start a new WAL at a new raft snapshot, index %d, since %s.", proof.Index, why)
		m.place.WALNeed = wal.SegmentSize
		m.layOutLog()
		return
	}
	for _, f := range m.self.Files {
		carry := apply.Carry{Name: f.Name, Length: f.Size}
		if action == member.TrimLog && f.Name == "wal/"+w.Segments[len(w.Segments)-1].Name {
			carry.Length = w.Damage[0].Offset
			m.plan.Stepf("Zero %s from offset %d, since %s.", f.Name, carry.Length, why)
		}
		switch ext := path.Ext(f.Name); {
		case !f.Mode.IsRegular():
		case ext == ".wal":
			m.place.Carry, m.place.WALNeed = append(m.place.Carry, carry), m.place.WALNeed+f.Size
		case ext == ".snap":
			m.place.Carry, m.place.DataNeed = append(m.place.Carry, carry), m.place.DataNeed+f.Size
		}
	}
}

func (m *mending) layOutLog() {
	proof, im, w := &m.result.Proof, m.result.Image, cmp.Or(m.self.WAL, &facts.WAL{})
	l := &memberdir.Log{
		Member: w.Member, Cluster: w.Cluster, Index: proof.Index, Term: proof.Term, Version: cmp.Or(proof.Version, m.self.Version),
		Membership: m.remedy.Members, From: m.result.Log,
	}
	if l.Member == 0 {
		self, _ := m.self.Self()
		l.Member, l.Cluster = self.ID, cmp.Or(m.result.Log.Cluster, etcd.ClusterID([]etcd.ID{self.ID}))
		if len(l.Membership.Removed) > 0 {
			m.plan.Notef("only the WAL held the cluster ID, so the cluster gets a new one, %s", l.Cluster)
		}
	}
	l.State = wal.HardState{Term: max(w.State.Term, w.End.Term, proof.Term), Commit: proof.Index}
	if l.State.Term == w.State.Term {
		l.State.Vote = w.State.Vote
	}
	if old := m.contents.NewestSnap(proof.Index); old != nil && len(m.self.V2InSnap) > 0 {
		l.V2 = old.Store
	}
	if m.remedy.Tail == verdict.OwnTail {
		l.From = m.contents.Log
	}
	if m.remedy.Tail != verdict.NoTail {
		l.Tail = l.From.Between(proof.Index, w.End.Index)
	}
	im.SetMembership(l.Membership)
	if l.Version.Known() {
		im.SetClusterVersion(l.Version)
	}
	im.Stamp(l.Index, l.Term, l.Version)
	m.newLog, m.place.Member = l, l.Member
}

func (m *mending) apply(ctx context.Context, job apply.Job) error {
	im := m.result.Image
	defer func() { memberdir.Close(m.place.Files) }()
	if m.newLog != nil {
		files, err := m.newLog.Files(m.session.Scratch())
		if m.place.Files = append(m.place.Files, files...); err != nil {
			return err
		}
	}
	job.DB, job.Session, job.Expect = im, m.session, apply.ExpectOf(im)
	if err := (apply.Targets{m.place}).Run(ctx, job); err != nil {
		return err
	}
	m.plan.Status, m.plan.Summary = plan.Done, fmt.Sprintf("Repaired %s. It has been read back and checked, and etcd %s will start on it.", m.self.Name, cmp.Or(im.ClusterVersion(), m.forecast.Version))
	return nil
}
