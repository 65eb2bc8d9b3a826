package session

import (
	"cmp"
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/member"
	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/measure"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/words/advice"
)

// Selection says which state to build, and what to leave out of it.
type Selection struct {
	// Trust names the source to believe where sources disagree and nothing proves which is right.
	Trust string `json:"trust,omitempty"`
	// AtRevision or AtIndex is the last one to keep. Zero keeps all.
	AtRevision int64  `json:"at_revision,omitempty"`
	AtIndex    uint64 `json:"at_index,omitempty"`
	// SkipHashCheck accepts a backup whose checksum is absent or wrong.
	SkipHashCheck bool `json:"skip_hash_check,omitempty"`
	// DropPrefixes removes every key under these prefixes.
	DropPrefixes []string `json:"drop_prefixes,omitempty"`
	DisableAuth  bool     `json:"disable_auth,omitempty"`
}

// Chosen reports whether the operator has picked a point in the past.
func (s Selection) Chosen() bool { return s.AtRevision != 0 || s.AtIndex != 0 }

// Validate checks the options against each other.
func (s Selection) Validate() error {
	switch {
	case s.AtRevision != 0 && s.AtIndex != 0:
		return errs.Usagef("give --at-revision or --at-index, not both")
	case s.AtRevision < 0:
		return errs.Usagef("--at-revision must be 1 or more")
	case slices.Contains(s.DropPrefixes, ""):
		return errs.Usagef("an empty --drop-prefix would drop every key")
	}
	return nil
}

// BestState is the best state of some sources.
type BestState struct {
	*recovery.Result
	Members []*facts.Source
	// Unedited is the image's rows before any edit.
	Unedited []mvcc.Row
}

// CheckSource refuses a source that is changing, and a backup that is damaged.
func CheckSource(m *facts.Source, skipHashCheck bool) error {
	if m.Holder != nil {
		return errs.Refusef(errs.InUse, "%s is in use: %s", m.Name, m.Holder).Because("Its files change as they are read. Stop it first" + map[bool]string{true: ", or use `etcdctl snapshot save`"}[m.Kine == nil] + ".").
			Try(advice.On(m.Name, m.Node.Commands(true)...)...)
	}
	if why := m.CopyFault(); why != "" && !skipHashCheck {
		return errs.Refusef(errs.DamagedSource, "%s is damaged: %s", m.Name, why).
			Because("Use another backup. If it is the only copy, --skip-hash-check with --accept-data-loss takes what it still holds.", "Nothing was changed.")
	}
	return nil
}

// CopyLosses is what using damaged copies loses. A backup costs nothing if the result is built on other sources, and
// reaches as far. restsOn names those that it is built on.
func CopyLosses(members []*facts.Source, restsOn []string, reach etcd.Index) (losses []recovery.Loss) {
	for _, m := range members {
		spare := m.Kind == source.Backup && !slices.Contains(restsOn, m.Name) && m.DB.IndexKnown() && m.DB.Index <= reach
		if why := m.CopyFault(); why != "" && !spare {
			losses = append(losses, recovery.Lossf(verdict.UnprovenLoss, "%s is damaged: %s", m.Name, why))
		}
	}
	return losses
}

// BuildBest examines the sources, rebuilds their best state, applies the selection's edits, and writes it all into p.
func BuildBest(ctx context.Context, s *Session, sites []*Site, sel Selection, p *plan.Plan) (*BestState, error) {
	trust, err := Trusted(sel.Trust, sites)
	if err != nil {
		return nil, err
	}
	members, err := s.ExamineAll(ctx, sites, Check{ReadOptions: source.Whole, Skip: true})
	if err != nil {
		return nil, err
	}
	for _, m := range members {
		if err := CheckSource(m, sel.SkipHashCheck); err != nil {
			return nil, err
		}
	}
	at := verdict.Point{Revision: etcd.Revision(sel.AtRevision), Index: etcd.Index(sel.AtIndex)}
	result, err := s.Rebuild(ctx, sites, members, recovery.Options{Deep: true, Trust: trust, At: at})
	if err == nil {
		err = result.Refusal()
	}
	if err != nil {
		return nil, err
	}
	state := &BestState{result, members, result.Image.Rows}
	if err := CheckAlarm(result, trust); err != nil {
		return nil, err
	}
	p.Losses = slices.Concat(p.Losses, CopyLosses(members, result.RestsOn, result.Proof.Index), result.Proof.Losses, result.Proof.ClusterLosses)
	state.checkBareDB(ctx, sel, p)
	return state, state.edit(sel, p)
}

// CheckAlarm refuses a CORRUPT alarm unless the checks have found the member at fault, or have cleared them all.
func CheckAlarm(result *recovery.Result, trust string) error {
	if !etcd.HasAlarm(result.Image.Alarms(), etcd.Corrupt) || trust != "" {
		return nil
	}
	agreeing := map[string]bool{}
	for _, v := range result.Proof.Verdicts {
		if v.State.Wrong() && len(result.Proof.Losses) == 0 || v.State == verdict.Verified && v.CheckedFrom == 1 {
			return nil
		}
		if v.State == verdict.Verified || v.State == verdict.Unverified {
			agreeing[v.Source] = true
		}
	}
	if members := len(result.Proof.Members.Members); members > 1 && len(agreeing) >= members {
		return nil
	}
	return errs.Refusef(errs.ClusterAlarm, "the CORRUPT alarm is raised, and these sources do not show which member was wrong").
		Because("Add the other members' data dirs, or name the source to believe with --trust SOURCE.", "Nothing was changed.")
}

func (s *BestState) edit(sel Selection, p *plan.Plan) error {
	im := s.Image
	revision, compact := im.Revision(), etcd.HasAlarm(im.Alarms(), etcd.NoSpace)
	var live []mvcc.Row // as they were before any is dropped, since one prefix may be inside another
	if len(sel.DropPrefixes) > 0 {
		live = im.Live(revision)
	}
	for _, prefix := range sel.DropPrefixes {
		match := mvcc.Match{Key: []byte(prefix), Prefix: true}
		dropped := len(im.Select(live, match))
		if dropped == 0 {
			return errs.Usagef("--drop-prefix %s matches no key", prefix).Try(shell.Rescue("inspect", "space", s.Proof.Best))
		}
		im.Compact(revision)
		im.Rows = slices.DeleteFunc(slices.Clone(im.Rows), func(row mvcc.Row) bool { return match.Holds(im.Pool.Key(row.Key)) })
		p.Stepf("Drop %s under %s, as asked, and compact the history.", prose.Count(dropped, "key"), prefix)
	}
	if sel.DisableAuth && im.AuthEnabled() {
		im.DisableAuth()
		p.Stepf("Turn auth off. Users and roles stay: set a new root password, then run `etcdctl auth enable`.")
	}
	if alarms := im.Alarms(); len(alarms) > 0 {
		delete(im.Buckets, mvcc.AlarmBucket)
		p.Stepf("Leave the old cluster's %s alarm behind%s.", alarms[0].Type, map[bool]string{true: ", and drop the history that filled the db"}[compact])
	}
	if compact {
		im.Compact(revision)
	}
	return nil
}

// WarnOfQuota notes a result that would raise NOSPACE again. quota is 0 when it is not known.
func (s *BestState) WarnOfQuota(quota int64, p *plan.Plan) {
	var alarmedAt int64
	for _, m := range s.Members {
		if m.Node != nil {
			quota = cmp.Or(quota, m.Node.Quota)
		}
		if m.DB != nil && etcd.HasAlarm(m.Alarms, etcd.NoSpace) {
			alarmedAt = max(alarmedAt, m.DB.Allocated)
		}
	}
	if size := s.Image.Size(); (quota > 0 || alarmedAt > 0) && member.LiveDataFills(size, alarmedAt, quota) {
		p.Notef("the db will take %s, which is at or near the quota, so NOSPACE may come back. Raise --quota-backend-bytes, or use --drop-prefix: %s",
			prose.Size(size), prose.List(member.LargestPrefixes(facts.KeysOf(s.Image).Space), 3))
	}
}

// Checkpoint returns the digest that the live keys had at a revision, if the result still knows it.
func (s *BestState) Checkpoint(revision etcd.Revision) (mvcc.Digest, bool) {
	at := slices.IndexFunc(s.Proof.Trail, func(c measure.Checkpoint) bool { return c.Revision == revision })
	if at < 0 {
		return 0, false
	}
	return s.Proof.Trail[at].Digest, true
}
