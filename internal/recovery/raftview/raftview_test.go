package raftview

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/snap"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
)

func voter(id etcd.ID) etcd.Member { return at(etcd.Member{ID: id}, id) }

func learner(id etcd.ID) etcd.Member { return at(etcd.Member{ID: id, Learner: true}, id) }

// at moves a member to the peer URL that goes with another ID.
func at(m etcd.Member, host etcd.ID) etcd.Member {
	m.PeerURLs = []string{host.String()}
	return m
}

func voters(ids ...etcd.ID) etcd.ConfState { return etcd.ConfState{Voters: ids} }

// show writes a member as its ID, then L for a learner, @ and any unusual URL, and = and any name. Removed ones get a minus.
func show(members etcd.Membership) string {
	var words []string
	for _, m := range members.Members {
		word := m.ID.String()
		if m.Learner {
			word += "L"
		}
		if !slices.Equal(m.PeerURLs, voter(m.ID).PeerURLs) {
			word += "@" + strings.Join(m.PeerURLs, ",")
		}
		if m.Name != "" {
			word += "=" + m.Name
		}
		words = append(words, word)
	}
	for _, id := range members.Removed {
		words = append(words, "-"+id.String())
	}
	return strings.Join(words, " ")
}

// file adds something to a source of member 1. Every entry and snapshot is of term 2.
type file func(*view)

func entries(first, last etcd.Index) file {
	return func(v *view) {
		v.log.Member = 1
		for i := first; i <= last; i++ {
			v.log.Entries = append(v.log.Entries, wal.Entry{Index: i, Term: 2})
		}
	}
}

func change(index etcd.Index, kind wal.Change, m etcd.Member) file {
	return func(v *view) { v.changes = append(v.changes, wal.ConfChange{Index: index, Change: kind, Member: m}) }
}

// removal is one as it is logged, with request ID 0 for --force-new-cluster's.
func removal(index etcd.Index, id etcd.ID, request uint64) file {
	payload := protowire.AppendVarint([]byte{1 << 3}, request)
	payload = protowire.AppendVarint(append(payload, 2<<3, 1, 3<<3), uint64(id))
	return func(v *view) { v.addChange(index, payload) }
}

func publishes(index etcd.Index, id etcd.ID, name string) file {
	return func(v *view) { v.published = append(v.published, publication{index, etcd.Member{ID: id, Name: name}}) }
}

func marker(index etcd.Index, conf etcd.ConfState) file {
	return func(v *view) {
		v.log.SnapshotRecords = append(v.log.SnapshotRecords, wal.SnapshotRecord{Index: index, Term: 2, ConfState: conf})
	}
}

func snapFile(index etcd.Index, conf etcd.ConfState, listed ...etcd.Member) file {
	var members []string
	for _, m := range listed {
		value, _ := json.Marshal(string(m.Encode()))
		members = append(members, fmt.Sprintf(`"%s":{"Children":{"raftAttributes":{"Value":%s}}}`, m.ID, value))
	}
	store := `{"Root":{"Children":{"0":{"Children":{"members":{"Children":{` + strings.Join(members, ",") + `}}}}}}}`
	return func(v *view) {
		v.snaps = append(v.snaps, snap.Snapshot{Index: index, Term: 2, ConfState: conf, Store: snap.Store(store)})
	}
}

func db(minor int, index etcd.Index, conf etcd.ConfState, bucket ...etcd.Member) file {
	return func(v *view) {
		v.db = stored{index, 2, etcd.Latest(minor), etcd.Membership{Members: bucket}, conf, true}
	}
}

func TestEras(t *testing.T) {
	var none etcd.ConfState
	one, two, three := voter(1), voter(2), voter(3)
	for _, test := range []struct {
		name  string
		files []file
		want  string
		// latest is given where it is not the last era's.
		latest string
	}{{
		name: "grown by a learner, whatever the bucket says",
		files: []file{
			entries(1, 20), change(1, wal.AddMember, one), change(5, wal.AddMember, learner(2)), publishes(7, 2, "b"),
			change(9, wal.PromoteMember, etcd.Member{ID: 2}), db(5, 20, none, one, learner(2)),
		},
		want: "1 to 4: 1; 5 to 8: 1 2L=b; 9 to 20: 1 2=b",
	}, {
		name: "refused changes start no era, and a reset's removal admits no learner",
		files: []file{
			entries(1, 20), change(1, wal.AddMember, one), change(3, wal.AddMember, at(two, 1)),
			change(5, wal.AddMember, learner(3)), change(6, wal.AddMember, learner(4)), removal(10, 3, 0), removal(11, 4, 0),
		},
		want: "1 to 4: 1; 5 to 9: 1 3L; 10 to 20: 1 -3",
	}, {
		name: "a client's removal shows that a second learner got in",
		files: []file{
			entries(1, 20), change(1, wal.AddMember, one), change(5, wal.AddMember, learner(3)),
			change(6, wal.AddMember, learner(4)), removal(11, 4, 77),
		},
		want: "1 to 4: 1; 5: 1 3L; 6 to 10: 1 3L 4L; 11 to 20: 1 3L -4",
	}, {
		name: "a snapshot holds back to the last change before it",
		files: []file{
			entries(100, 200), change(120, wal.AddMember, two), marker(150, none), snapFile(150, voters(1, 2), one, two),
			change(200, wal.AddMember, three),
		},
		want: "120 to 199: 1 2; 200: 1 2 3",
	}, {
		name:   "a gap ends what is known",
		files:  []file{entries(1, 10), entries(15, 20), change(1, wal.AddMember, one), change(17, wal.AddMember, two)},
		want:   "1 to 10: 1",
		latest: "1 2",
	}, {
		name: "a marker after a gap anchors again, with URLs from the db",
		files: []file{
			entries(1, 10), entries(51, 60), change(1, wal.AddMember, one), change(2, wal.AddMember, three),
			marker(50, voters(2, 1, 4)), db(5, 55, none, one, learner(2), three),
		},
		want: "1: 1; 2 to 10: 1 3; 50 to 60: 1 2 4@ -3",
	}, {
		name: "a snapshot overrules the changes that led to it",
		files: []file{
			entries(1, 20), change(1, wal.AddMember, one), change(5, wal.AddMember, two), change(8, wal.AddMember, three),
			marker(10, voters(1, 3)),
		},
		want: "1 to 4: 1; 8 to 20: 1 3 -2",
	}, {
		name: "zombies in a snapshot's v2 store are no members, and keep a newcomer out",
		files: []file{
			entries(100, 200), marker(150, voters(1)), snapFile(150, voters(1), one, at(voter(8), 1), voter(9)),
			change(160, wal.AddMember, at(two, 9)), db(6, 200, none, one, at(voter(8), 1), voter(9)),
		},
		want: "99 to 200: 1",
	}, {
		name: "snapshots from before a restore do not count",
		files: []file{
			entries(1, 20), change(1, wal.AddMember, one), marker(1, voters(1)),
			snapFile(10, voters(1, 2), one, two), snapFile(500, voters(1, 2), one, two),
		},
		want: "1 to 20: 1",
	}, {
		name:  "nor do they once the log is purged",
		files: []file{entries(100, 120), marker(110, voters(1)), snapFile(50, voters(1, 2), one, two), db(5, 120, none, one)},
		want:  "99 to 120: 1",
	}, {
		name:   "the end of a log alone, with a snapshot far behind",
		files:  []file{entries(100, 120), snapFile(50, voters(1), one), db(4, 120, none, one, two, at(voter(8), 1))},
		want:   "50: 1",
		latest: "1 2",
	}, {
		name:   "a db of 3.6 that a snapshot contradicts",
		files:  []file{entries(100, 120), snapFile(50, voters(1), one), db(6, 120, none, one, two)},
		want:   "50: 1",
		latest: "1 2",
	}, {
		name:   "a db from another cluster",
		files:  []file{entries(100, 120), db(6, 110, voters(2), two)},
		latest: "2",
	}, {
		name:  "a backup of 3.6",
		files: []file{db(6, 70, none, one, learner(2))},
		want:  "70: 1 2L",
	}, {
		name:  "a backup of 3.6 whose confState is from before a restore",
		files: []file{db(6, 70, voters(1, 8, 9), one)},
		want:  "70: 1",
	}, {
		name:   "a backup of 3.6 with two members at one URL",
		files:  []file{db(6, 70, none, one, at(two, 1))},
		latest: "1 2@1",
	}, {
		name:   "a backup of 3.6 with members that raft may not know",
		files:  []file{db(6, 70, voters(1), one, two)},
		latest: "1 2",
	}, {
		name:  "a backup of 3.5 whose confState names the same members",
		files: []file{db(5, 70, voters(1, 2), one, learner(2))},
		want:  "70: 1 2",
	}, {
		name:   "a backup of 3.5 whose confState names others",
		files:  []file{db(5, 70, voters(8, 9), one, learner(2))},
		latest: "1 2L",
	}, {
		name:   "a backup of 3.4",
		files:  []file{db(4, 70, none, one)},
		latest: "1",
	}} {
		t.Run(test.name, func(t *testing.T) {
			v := &view{log: &wal.Log{}, logged: logged{admitted: map[etcd.ID]bool{}}}
			for _, add := range test.files {
				add(v)
			}
			eras := v.eras()
			var shown []string
			for _, era := range eras {
				shown = append(shown, fmt.Sprintf("%s: %s", era.Span, show(era.Membership)))
			}
			if got := strings.Join(shown, "; "); got != test.want {
				t.Fatalf("the eras are %q, want %q", got, test.want)
			}
			if test.latest == "" {
				test.latest = show(eras[len(eras)-1].Membership)
			}
			if got := show(v.latest(eras)); got != test.latest {
				t.Errorf("the latest members are %q, want %q", got, test.latest)
			}
		})
	}
}
