package raftview

import (
	"github.com/etcdrescue/etcd-rescue/internal/base/protoscan"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// IsForced reports whether --force-new-cluster wrote an entry over requests that the db may have applied. before is the
// members before that entry.
//
// The flag drops the entries past the commit index on disk, which lags behind the db after a crash
// (restartAsStandaloneNode in server/etcdserver/raft.go). It then adds conf changes that have no request ID, or none
// for a lone member, whose entries nothing else replaces.
func IsForced(e wal.Entry, payload []byte, before etcd.Membership) bool {
	if e.Op == wal.OpConfChange {
		return e.Displaces && protoscan.Uint(payload, 1) == 0
	}
	return e.Displaces && len(before.Members) == 1
}

// Forced lists the entries in a source's log of which IsForced holds.
func Forced(c *source.Contents) (indices []etcd.Index, err error) {
	if c.Log == nil {
		return nil, nil
	}
	var eras etcd.Eras
	for _, e := range c.Log.Entries {
		if !e.Displaces {
			continue
		}
		if eras == nil {
			if eras, err = Of(c); err != nil {
				return nil, err
			}
		}
		payload, err := c.Log.Reader().Payload(e)
		if err != nil {
			return nil, err
		}
		if before, _ := eras.At(e.Index - 1); IsForced(e, payload, before) {
			indices = append(indices, e.Index)
		}
	}
	return indices, nil
}
