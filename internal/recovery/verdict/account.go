package verdict

import (
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/store"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
)

// Choice is why one source is the best.
type Choice struct {
	// Ranking has the best source first. A table has no indices, so its Reach.Index is its top revision.
	Ranking []Standing
	Store   store.Kind
	// ToMend is set if the source was chosen because it is the one under repair.
	ToMend bool
	// Told is set in place of all else, if the choice was read from a bundle.
	Told string
}

// Origin is the state that the last replay started from.
type Origin struct {
	Base    Base
	Replica ReplicaID
	Index   etcd.Index
	Store   store.Kind
	// Told is set in place of all else, if the origin was read from a bundle.
	Told string
}

// Note is something that the operator should know of a result, and that is no loss. One of its fields is set.
type Note struct {
	// MissingOwners is only a sign of loss, in a result that has all that kine would serve.
	MissingOwners *kine.Loss
	Change        *kine.Change
	// Told is a note that was read from a bundle.
	Told string
}
