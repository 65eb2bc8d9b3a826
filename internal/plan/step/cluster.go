package step

import (
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// DropPrefix removes every key under a prefix. It compacts first, or the keys would live on in the history.
type DropPrefix struct {
	Prefix   string
	Keys     int
	Revision etcd.Revision
}

func (s DropPrefix) String() string {
	return fmt.Sprintf("Drop %s under %s, as asked, and compact the history.", prose.Count(s.Keys, "key"), s.Prefix)
}

// DisableAuth turns auth off.
type DisableAuth struct{}

func (DisableAuth) String() string {
	return "Turn auth off. Users and roles stay: set a new root password, then run `etcdctl auth enable`."
}

// DropAlarms leaves the old cluster's alarms out of the result.
type DropAlarms struct {
	// Types lists the alarms, each once.
	Types []string
	// CompactAt is the revision before which the history is dropped too, or 0.
	CompactAt etcd.Revision
}

func (s DropAlarms) String() string {
	text := "Leave the old cluster's " + prose.List(s.Types, len(s.Types)) + " alarm behind"
	if s.CompactAt != 0 {
		text += ", and drop the history that filled the db"
	}
	return text + "."
}

// BumpRevision raises the revision, and compacts there.
type BumpRevision struct{ From, To etcd.Revision }

func (s BumpRevision) String() string {
	return fmt.Sprintf("Raise the revision from %d to %d and compact, so that watchers list again. Keys keep their own revisions.", s.From, s.To)
}

// NewCluster makes the db the first state of a new cluster.
type NewCluster struct {
	ID         etcd.ID
	Token      string
	Membership etcd.Membership
}

func (s NewCluster) String() string {
	return fmt.Sprintf("Make cluster %s under the token %s, which no old member can join.", s.ID, s.Token)
}

// InstallAll gives every target the same db, and the first WAL of its own member.
type InstallAll struct {
	Cluster NewCluster
	// Members has the member of each target, in the targets' order.
	Members []etcd.ID
}

func (InstallAll) String() string {
	return "Stage the same db in every place and check its hash. Keep every old member from starting, and only then install the new ones."
}
