package facts_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/bolt"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kine"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// member is a sound single member, with a raft snapshot at 100 and entries 1 to 150.
func member() *facts.Source {
	m := &facts.Source{Header: source.Header{Kind: source.DataDir}}
	m.DB = &facts.DB{Size: 8192, Metas: [2]bolt.Meta{{Valid: true}, {Valid: true}}, Index: 140, Revision: 70, LastRow: 70}
	m.DB.Allocated, m.DB.InUse = 8192, 4096
	m.Membership.Members = []etcd.Member{{ID: 1, Name: "m1"}}
	m.Snaps = []facts.Snap{{Index: 100}}
	m.WAL = &facts.WAL{First: 1, End: wal.Position{Index: 150, Term: 2}, Runs: []etcd.Span{{First: 1, Last: 150}}}
	m.WAL.Member, m.WAL.State.Commit = 1, 145
	m.WAL.Segments, m.WAL.SnapshotRecords = []wal.Segment{{Size: 64 << 20, Used: 1000}}, []wal.SnapshotRecord{{Index: 100}}
	return m
}

type change func(*facts.Source)

func (c change) member() *facts.Source {
	m := member()
	c(m)
	return m
}

func unchanged(*facts.Source) {}

func backup(then change) change {
	return func(m *facts.Source) {
		m.Kind, m.WAL, m.Snaps = source.Backup, nil, nil
		then(m)
	}
}

// table makes the source a kine database of ten pages, two of them free, that has given out two ids past its last row.
func table(then func(*kine.Facts)) change {
	return func(m *facts.Source) {
		f := kine.Facts{Revision: 70, Sequence: 72, Markers: 1}
		f.PageSize, f.Pages, f.Present, f.Free, f.Log.Size = 4096, 10, 10, 2, 100
		then(&f)
		*m = facts.Source{Header: source.Header{Kind: source.Kine}, Kine: &facts.Kine{Facts: f}}
	}
}

func holeAtEnd(m *facts.Source) { m.DB.Holes = []mvcc.Hole{{Before: mvcc.End}} }

func TestEitherStoreAnswersTheSameQuestions(t *testing.T) {
	type answers struct {
		known, readable, sound bool
		top                    etcd.Revision
		size, allocated, inUse int64
	}
	for name, c := range map[string]struct {
		change change
		want   answers
	}{
		"a member":          {unchanged, answers{true, true, true, 70, 9192, 8192, 4096}},
		"without a db":      {func(m *facts.Source) { m.DB = nil }, answers{size: 1000}},
		"with a spare db":   {func(m *facts.Source) { m.SpareDBs = []facts.DB{{Size: 8}} }, answers{true, true, true, 70, 9200, 8192, 4096}},
		"a damaged backup":  {backup(holeAtEnd), answers{false, false, false, 70, 8192, 8192, 4096}},
		"kine":              {table(func(*kine.Facts) {}), answers{true, true, true, 72, 41060, 40960, 32768}},
		"kine without rows": {table(func(f *kine.Facts) { f.Damaged, f.Unreadable = 1, 2 }), answers{false, false, false, 72, 41060, 40960, 32768}},
	} {
		m := c.change.member()
		got := answers{readable: m.RowsReadable(), sound: m.StoreSound(), top: m.TopRevision(), size: m.DataSize()}
		got.allocated, got.inUse = m.StoreSpace()
		var revision etcd.Revision
		if revision, got.known = m.StoreRevision(); got != c.want || got.known && revision != 70 {
			t.Errorf("%s: got %+v at revision %d, want %+v", name, got, revision, c.want)
		}
	}
}

func TestTroubled(t *testing.T) {
	for name, c := range map[string]struct {
		change change
		want   bool
	}{
		"a sound member":          {unchanged, false},
		"no db":                   {func(m *facts.Source) { m.DB = nil }, true},
		"no WAL":                  {func(m *facts.Source) { m.WAL = nil }, true},
		"a bad meta page":         {func(m *facts.Source) { m.DB.Metas[1].BadHeader = true }, true},
		"a short db":              {func(m *facts.Source) { m.DB.Size = 4096 }, true},
		"damage in the log":       {func(m *facts.Source) { m.WAL.Damage = []wal.Damage{{}} }, true},
		"CORRUPT":                 {func(m *facts.Source) { m.Alarms = []etcd.Alarm{{Type: etcd.Corrupt}} }, true},
		"NOSPACE":                 {func(m *facts.Source) { m.Alarms = []etcd.Alarm{{Type: etcd.NoSpace}} }, false},
		"a db at odds":            {func(m *facts.Source) { m.DB.AtOdds = true }, true},
		"keys without a lease":    {func(m *facts.Source) { m.DB.Keys = &facts.Keys{Orphans: 1} }, true},
		"a db at the log's end":   {func(m *facts.Source) { m.DB.Index = 150 }, false},
		"a db past it":            {func(m *facts.Source) { m.DB.Index = 151 }, true},
		"a commit index past it":  {func(m *facts.Source) { m.WAL.State.Commit = 151 }, true},
		"a log that follows on":   {func(m *facts.Source) { m.WAL.Runs[0].First = 141 }, false},
		"a gap after the db":      {func(m *facts.Source) { m.WAL.Runs[0].First = 142 }, true},
		"a later .snap":           {func(m *facts.Source) { m.Snaps[0].Index = 141 }, true},
		"a later snapshot record": {func(m *facts.Source) { m.WAL.SnapshotRecords[0].Index = 141 }, true},
		"a sound backup":          {backup(unchanged), false},
		"a backup with a hole":    {backup(holeAtEnd), true},
		"sound kine":              {table(func(*kine.Facts) {}), false},
		"kine with absent ids":    {table(func(f *kine.Facts) { f.Absent = 1 }), true},
	} {
		if got := c.change.member().Troubled(); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestSingleMember(t *testing.T) {
	removalAt := func(index etcd.Index) change {
		return func(m *facts.Source) { m.WAL.ConfChanges = []wal.ConfChange{{Index: index, Change: wal.RemoveMember}} }
	}
	for name, c := range map[string]struct {
		change change
		want   bool
	}{
		"the only member":        {unchanged, true},
		"without its WAL":        {func(m *facts.Source) { m.WAL = nil }, true},
		"one of two":             {func(m *facts.Source) { m.Membership.Members = []etcd.Member{{ID: 1}, {ID: 2}} }, false},
		"not the one listed":     {func(m *facts.Source) { m.WAL.Member = 2 }, false},
		"a committed removal":    {removalAt(145), true},
		"an uncommitted removal": {removalAt(146), false},
		"an applied removal":     {func(m *facts.Source) { removalAt(146)(m); m.DB.Index = 146 }, true},
	} {
		if got := c.change.member().SingleMember(); got != c.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestAMemberWithoutAWALIsFoundByItsNodesName(t *testing.T) {
	m := member()
	m.WAL, m.Membership.Members = nil, append(m.Membership.Members, etcd.Member{ID: 2, Name: "m2"})
	if self, found := m.Self(); found {
		t.Errorf("with no node, got %v", self)
	}
	m.Node = &distro.Node{Name: "m2"}
	if self, _ := m.Self(); self.ID != 2 {
		t.Errorf("got %v, want m2", self)
	}
}

func TestSnapshotIndex(t *testing.T) {
	for name, c := range map[string]struct {
		change change
		want   etcd.Index
		known  bool
	}{
		"recorded in both":     {unchanged, 100, true},
		"a later file":         {func(m *facts.Source) { m.Snaps[0].Index = 145 }, 145, true},
		"an uncommitted file":  {func(m *facts.Source) { m.Snaps[0].Index = 146 }, 100, true},
		"a damaged later file": {func(m *facts.Source) { m.Snaps[0] = facts.Snap{Index: 120, Damage: "it is empty"} }, 100, true},
		"only a file":          {func(m *facts.Source) { m.WAL, m.Snaps[0].Index = nil, 146 }, 146, true},
		"none yet":             {func(m *facts.Source) { m.Snaps, m.WAL.SnapshotRecords = nil, nil }, 0, true},
		"a backup":             {backup(unchanged), 0, false},
	} {
		if got, known := c.change.member().SnapshotIndex(); got != c.want || known != c.known {
			t.Errorf("%s: got %d, %t", name, got, known)
		}
	}
}

func TestUsable(t *testing.T) {
	short := func(m *facts.Source) { m.DB.Size = 4096 }
	for name, c := range map[string]struct {
		change change
		usable bool
		fault  string
	}{
		"a sound backup":      {backup(unchanged), true, ""},
		"a short backup":      {backup(short), false, "has 4096 of 8192 bytes"},
		"a member's short db": {short, true, ""},
		"a wrong checksum":    {backup(func(m *facts.Source) { m.DB.Checksum = source.BadChecksum }), false, "checksum does not match"},
		"a cut archive":       {func(m *facts.Source) { m.Cut = "cut" }, false, "cut"},
		"a running member":    {func(m *facts.Source) { m.Holder = &source.Holder{} }, false, ""},
	} {
		m := c.change.member()
		if fault := m.CopyDamage(); m.Usable() != c.usable || !strings.Contains(fault, c.fault) || c.fault == "" && fault != "" {
			t.Errorf("%s: got %t, %q", name, m.Usable(), fault)
		}
	}
}

func TestLatestRanksLogsByTermAndThenIndex(t *testing.T) {
	longer, laterTerm, unlisted := member(), member(), member()
	longer.WAL.End.Index, laterTerm.WAL.End.Term = 900, 3
	unlisted.WAL.End.Term, unlisted.Membership.Members = 9, nil
	for i, c := range []struct {
		of   []*facts.Source
		want *facts.Source
	}{
		{[]*facts.Source{member(), longer}, longer},
		{[]*facts.Source{laterTerm, longer, unlisted}, laterTerm},
		{[]*facts.Source{backup(unchanged).member(), unlisted}, nil},
	} {
		if got := facts.Latest(c.of); got != c.want {
			t.Errorf("case %d: got source %d", i, slices.Index(c.of, got))
		}
	}
}

func TestPrefix(t *testing.T) {
	for _, c := range []struct {
		key   string
		depth int
		want  string
	}{
		{"/registry/pods/ns/name", 0, "/registry/pods/"},
		{"/registry/example.com/widgets/ns/name", 0, "/registry/example.com/widgets/"},
		{"/registry/services/specs/ns/name", 0, "/registry/services/specs/"},
		{"/registry/example.com/widgets/ns/name", 2, "/registry/example.com/"},
		{"a/b", 5, "a/"},
		{"/top", 0, "/"},
		{"bare", 1, ""},
	} {
		if got := string(facts.Prefix([]byte(c.key), c.depth)); got != c.want {
			t.Errorf("%s at depth %d: got %q, want %q", c.key, c.depth, got, c.want)
		}
	}
}

func TestKeysOf(t *testing.T) {
	im := mvcc.Empty(mvcc.NewPool(""))
	put := func(key string, like mvcc.Row) int64 {
		row, err := im.Pool.Put(like, []byte(key), []byte("value"))
		if err != nil {
			t.Fatal(err)
		}
		im.Rows = append(im.Rows, row)
		return int64(row.Size)
	}
	history := put("/a/x/1", mvcc.Row{Main: 2, Create: 2, Version: 1}) + put("/a/x/2", mvcc.Row{Main: 3, Create: 3, Version: 1})
	history += put("/a/x/1", mvcc.Row{Main: 4, Tombstone: true}) + put("/a/x/2", mvcc.Row{Main: 4, Sub: 1, Tombstone: true})
	live := put("/a/y/1", mvcc.Row{Main: 5, Create: 5, Version: 1, Lease: 7})
	k := facts.KeysOf(im)
	if want := []facts.Usage{{Prefix: "/a/x/", History: history}, {Prefix: "/a/y/", Keys: 1, Live: live}}; !slices.Equal(k.Space, want) {
		t.Errorf("got the space %v, want %v", k.Space, want)
	}
	if k.Keys != 1 || k.Orphans != 1 || k.Purge.Revision != 4 || k.Purge.Keys != 2 {
		t.Errorf("got %+v, want one key, without its lease, and two deleted at revision 4", k)
	}
}
