package session

import (
	"context"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/cluster"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// checkBareDB speaks up when the result rests on a db that was taken out of its data dir, without the WAL. That is loss
// if the WAL is there and has later writes, unless --skip-hash-check has asked for the bare db as it is.
func (s *BestState) checkBareDB(ctx context.Context, sel cluster.Selection) {
	name := s.Proof.Best
	restsOnBareDB := slices.ContainsFunc(s.Sources, func(m *facts.Source) bool { return m.Name == name && plan.IsBareDB(m) })
	if sel.Chosen() || !restsOnBareDB {
		return
	}
	member, inMember := strings.CutSuffix(remote.Absolute(name), "/"+source.DBName)
	if !inMember || !writesAfter(ctx, member, s.Proof.Index) {
		s.Decisions.Notef("%s is a bare db, so the result lacks any writes that were only in its member's WAL", name)
		return
	}
	loss := plan.DBWithoutWAL{Source: name, DataDir: source.DataDirOf(member)}
	if sel.SkipHashCheck {
		s.Decisions.Notef("%s", loss.Loss())
	} else {
		s.Decisions.Losses = append(s.Decisions.Losses, loss)
	}
}

// writesAfter reports whether a local member's log can be read, and has a write after an index.
func writesAfter(ctx context.Context, member string, index etcd.Index) bool {
	src, err := source.OpenMember(member, "")
	if err != nil {
		return false
	}
	defer src.Close()
	c, err := src.Read(ctx, mvcc.NewPool(""), source.ReadOptions{Depth: mvcc.Heads, WholeLog: true})
	return err == nil && c.Log != nil && slices.ContainsFunc(c.Log.Entries, func(e wal.Entry) bool { return e.Index > index && e.Op.Writes() })
}
