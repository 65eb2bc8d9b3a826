package carve

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/jsonout"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/carve/disk"
	"github.com/etcdrescue/etcd-rescue/internal/carve/pages"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

func (d *dbFacts) index() etcd.Index {
	if d == nil || d.Index == nil {
		return 0
	}
	return *d.Index
}

// pair moves into each member's folder the newest db that its log wrote, and returns the dbs that are left. Nothing in
// a db says which member of the cluster had it, so among equals it goes by the log's end, and then by the place on the disk.
func pair(dbs []*part) (left []*part, err error) {
	slices.SortStableFunc(dbs, func(a, b *part) int {
		return cmp.Or(cmp.Compare(b.db.index(), a.db.index()), cmp.Compare(b.db.Revision, a.db.Revision), cmp.Compare(b.db.Keys, a.db.Keys))
	})
	for _, p := range dbs {
		free := slices.DeleteFunc(slices.Clone(p.db.fits), func(m *part) bool { return m.db != nil })
		if len(free) == 0 {
			left = append(left, p)
			continue
		}
		lag := func(m *part) int64 { return disk.Distance(int64(m.log.Last().Index), int64(p.db.index())) }
		m := slices.MinFunc(free, func(a, b *part) int {
			return cmp.Or(cmp.Compare(lag(a), lag(b)), cmp.Compare(disk.Distance(a.offset, p.offset), disk.Distance(b.offset, p.offset)))
		})
		if err := os.Rename(p.path, filepath.Join(m.path, "db")); err != nil {
			return nil, err
		}
		m.db = p.db
	}
	return left, nil
}

// cluster is the ID of the part's cluster, or 0. A db by itself goes by the logs that wrote it, or else by its members.
func (p *part) cluster(members []*part) etcd.ID {
	if p.log != nil {
		return p.log.Cluster
	}
	for _, m := range p.db.fits {
		if m.log.Cluster != 0 {
			return m.log.Cluster
		}
	}
	for _, m := range members {
		if _, listed := p.db.members.Find(m.log.Member); listed {
			return m.log.Cluster
		}
	}
	return 0
}

// describe gives a part its place among the others, relative to their folder.
func (p *part) describe(members []*part) Source {
	cluster := p.cluster(members)
	s := Source{
		Cluster: jsonout.If(cluster != 0, cluster), Started: jsonout.If(!p.started.IsZero(), p.started),
		Entries: []etcd.Span{}, Inferred: []string{}, Dropped: []string{}, part: p,
	}
	if p.db != nil {
		s.DB, s.Inferred, s.Dropped = &p.db.DB, keysOf(p.db.doubts.Inferred), keysOf(p.db.doubts.Dropped)
	}
	switch {
	case p.log == nil:
		s.Path = fmt.Sprint("db-at-revision-", p.db.Revision)
	case p.log.Member == 0:
		s.Path = fmt.Sprint("log-from-entry-", p.log.First())
	default:
		s.Path, s.Member = "member-"+p.log.Member.String(), &p.log.Member
		if p.db != nil {
			self, _ := p.db.members.Find(p.log.Member)
			s.Name = jsonout.If(self.Name != "", self.Name)
		}
	}
	if p.log != nil {
		s.Entries = append(s.Entries, p.log.Runs()...)
	}
	folder := "cluster-unknown"
	if cluster != 0 {
		folder = "cluster-" + cluster.String()
	}
	s.Path = filepath.Join(folder, s.Path)
	return s
}

func keysOf(rows []pages.Row) []string {
	keys := append([]string{}, xslices.Map(rows, func(row pages.Row) string { return row.Key })...)
	slices.Sort(keys)
	return slices.Compact(keys)
}

// reach is the last index that the part holds.
func (p *part) reach() etcd.Index {
	if p.log == nil {
		return p.db.index()
	}
	return max(p.db.index(), p.log.Last().Index)
}

// arrange moves the parts to their places in dir, and lists them newest first, with the logs before the lone dbs.
func arrange(dir string, members, dbs []*part) (sources []Source, err error) {
	parts := slices.Concat(members, dbs)
	slices.SortStableFunc(parts, func(a, b *part) int {
		return cmp.Or(b.started.Compare(a.started), cmp.Compare(b.reach(), a.reach()))
	})
	named := map[string]int{}
	for _, p := range parts {
		s := p.describe(members)
		if named[s.Path]++; named[s.Path] > 1 {
			s.Path = fmt.Sprint(s.Path, "-", named[s.Path])
		}
		s.Path = filepath.Join(dir, s.Path)
		if err := os.MkdirAll(filepath.Dir(s.Path), 0o700); err != nil {
			return nil, err
		}
		if err := os.Rename(p.path, s.Path); err != nil {
			return nil, err
		}
		sources = append(sources, s)
	}
	return sources, nil
}
