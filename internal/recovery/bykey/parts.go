package bykey

import (
	"context"
	"maps"
	"slices"
	"sort"

	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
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
// returns, in order, the writes that the applier denies to their users.
func (p *Past) partsThrough(ctx context.Context, through etcd.Index) (*mvcc.Image, []etcd.Index, error) {
	parts, index := p.latestParts()
	all := p.Log.Between(index, through)
	withAuth := parts.AuthEnabled() || slices.ContainsFunc(all, func(e wal.Entry) bool { return e.Op == wal.OpAuth })
	var entries []wal.Entry
	for _, e := range all {
		if onKeys := e.Op.Writes() && e.Op != wal.OpRevoke; !e.Op.Inert() && e.Op != wal.OpCompact && (withAuth || !onKeys) {
			entries = memory.Append(entries, e)
		}
	}
	defer memory.Free(entries)
	var denied []etcd.Index
	authRevision := parts.AuthRevision()
	machine := replay.New(parts)
	defer machine.Close()
	err := machine.Apply(ctx, p.Log, entries, func(effect replay.Effect) {
		if effect.Entry.Op == wal.OpAuth {
			authRevision++
		}
		// A request that was made under a later auth revision may have had a role that a lost entry granted.
		if effect.Denied() && wal.DecodeRequest(effect.Payload).AuthRevision <= authRevision {
			denied = memory.Append(denied, effect.Entry.Index)
		}
	})
	if err != nil {
		return nil, nil, err
	}
	return machine.Image(), denied, nil
}

// authState holds a result's users and roles to the requests through an entry.
func (p *Past) authState(im *mvcc.Image, through etcd.Index) verdict.AuthState {
	// A client certificate names a user even with auth off, under the revision of a store that has never had one.
	const untouched = 1
	known := max(im.AuthRevision(), untouched)
	for _, s := range p.stretches {
		first := sort.Search(len(s.AuthRevisions), func(i int) bool { return s.AuthRevisions[i].Revision > known })
		switch {
		case first == len(s.AuthRevisions) || s.AuthRevisions[first].Index > through:
		case im.AuthEnabled():
			return verdict.AuthStale
		default:
			return verdict.AuthLost
		}
	}
	return verdict.AuthNotBehind
}

// findRefused adds to the denied writes those that come under an alarm, or after their lease was revoked. It goes by each
// stretch's own entries alone, since a lost one may have cleared an alarm or granted a lease again.
func (p *Past) findRefused(denied []etcd.Index) ([]etcd.Index, error) {
	refused, reader := memory.Clone(denied), p.Log.Reader()
	for _, stretch := range p.stretches {
		alarms, revoked := map[etcd.Alarm]bool{}, map[int64]bool{}
		for _, e := range p.Log.Between(stretch.Indices.First-1, stretch.Indices.Last) {
			matters := e.Op == wal.OpAlarm || e.Op == wal.OpGrant || e.Op == wal.OpRevoke || e.Op.Writes() && len(alarms)+len(revoked) > 0
			if !matters {
				continue
			}
			payload, err := reader.Payload(e)
			if err != nil {
				return nil, err
			}
			_, isDenied := slices.BinarySearch(denied, e.Index)
			switch r := wal.DecodeRequest(payload); {
			case e.Op == wal.OpAlarm && r.Raises():
				alarms[r.Alarm()] = true
			case e.Op == wal.OpAlarm:
				delete(alarms, r.Alarm())
			case e.Op == wal.OpGrant:
				delete(revoked, r.Number())
			case isDenied:
			case stops(alarms, r):
				refused = memory.Append(refused, e.Index)
			case e.Op == wal.OpRevoke:
				revoked[r.Number()] = true
			case slices.ContainsFunc(r.Writes, func(w wal.Write) bool { return revoked[w.Lease] }):
				refused = memory.Append(refused, e.Index)
			}
		}
	}
	slices.Sort(refused)
	return refused, nil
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
