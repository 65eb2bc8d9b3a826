package facts

import (
	"fmt"

	"github.com/etcdrescue/etcd-rescue/internal/recovery"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/evidence"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/measure"
	"github.com/etcdrescue/etcd-rescue/internal/recovery/verdict"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// CopyDamage says how a backup or an archive differs from what was saved, or returns "".
func (m *Source) CopyDamage() string {
	switch backup := m.Kind == source.Backup; {
	case m.Cut != "":
		return m.Cut
	case backup && m.DB.Truncated():
		return fmt.Sprintf("it has lost its end, and has %d of %d bytes", m.DB.Size, m.DB.Allocated)
	case backup && m.DB.Checksum != source.NoChecksum && m.UnreadableIn(source.DBName) != nil:
		return "the disk cannot read all of it, so its checksum vouches for nothing"
	case backup && m.DB.Checksum == source.BadChecksum:
		return "its checksum does not match, so something in it has changed"
	}
	return ""
}

// Usable reports whether a command takes the source without further flags. Every command and all advice go by this.
func (m *Source) Usable() bool { return m.Unread == nil && m.Holder == nil && m.CopyDamage() == "" }

// Latest returns the data dir whose log is furthest ahead, of those that know any member, or nil.
func Latest(members []*Source) *Source {
	var latest *Source
	for _, m := range members {
		if m.WAL != nil && len(m.Membership.Members) > 0 && (latest == nil || m.WAL.End.Compare(latest.WAL.End) > 0) {
			latest = m
		}
	}
	return latest
}

// Report describes the source for a comparison by digests. It reports false if the source has no result of its own, or
// has no raft, and so no indices at which to compare. proof is the best-informed one that has a say on it.
func (m *Source) Report(proof *recovery.Proof) (recovery.Report, bool) {
	if !m.Store().HasRaft() || m.Proof == nil || m.Proof.Conflict != nil || !m.Usable() {
		return recovery.Report{}, false
	}
	s := evidence.Source{
		Name: m.Name, DataDir: m.Kind.OfMember(), Carved: m.Carved, IndexLost: !m.DB.IndexKnown(),
		Eras: m.Eras, Members: m.Membership, V2: evidence.V2Keys{InSnap: m.V2InSnap, InLog: m.V2InLog},
	}
	if m.DB != nil {
		s.DB = &verdict.Point{Index: m.DB.Index, Revision: m.DB.Revision}
	}
	if w := m.WAL; w != nil && w.End.Index > 0 {
		s.Log = measure.SummariseLog(&w.Summary, w.Runs, w.End)
		s.Log.LastWrite, s.V2.LastWrite = w.LastWrite, w.V2Keys.Last
	}
	if v, judged := proof.Verdict(m.Name, source.DBName); judged {
		return recovery.NewReport(s, m.Proof, &v), true
	}
	return recovery.NewReport(s, m.Proof, nil), true
}
