package session

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// witness is a member, and where it is.
type witness struct {
	*facts.Source
	site *Site
}

// HoldToRunning records, in the Facts of each stopped member, where the running members of its cluster contradict it. The
// engine cannot, since it reads no running member. members holds the Facts of each site.
//
// It must come after the cluster's last answer. A cluster that reached the member's index in between would show neither
// that it is behind, nor another entry.
func (s *Session) HoldToRunning(ctx context.Context, sites []*Site, members []*facts.Source, login health.Login) error {
	var stopped, running []witness
	for i, m := range members {
		switch {
		case !m.WAL.HasRecords():
		case m.Holder == nil:
			stopped = append(stopped, witness{m, sites[i]})
		default:
			running = append(running, witness{m, sites[i]})
		}
	}
	for _, m := range stopped {
		peers := slices.DeleteFunc(slices.Clone(running), func(peer witness) bool { return peer.WAL.Cluster != m.WAL.Cluster })
		m.WAL.Contradicted = m.WAL.Settled.Index != 0 && slices.ContainsFunc(peers, func(peer witness) bool { return peer.hasOtherEntry(ctx, m.WAL) })
		if !s.Offline && m.DB.Sound() && slices.ContainsFunc(peers, func(peer witness) bool { return peer.WAL.TookSnapshot() }) {
			m.DB.Contradicted = m.hasOtherHash(ctx, peers, login)
		}
	}
	return ctx.Err()
}

// hasOtherEntry reports whether the member has another entry in the place of a log's last committed write, and not just a
// deposed leader's. A cluster that was founded anew has the old IDs, and would overwrite an old member as one that lags.
func (w witness) hasOtherEntry(ctx context.Context, log *facts.WAL) bool {
	at := log.Settled.Index
	own, _ := markOp.Call(ctx, w.site.Host, markRequest{w.site.Location, at}) // a log that cannot be read contradicts nothing
	// etcd leaves its commit index in a buffer until the next write, so only its answer is up to date.
	committed := at <= own.Commit || w.Live.Serves() && at <= w.Live.Commit
	// A leader holds all that was committed by its own term.
	fromLaterLeader := own.Entry.Term >= log.State.Term
	return own.Entry.Index == at && own.Entry != log.Settled && (committed || fromLaterLeader)
}

// hasOtherHash reports whether some peer gives another hash than the member's db, of the same revisions.
func (w witness) hasOtherHash(ctx context.Context, peers []witness, login health.Login) bool {
	own, err := hashOp.Call(ctx, w.site.Host, w.site.Location)
	return err == nil && slices.ContainsFunc(peers, func(peer witness) bool {
		query := peer.Query()
		if query.HashAt = own.Revision; peer.DB != nil && peer.DB.AuthEnabled {
			query.Login = login
		}
		answer, _ := health.AskOn(ctx, peer.site.Host, query) // nor does a member that gives no hash
		return own.Contradicts(answer.Hash)
	})
}

type markRequest struct {
	Where Location
	At    etcd.Index
}

type markReply struct {
	Entry  facts.Mark
	Commit etcd.Index
}

// markOp identifies an entry, if the log holds it, and gives the log's commit index.
var markOp = remote.Define("mark", func(ctx context.Context, _ *remote.Session, r markRequest) (mark markReply, err error) {
	err = withContents(ctx, r.Where, source.ReadOptions{Depth: mvcc.Heads, WholeLog: true}, func(c *source.Contents) error {
		if c.Log != nil {
			e, _ := c.Log.At(r.At)
			mark = markReply{facts.MarkOf(e), c.Log.State.Commit}
		}
		return nil
	})
	return mark, err
})

// hashOp gives the hash that etcd would, of a db as it is.
var hashOp = remote.Define("db-hash", func(ctx context.Context, _ *remote.Session, w Location) (hash health.Hash, err error) {
	err = withContents(ctx, w, source.ReadOptions{Depth: mvcc.Everything, DBOnly: true}, func(c *source.Contents) error {
		own, err := c.DB.HashKV(0)
		hash = health.Hash{Revision: own.HashRevision, Compacted: own.CompactRevision, Value: own.Hash}
		return err
	})
	return hash, err
})

func withContents(ctx context.Context, w Location, opts source.ReadOptions, use func(*source.Contents) error) error {
	s, _, err := w.Open(ctx)
	if err != nil {
		return err
	}
	defer s.Close()
	pool := mvcc.NewPool(w.Scratch)
	defer pool.Close()
	c, err := s.Read(ctx, pool, opts)
	if err != nil {
		return err
	}
	return use(c)
}
