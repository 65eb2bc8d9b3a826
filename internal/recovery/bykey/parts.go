package bykey

import (
	"context"
	"maps"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/replay"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// latestParts returns the latest leases, users, alarms and members that a db holds, without its keys, and their index.
func (p *Past) latestParts() (*mvcc.Image, etcd.Index) {
	parts, index := p.Whole.Clone(), p.WholeIndex
	if p.Seed {
		parts.SetMembership(etcd.Membership{}) // a restore gives the cluster new ones, which its log adds
	}
	for _, d := range p.Damaged {
		if d.Index() > index {
			index = d.Index()
			maps.Copy(parts.Buckets, d.Clone().Buckets)
		}
	}
	parts.Rows = nil
	return parts, index
}

// partsThrough has etcd's applier bring the state besides keys up to an entry, which no compare has a say in. It also
// returns the writes that the applier denies to their users.
func (p *Past) partsThrough(ctx context.Context, through etcd.Index) (*mvcc.Image, map[etcd.Index]bool, error) {
	parts, index := p.latestParts()
	entries := slices.Clone(p.Log.Between(index, through))
	withAuth := parts.AuthEnabled() || slices.ContainsFunc(entries, func(e wal.Entry) bool { return e.Op == wal.OpAuth })
	entries = slices.DeleteFunc(entries, func(e wal.Entry) bool {
		onKeys := e.Op.Writes() && e.Op != wal.OpRevoke
		return e.Op.Inert() || e.Op == wal.OpCompact || onKeys && !withAuth
	})
	denied, authRevision := map[etcd.Index]bool{}, parts.AuthRevision()
	machine := replay.New(parts)
	defer machine.Close()
	err := machine.Apply(ctx, p.Log, entries, func(effect replay.Effect) {
		if effect.Entry.Op == wal.OpAuth {
			authRevision++
		}
		// A request that was made under a later auth revision may have had a role that a lost entry granted.
		if effect.Denied() && wal.DecodeRequest(effect.Payload).AuthRevision <= authRevision {
			denied[effect.Entry.Index] = true
		}
	})
	if err != nil {
		return nil, nil, err
	}
	return machine.Image(), denied, nil
}

// authState holds a result's users and roles to the requests through an entry.
func (p *Past) authState(im *mvcc.Image, through etcd.Index) (verdict.AuthState, error) {
	// A client certificate names a user even with auth off, under the revision of a store that has never had one.
	const untouched = 1
	reader, known := p.Log.Reader(), max(im.AuthRevision(), untouched)
	for _, e := range p.Log.Between(p.WholeIndex, through) {
		if e.Op.Inert() {
			continue
		}
		payload, err := reader.Payload(e)
		switch {
		case err != nil:
			return verdict.AuthNotBehind, err
		case wal.DecodeRequest(payload).AuthRevision <= known:
		case im.AuthEnabled():
			return verdict.AuthStale, nil
		default:
			return verdict.AuthLost, nil
		}
	}
	return verdict.AuthNotBehind, nil
}

// markRefused adds the writes that come under an alarm, or after their lease was revoked. It goes by each stretch's own
// entries alone, since a lost one may have cleared an alarm or granted a lease again.
func (p *Past) markRefused(refused map[etcd.Index]bool) error {
	reader := p.Log.Reader()
	for _, stretch := range p.stretches {
		alarms, revoked := map[etcd.Alarm]bool{}, map[int64]bool{}
		for _, e := range p.Log.Between(stretch.Indices.First-1, stretch.Indices.Last) {
			matters := e.Op == wal.OpAlarm || e.Op == wal.OpGrant || e.Op == wal.OpRevoke || e.Op.Writes() && len(alarms)+len(revoked) > 0
			if !matters {
				continue
			}
			payload, err := reader.Payload(e)
			if err != nil {
				return err
			}
			switch r := wal.DecodeRequest(payload); {
			case e.Op == wal.OpAlarm && r.Raises():
				alarms[r.Alarm()] = true
			case e.Op == wal.OpAlarm:
				delete(alarms, r.Alarm())
			case e.Op == wal.OpGrant:
				delete(revoked, r.Number())
			case refused[e.Index], stops(alarms, r):
				refused[e.Index] = true
			case e.Op == wal.OpRevoke:
				revoked[r.Number()] = true
			case slices.ContainsFunc(r.Writes, func(w wal.Write) bool { return revoked[w.Lease] }):
				refused[e.Index] = true
			}
		}
	}
	return nil
}

// stops reports whether some alarms refuse a request. NOSPACE lets deletes through, and CORRUPT nothing.
func stops(alarms map[etcd.Alarm]bool, r wal.Request) bool {
	puts := slices.ContainsFunc(r.Writes, func(w wal.Write) bool { return !w.Delete })
	for alarm := range alarms {
		if alarm.Type == etcd.Corrupt || alarm.Type == etcd.NoSpace && puts {
			return true
		}
	}
	return false
}
