package mvcc

import (
	"encoding/json"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// ConfState is raft's membership as of the last conf change that etcd 3.5 or later applied to this db, or empty.
// A restore leaves the old cluster's in place.
func (im *Image) ConfState() etcd.ConfState {
	var stored storedConfState
	if json.Unmarshal(im.Buckets[MetaBucket][confStateKey], &stored) != nil {
		return etcd.ConfState{}
	}
	var cs etcd.ConfState
	for _, id := range stored.Voters {
		cs.Voters = append(cs.Voters, etcd.ID(id))
	}
	for _, id := range stored.Learners {
		cs.Learners = append(cs.Learners, etcd.ID(id))
	}
	return cs
}

// MembersWhole reports whether the members, and the index that they are of, could be read in full.
func (c *Condition) MembersWhole() bool {
	needed := func(bucket string) bool {
		return bucket == membersBucket || bucket == removedBucket || bucket == MetaBucket
	}
	return !slices.ContainsFunc(c.Lost, needed) && !slices.ContainsFunc(c.BadRecords, func(r BadRecord) bool { return needed(r.Bucket) })
}
