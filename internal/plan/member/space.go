package member

import (
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// Space is the room that a db takes, and would take once compacted and defragmented.
type Space struct {
	Size, Packed int64
	Prefixes     []facts.Usage
}

// SpaceOf measures a rebuilt db, and leaves it as it is.
func SpaceOf(im *mvcc.Image) *Space {
	packed := im.Clone()
	packed.Compact(im.Revision())
	packed.Disarm(etcd.NoSpace)
	return &Space{Size: im.Size(), Packed: packed.Size(), Prefixes: facts.KeysOf(packed).Space}
}

// space is the best-known Space, or nil. Its Size is at least that of the member's file, which is what met the quota.
func (p *planner) space() *Space {
	db := p.member.DB
	var space Space
	switch {
	case p.in.Space != nil:
		space = *p.in.Space
	case db != nil && db.Keys != nil:
		space = Space{Packed: db.Keys.Packed, Prefixes: db.Keys.Space}
	default:
		return nil
	}
	if db != nil {
		space.Size = max(space.Size, db.Allocated)
	}
	return &space
}

// staysFull reports whether NOSPACE would come back after compaction, and there are keys that could be dropped.
func (d Decision) staysFull() bool {
	return d.Space != nil && len(d.Space.Prefixes) > 0 && plan.LiveDataFills(d.Space.Packed, d.Space.Size, d.Quota)
}
