package show

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/ui"
)

type overview struct {
	header
	Kind            source.Kind    `json:"kind"`
	Name            *string        `json:"name"`
	MemberID        *etcd.ID       `json:"member_id"`
	ClusterID       *etcd.ID       `json:"cluster_id"`
	ClusterVersion  *etcd.Version  `json:"cluster_version"`
	StorageVersion  *string        `json:"storage_version"`
	Members         []etcd.Member  `json:"members"`
	Alarms          []etcd.Alarm   `json:"alarms"`
	AuthEnabled     *bool          `json:"auth_enabled"`
	Term            *uint64        `json:"term"`
	FirstIndex      *etcd.Index    `json:"first_index"`
	SnapshotIndex   *etcd.Index    `json:"snapshot_index"`
	ConsistentIndex *etcd.Index    `json:"consistent_index"`
	CommitIndex     *etcd.Index    `json:"commit_index"`
	LastIndex       *etcd.Index    `json:"last_index"`
	Revision        *etcd.Revision `json:"revision"`
	CompactRevision *etcd.Revision `json:"compact_revision"`
	DBSize          *int64         `json:"db_size"`
}

func (v *viewer) facts(ctx context.Context, opts source.ReadOptions) (*facts.Source, error) {
	if v.bundled != nil {
		return v.bundled.Facts, nil
	}
	c, err := v.source.Read(ctx, v.pool, opts)
	if err != nil {
		return nil, err
	}
	return facts.Of(c, opts.Depth)
}

// overview reads a few pages of the db and the last WAL segment, so that it is quick at any size.
func (v *viewer) overview(ctx context.Context) error {
	m, err := v.facts(ctx, source.ReadOptions{Depth: mvcc.Heads})
	if err == nil && m.WAL != nil && m.WAL.First < m.WAL.Segments[0].From && m.DB.IndexOrZero() < m.WAL.Segments[0].From {
		m, err = v.facts(ctx, source.ReadOptions{Depth: mvcc.Heads, WholeLog: true}) // the db lacks what earlier segments say
	}
	if err != nil {
		return err
	}
	self, _ := m.Self()
	snapshot, known := m.SnapshotIndex()
	o := overview{
		header:         v.header(),
		Kind:           m.Kind,
		Name:           jsonout.If(self.Name != "" && m.Kind.OfMember(), self.Name),
		ClusterVersion: jsonout.If(m.Version.Known(), m.Version),
		Members:        append([]etcd.Member{}, m.Membership.Members...),
		Alarms:         append([]etcd.Alarm{}, m.Alarms...),
		SnapshotIndex:  jsonout.If(known, snapshot),
	}
	if w := m.WAL; w.HasRecords() {
		o.MemberID, o.ClusterID, o.Term = jsonout.If(w.Member != 0, w.Member), jsonout.If(w.Cluster != 0, w.Cluster), &w.State.Term
		o.FirstIndex, o.CommitIndex, o.LastIndex = jsonout.If(w.First != 0, w.First), &w.State.Commit, &w.End.Index
	}
	if db := m.DB; db.IndexKnown() {
		o.ConsistentIndex, o.Revision, o.CompactRevision = &db.Index, jsonout.If(db.RevisionKnown(), db.Revision), &db.Compacted
		o.StorageVersion, o.AuthEnabled, o.DBSize = jsonout.If(db.StorageVersion != "", db.StorageVersion), &db.AuthEnabled, &db.Size
	}
	slices.SortStableFunc(o.Members, func(a, b etcd.Member) int { return strings.Compare(a.Name, b.Name) })
	if v.json() {
		return jsonout.Write(v.out, o)
	}
	v.printOverview(o, m)
	return nil
}

func (v *viewer) printOverview(o overview, m *facts.Source) {
	p := v.page
	if o.Kind == source.DataDir {
		p.Prose("", lineUp(o, m)+" This view is a quick one; `etcd-rescue diagnose` reads every page and record.")
		p.Gap()
	}
	rows := [][]string{sourceRow(o, m)}
	if o.Kind.OfMember() {
		member := fmt.Sprintf("%s, ID %s, of cluster %s, at term %s",
			orUnknown(o.Name), orUnknown(o.MemberID), orUnknown(o.ClusterID), orUnknown(o.Term))
		rows = append(rows, []string{"Member", member})
	}
	version := "cluster " + orUnknown(o.ClusterVersion)
	if o.StorageVersion != nil { // etcd records it from 3.6
		version += ", storage " + *o.StorageVersion
	}
	alarms := xslices.Map(o.Alarms, func(a etcd.Alarm) string { return fmt.Sprintf("%s (raised by %s)", a.Type, a.Member) })
	p.Table(append(rows,
		[]string{"Version", version},
		revisionRow(o.Revision, o.CompactRevision),
		[]string{"Alarms", cmp.Or(strings.Join(alarms, ", "), "none")},
		[]string{"Auth", ui.Either(o.AuthEnabled, "on", "off")},
	))
	p.Gap()
	p.Table(append([][]string{{"MEMBER", "ID", "ROLE", "PEER URLS", "CLIENT URLS"}}, xslices.Map(o.Members, memberRow)...))
	p.Gap()
	p.Table(picture(o))
}

// orUnknown shows a value inside a sentence, where a dash would not be understood.
func orUnknown[T any](value *T) string {
	if value == nil {
		return "unknown"
	}
	return fmt.Sprint(*value)
}

func sourceRow(o overview, m *facts.Source) []string {
	traits := append([]string{string(o.Kind)}, m.Wrappers...)
	if m.Carved {
		traits = append(traits, "carved")
	}
	return []string{"Source", fmt.Sprintf("%s (%s)", o.Source, strings.Join(traits, ", "))}
}

func revisionRow(revision, compacted *etcd.Revision) []string {
	if compacted == nil {
		return []string{"Revision", orUnknown(revision)}
	}
	return []string{"Revision", fmt.Sprintf("%s, compacted at %d", orUnknown(revision), *compacted)}
}

func memberRow(m etcd.Member) []string {
	role := "voter"
	if m.Learner {
		role = "learner"
	}
	return ui.Row(cmp.Or(m.Name, "(never started)"), m.ID, role, strings.Join(m.PeerURLs, ","), strings.Join(m.ClientURLs, ","))
}

const pictureWidth = 50

// picture draws the indices on one axis. Indices that differ get different columns, however close they are.
func picture(o overview) [][]string {
	marks := []struct {
		label string
		index *etcd.Index
	}{
		{"first WAL entry", o.FirstIndex}, {"raft snapshot", o.SnapshotIndex}, {"consistent index (db)", o.ConsistentIndex},
		{"commit", o.CommitIndex}, {"last WAL entry", o.LastIndex},
	}
	var known []etcd.Index
	for _, mark := range marks {
		if mark.index != nil {
			known = append(known, *mark.index)
		}
	}
	slices.Sort(known)
	known = slices.Compact(known)
	column := func(index etcd.Index) int {
		span := float64(max(known[len(known)-1]-known[0], 1))
		return int(float64(index-known[0])/span*float64(pictureWidth-len(known))) + slices.Index(known, index)
	}
	var rows [][]string
	for _, mark := range marks {
		axis := []byte(strings.Repeat(" ", pictureWidth))
		if o.FirstIndex != nil && o.LastIndex != nil {
			copy(axis[column(*o.FirstIndex):], strings.Repeat("-", max(0, column(*o.LastIndex)-column(*o.FirstIndex)+1)))
		}
		if mark.index != nil {
			axis[column(*mark.index)] = '#'
		}
		if mark.index != nil || o.Kind == source.DataDir {
			rows = append(rows, []string{mark.label, fmt.Sprintf("%10s", ui.Or(mark.index)), strings.TrimRight(string(axis), " ")})
		}
	}
	return rows
}

func lineUp(o overview, m *facts.Source) string {
	switch applied := o.ConsistentIndex; {
	case applied == nil:
		return "The db is missing or cannot be read."
	case o.LastIndex == nil:
		return "There is no WAL."
	case o.SnapshotIndex != nil && *applied < *o.SnapshotIndex:
		if m.SnapDB(*o.SnapshotIndex) != nil {
			return "The db is behind the raft snapshot, but the leader's db is here to replace it."
		}
		return "The db is behind the raft snapshot, which it must never be."
	case *applied > *o.LastIndex:
		return "The db is ahead of the log, which it must never be."
	case *o.CommitIndex > *o.LastIndex:
		return "The commit index is past the end of the log, which it must never be."
	case *applied < *o.LastIndex:
		return "The indices line up. The db trails the log by " + prose.Count(int(*o.LastIndex-*applied), "entry") + ", as it may."
	}
	return "The indices line up."
}
