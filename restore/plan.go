package restore

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/apply/memberdir"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// autoBump is the margin that etcd's own documentation suggests.
const autoBump = 1_000_000_000

func (r *run) reachSources(ctx context.Context) (err error) {
	if r.sources != nil {
		return nil
	}
	if len(r.From) == 0 {
		for _, place := range r.places {
			if place.State.HasMember {
				r.sources = append(r.sources, place.Site)
			}
		}
		if r.sources == nil {
			return errs.Usagef("there is nothing to restore from: %s holds no member", prose.List(r.places.Names(), 5)).Because("Name a backup or a data dir with --from.")
		}
		return nil
	}
	if r.sources, err = r.session.Connect(ctx, r.From...); err != nil {
		return err
	}
	for i, site := range r.sources {
		if at := slices.IndexFunc(r.places, func(p *apply.Target) bool { return sameDir(p.Name, site.Name) }); at >= 0 {
			r.sources[i] = r.places[at].Site
		} else if !strings.Contains(site.WALDir, "{name}") {
			site.WALDir = "" // it says where the new members' WAL goes
		}
	}
	return nil
}

func sameDir(a, b string) bool {
	if strings.HasPrefix(a, remote.Scheme) || strings.HasPrefix(b, remote.Scheme) {
		return strings.TrimRight(a, "/") == strings.TrimRight(b, "/")
	}
	x, err := os.Stat(source.DataDirOf(a))
	y, err2 := os.Stat(source.DataDirOf(b))
	return err == nil && err2 == nil && os.SameFile(x, y)
}

// outsiders are the sources that are not places.
func (r *run) outsiders() []*session.Site {
	return slices.DeleteFunc(slices.Clone(r.sources), func(site *session.Site) bool {
		return slices.ContainsFunc(r.places, func(p *apply.Target) bool { return p.Site == site })
	})
}

// makePlan reads the sources and the places, and fills in the plan.
func (r *run) makePlan(ctx context.Context) (err error) {
	p := r.plan
	if err := r.reachSources(ctx); err != nil {
		return err
	}
	if r.state, err = session.BuildBest(ctx, r.session, r.sources, r.Selection, p); err != nil {
		return err
	}
	if at := slices.IndexFunc(r.state.Members, unchecked); at >= 0 && !r.SkipHashCheck {
		return errs.Refusef(errs.NoChecksum, "%s has no checksum: it is a copy of a db, not a saved snapshot", r.state.Members[at].Name).
			Because("It lacks any writes that were only in its member's WAL, so prefer that whole data dir. To use it as it is, add --skip-hash-check.", "Nothing was changed.")
	}
	if err := cmp.Or(r.examinePlaces(ctx), ctx.Err()); err != nil {
		return err
	}
	if err := r.chooseMembers(); err != nil {
		return err
	}
	r.checkOldMembers()
	if err := r.bumpRevision(); err != nil {
		return err
	}
	im := r.state.Image
	bootstrapImage(im, r.members)
	if r.carried {
		p.Losses = append(p.Losses, r.saved.Losses...)
	}
	p.Describe(&r.state.Proof, im)
	if r.carried && len(p.Losses) == 0 { // the snapshot beside the plan knows nothing of the log that it came from
		p.Data.Claim, p.Assumptions = r.saved.Data.Claim, r.saved.Assumptions
	}
	p.Summary = fmt.Sprintf("Restore %s as a new cluster of %s.", prose.List(r.places.Names(), 7), prose.Count(len(r.members.Members), "member"))
	p.Stepf("Make cluster %s under the token %s, which no old member can join.", p.ClusterID, p.Token)
	p.Stepf("Stage the same db in every place and check its hash, fence every old member, then install the new ones.")
	r.checkPlaces()
	r.state.WarnOfQuota(r.quota(), p)
	p.RequireConsent(r.AcceptDataLoss)
	return nil
}

func unchecked(m *facts.Source) bool {
	return m.Kind == source.Backup && m.DB.Checksum == source.NoChecksum
}

func (r *run) quota() int64 {
	quota := r.QuotaBackendBytes
	for _, place := range r.places {
		if place.State.Node != nil {
			quota = cmp.Or(quota, place.State.Node.Quota)
		}
	}
	return quota
}

// examinePlaces gathers the Facts of what each place holds now.
func (r *run) examinePlaces(ctx context.Context) (err error) {
	r.olds, err = session.Each(r.places, func(place *apply.Target) (*facts.Source, error) {
		if at := slices.Index(r.sources, place.Site); at >= 0 {
			return r.state.Members[at], nil
		}
		if !place.State.HasMember {
			return nil, nil
		}
		return r.session.Examine(ctx, place.Site, session.Check{ReadOptions: source.Whole, Prove: true})
	})
	return err
}

// checkOldMembers records what the places hold that the result lacks, and who of their old cluster could carry on.
func (r *run) checkOldMembers() {
	for i, old := range r.olds {
		place := r.places[i]
		// A plan has weighed the places that it names, and they have not changed since.
		weighed := r.carried && slices.ContainsFunc(r.saved.Inputs, func(in plan.Input) bool { return in.Fingerprint == place.State.Fingerprint })
		if old == nil || weighed || slices.Contains(r.sources, place.Site) {
			continue
		}
		if why := r.newer(old); why != "" {
			r.plan.Losses = append(r.plan.Losses, recovery.Lossf(verdict.NewerLoss, "%s %s. To keep that, make it a source: --from %s", old.Name, why, shell.Quote(old.Name)))
		}
	}
	olds := slices.DeleteFunc(slices.Clone(r.olds), func(m *facts.Source) bool { return m == nil })
	for _, old := range olds {
		kin := slices.DeleteFunc(slices.Concat(olds, r.state.Members), func(m *facts.Source) bool { return m.WAL != nil && old.WAL != nil && m.WAL.Cluster != old.WAL.Cluster })
		membership := cmp.Or(facts.Latest(kin), old).Membership
		voters := membership.ConfState().Voters
		var others []string
		for _, id := range voters {
			if member, _ := membership.Find(id); !slices.ContainsFunc(olds, func(m *facts.Source) bool { self, _ := m.Self(); return self.ID == id }) {
				others = append(others, member.Label())
			}
		}
		if len(voters) == 0 || len(others) < etcd.Quorum(len(voters)) {
			continue
		}
		reason := prose.List(others, 7) + " of the old cluster are not places of this run, and could carry on as a second cluster with the old data"
		if r.OldMembersStopped {
			r.plan.Notef("%s. Keep them stopped", reason)
		} else {
			r.plan.Blockers = append(r.plan.Blockers, plan.Blocker{Reason: reason + ". Stop them for good", Flag: "--old-members-stopped"})
		}
		return
	}
}

// newer says what a place holds that the result lacks, or returns "".
func (r *run) newer(old *facts.Source) string {
	proof, keys := &r.state.Proof, &facts.Keys{}
	if old.DB != nil && old.DB.Keys != nil {
		keys = old.DB.Keys
	}
	holds := keys.Summary
	if old.Proof != nil && old.Proof.Conflict == "" {
		holds = old.Proof.Summary
	}
	whole := old.Proof != nil && len(old.Proof.Losses) == 0
	wrote := old.WAL != nil && old.WAL.LastWrite > 0
	revision, index, carried := proof.Revision, proof.Index, r.carried && !r.saved.Request.Chosen()
	if carried { // its snapshot has already been bumped and given a new log
		revision, index = revision-etcd.Revision(*cmp.Or(r.saved.Request.BumpRevision, new(uint64))), r.saved.Data.Index
	}
	alike, different := keys.Kinship(r.state.Unedited)
	if digest, ok := r.state.Checkpoint(holds.Revision); ok && digest == holds.Digest {
		alike++
	}
	switch {
	case whole && holds.Digest == proof.Digest && !r.Chosen() && old.Proof.Index > index && old.Proof.Parts[mvcc.PartAuth] != proof.Parts[mvcc.PartAuth]:
		return fmt.Sprintf("has the same keys, but other users or roles, at index %d; the result reaches only %d", old.Proof.Index, index)
	case holds.Keys == 0 && !wrote && (old.DB.Blank() || old.DB.Sound()), whole && holds.Digest == proof.Digest:
		return ""
	case old.Proof != nil && slices.ContainsFunc(old.Proof.Verdicts, func(v verdict.Verdict) bool { return v.State.Wrong() }) && whole && old.Proof.Index <= proof.Index && old.WAL.Cluster == r.state.Log.Cluster:
		return ""
	case r.Chosen() && different == 0 && (alike > 0 || old.WAL != nil && old.WAL.Cluster == r.state.Log.Cluster):
		return ""
	case holds.Revision > revision:
		return fmt.Sprintf("holds revision %d, and the result reaches only %d", holds.Revision, revision)
	case skipsOver(r.state.Unedited, holds.Revision):
		return fmt.Sprintf("holds revision %d, which an earlier restore of the source jumped over", holds.Revision)
	case different > 0:
		return "holds data from another history"
	case (!whole || carried) && wrote && old.WAL.LastWrite > index:
		return fmt.Sprintf("has writes up to index %d, and the result reaches only %d", old.WAL.LastWrite, index)
	case alike == 0:
		return "holds data that cannot be shown to be part of the result"
	}
	return ""
}

// skipsOver reports whether a revision falls where a bump left none, so that a higher one says nothing of being newer.
func skipsOver(rows []mvcc.Row, revision etcd.Revision) bool {
	next := rows[mvcc.Search(rows, mvcc.RevKey{Main: revision}):]
	return len(next) > 0 && next[0].Main > revision && (next[0].Bump() || next[0].Main-revision > autoBump/2)
}

// bumpRevision lifts the revision above any that a client may have seen, and compacts, so that watchers list again.
func (r *run) bumpRevision() error {
	im := r.state.Image
	if r.BumpRevision != nil {
		r.bump = *r.BumpRevision
	} else {
		highest := im.Revision()
		for _, m := range slices.Concat(r.state.Members, r.olds) {
			highest = max(highest, ceiling(m))
		}
		r.bump = uint64(highest-im.Revision()) + autoBump
	}
	if r.bump == 0 {
		if r.Chosen() {
			r.plan.Notef("the revision goes back and is not bumped, so clients that watch must be restarted")
		}
		return nil
	}
	from := im.Revision()
	err := bump(im, from, r.bump)
	r.plan.Stepf("Raise the revision from %d to %d and compact, so that watchers list again. Keys keep their own revisions.", from, im.Revision())
	return err
}

// ceiling is a revision that the member cannot have passed: each entry makes one at most.
func ceiling(m *facts.Source) etcd.Revision {
	if m == nil {
		return 0
	}
	var revision etcd.Revision
	if m.Kine != nil {
		revision = m.Kine.Top()
	}
	if m.DB != nil {
		revision = m.DB.Revision
	}
	if m.WAL != nil && m.WAL.End.Index > m.DB.IndexOrZero() {
		revision += etcd.Revision(m.WAL.End.Index - m.DB.IndexOrZero())
	}
	if m.Proof != nil {
		revision = max(revision, m.Proof.Revision)
	}
	return revision
}

// bump adds the empty row that etcdutl does, and carries out the compaction that etcdutl only schedules.
func bump(im *mvcc.Image, from etcd.Revision, amount uint64) error {
	if amount > math.MaxInt64/2-uint64(min(from, math.MaxInt64/2)) {
		return errs.Usagef("--bump-revision %d would leave etcd too few revisions", amount)
	}
	to := max(from+etcd.Revision(amount), im.Revision()+1)
	row, err := im.Pool.Put(mvcc.Row{Main: to}, nil, nil)
	im.Rows = slices.Concat(im.Live(to), []mvcc.Row{row})
	im.MarkCompacted(to)
	return err
}

// checkPlaces adds each place to the plan, with what must change in its configuration.
func (r *run) checkPlaces() {
	p := r.plan
	for _, place := range r.places {
		place.DataNeed, place.WALNeed = p.Data.Size, wal.SegmentSize
	}
	if !r.ManageServices {
		p.Blockers, p.Next = append(r.places.Blockers(r.session.Remote()), p.Blockers...), append(p.Next, r.session.Remote().FormatAll(r.places.Commands(false))...)
	}
	r.places.Check(p, r.KeepOriginalsIn, r.session.Scratch(), r.places.ScratchFor(p.Data.Size, r.KeepOriginalsIn)+memberdir.ScratchSize+int64(len(r.places)-1)*wal.SegmentSize)
	for i, place := range r.places {
		member, _ := r.members.Find(place.Member)
		p.Places[i].Name, p.Places[i].PeerURLs = member.Name, member.PeerURLs
		r.noteConfiguration(place, r.olds[i], member)
	}
}
