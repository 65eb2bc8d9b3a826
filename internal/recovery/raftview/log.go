package raftview

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// logged is what a log says about the members.
type logged struct {
	// changes and published are in index order.
	changes   []wal.ConfChange
	published []publication
	// admitted holds the IDs that were members at some time.
	admitted map[etcd.ID]bool
}

// publication is the name and client URLs that a member had at an index.
type publication struct {
	index  etcd.Index
	member etcd.Member
}

// Admitted finds the IDs that a log treats as members. A client is never told the ID of a member that was refused, so
// any later request that names the ID shows that it got in.
func Admitted(log *wal.Log) (map[etcd.ID]bool, error) {
	l, err := readLog(log)
	return l.admitted, err
}

func readLog(log *wal.Log) (logged, error) {
	l := logged{admitted: map[etcd.ID]bool{}}
	for _, marker := range log.SnapshotRecords {
		l.admit(marker.ConfState.IDs()...)
	}
	reader := log.Reader()
	for _, e := range log.Entries {
		if e.Op != wal.OpConfChange && e.Op != wal.OpMemberAttributes {
			continue
		}
		payload, err := reader.Payload(e)
		if err != nil {
			return logged{}, err
		}
		if e.Op == wal.OpConfChange {
			l.addChange(e.Index, payload)
		} else if member, err := wal.DecodeAttributes(payload); err == nil {
			l.published = append(l.published, publication{e.Index, member})
			l.admit(member.ID)
		}
	}
	return l, nil
}

func (l *logged) addChange(index etcd.Index, payload []byte) {
	cc := wal.DecodeConfChange(index, payload)
	l.changes = append(l.changes, cc)
	// --force-new-cluster removes every ID that the log ever tried to add, the refused ones too. Its changes have no
	// request ID (CreateConfigChangeEnts in server/storage/util.go).
	fromClient := protoscan.Uint(payload, 1) != 0
	if fromClient && cc.Change != wal.AddMember {
		l.admit(cc.Member.ID)
	}
}

func (l *logged) admit(ids ...etcd.ID) {
	for _, id := range ids {
		l.admitted[id] = true
	}
}

// between returns the conf changes in (after, through].
func (l *logged) between(after, through etcd.Index) []wal.ConfChange {
	return slices.DeleteFunc(slices.Clone(l.changes), func(cc wal.ConfChange) bool { return cc.Index <= after || cc.Index > through })
}

// addsAfter reports whether the log adds a member after an index.
func (l *logged) addsAfter(index etcd.Index, id etcd.ID) bool {
	return slices.ContainsFunc(l.changes, func(cc wal.ConfChange) bool {
		return cc.Index > index && cc.Change == wal.AddMember && cc.Member.ID == id
	})
}
