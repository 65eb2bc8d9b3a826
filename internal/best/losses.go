package best

import (
	"context"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/host"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/rebuild"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/text"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

// weighBareDB speaks up when the result rests on a db that was taken out of its data dir, without the WAL. That is loss
// if the WAL is there and has later writes, unless --skip-hash-check has asked for the bare db as it is.
func (s *State) weighBareDB(ctx context.Context, sel Selection, p *plan.Plan) {
	at := slices.IndexFunc(s.Members, func(m *facts.Member) bool { return m.Name == s.Proof.Best })
	if sel.Chosen() || at < 0 || s.Members[at].Kind != source.Backup || s.Members[at].DB.Checksum != source.NoChecksum {
		return
	}
	name := s.Members[at].Name
	member, inMember := strings.CutSuffix(host.Absolute(name), "/"+source.DBName)
	if !inMember || !writesAfter(ctx, member, s.Proof.Index) {
		p.Notef("%s is a bare db, so the result lacks any writes that were only in its member's WAL", name)
		return
	}
	loss := rebuild.Lossf(rebuild.UnprovenLoss, "%s is a member's db without its WAL, which holds later writes. To keep those, give the data dir: %s", name, source.DataDirOf(member))
	if sel.SkipHashCheck {
		p.Notef("%s", loss.Text)
	} else {
		p.Losses = append(p.Losses, loss)
	}
}

// writesAfter reports whether a local member's log can be read, and has a write after an index.
func writesAfter(ctx context.Context, member string, index etcd.Index) bool {
	src, err := source.OpenMember(member, "")
	if err != nil {
		return false
	}
	defer src.Close()
	c, err := src.Read(ctx, mvcc.NewPool(""), source.Reach{Depth: mvcc.Heads, WholeLog: true})
	return err == nil && c.Log != nil && slices.ContainsFunc(c.Log.Entries, func(e wal.Entry) bool { return e.Index > index && e.Op.Writes() })
}

// quorumLoss checks that the logs at hand meet every majority, so that each acknowledged entry is in one of them.
func (s *State) quorumLoss() []rebuild.Loss {
	dirs, membership := s.ours(), s.Membership()
	voters := membership.ConfState().Voters
	var lack []string
	for _, id := range voters {
		member, _ := membership.Find(id)
		// A voter that never started has acknowledged nothing.
		if member.Name != "" && !slices.ContainsFunc(dirs, func(m *facts.Member) bool { return m.ID() == id && wholeToItsEnd(m) }) {
			lack = append(lack, member.Label())
		}
	}
	slices.Sort(lack)
	if len(dirs) == 0 || len(voters) < 2 || len(lack) < etcd.Quorum(len(voters)) {
		return nil
	}
	return []rebuild.Loss{rebuild.Lossf(rebuild.QuorumLoss, "the whole logs of only %d of %d voters are at hand; %s could have acknowledged later writes by themselves. Add one of their data dirs as a source to rule that out",
		len(voters)-len(lack), len(voters), text.List(lack, 5))}
}

func wholeToItsEnd(m *facts.Member) bool {
	w := m.WAL
	if w.State.Commit > w.End.Index || m.DB.IndexKnown() && m.DB.Index > w.End.Index || len(w.Segments) == 0 || w.Segments[len(w.Segments)-1].Used == 0 {
		return false
	}
	for _, d := range w.Damage {
		if d.Before.Last >= w.End.Index && (!d.Tail || !d.Torn || d.Unchecked > 0 || d.Overruns()) {
			return false
		}
	}
	return true
}

func (s *State) v2Loss() []rebuild.Loss {
	var keys []string
	for _, m := range s.ours() {
		keys = slices.Concat(keys, m.V2InSnap, m.V2InLog)
	}
	if slices.Sort(keys); keys == nil {
		return nil
	}
	keys = slices.Compact(keys)
	return []rebuild.Loss{{Kind: rebuild.V2Loss, Text: "a snapshot has no v2 store, so these v2 keys are dropped", Keys: keys}}
}
