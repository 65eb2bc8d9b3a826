package source

import (
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

// refuseEtcd2 fails for a data dir of etcd 2. It has a log and no db, and so would pass for a member that has lost its db.
func (c *Contents) refuseEtcd2() error {
	if c.DB != nil && !c.DB.Blank() {
		return nil
	}
	version, err := c.raftsClusterVersion()
	if err != nil || !strings.HasPrefix(version, "2.") {
		return err
	}
	return errs.Refusef(errs.Unsupported, "it is a data dir of etcd 2, and this tool reads those of 3.%d to 3.%d", etcd.OldestMinor, etcd.NewestMinor).
		Because("Its keys are in the v2 store, which this tool neither checks nor rescues. Use etcd 2.3 and its `etcdctl backup`.")
}

// raftsClusterVersion is the last that the log or a raft snapshot records, as stored.
func (c *Contents) raftsClusterVersion() (version string, err error) {
	var at etcd.Index
	for _, s := range c.Snaps {
		if v2, err := s.Store.Contents(); s.Damage == "" && err == nil {
			version, at = v2.StoredVersion, s.Index
		}
	}
	if c.Log == nil {
		return version, nil
	}
	for _, e := range slices.Backward(c.Log.Between(at, c.Log.Last().Index)) {
		if e.Op == wal.OpClusterVersion {
			payload, err := c.Log.Reader().Payload(e)
			return wal.DecodeClusterVersion(payload), err
		}
	}
	return version, nil
}
