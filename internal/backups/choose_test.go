package backups_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
)

var start = time.Date(2024, 3, 1, 0, 0, 0, 0, time.UTC)

func hour(n int) time.Time { return start.Add(time.Duration(n) * time.Hour) }

// shelf is hourly backups, the oldest first. It counts the reads.
type shelf struct {
	all     []*backups.Backup
	glances bool
	reads   int
	failAt  string
}

// newShelf takes a letter for each backup: a or b for a sound one of that cluster, x for a damaged one of a, e for an empty one.
func newShelf(story string, name func(int) string) *shelf {
	s := &shelf{}
	for i, letter := range story {
		b := &backups.Backup{Status: backups.Sound, Revision: etcd.Revision(100 * (i + 1)), Keys: 50, Lasting: 50, LastTime: hour(i)}
		b.Entry = backups.Entry{Source: name(i), Path: name(i), Size: 1, Modified: hour(i)}
		b.First, b.FirstTime, b.Lineage.UID = b.Revision-10, hour(i).Add(-5*time.Minute), string(letter)
		b.Lineage.Rows = []facts.Sample{{Sum: uint32(letter)}}
		switch letter {
		case 'x':
			b.Status, b.Why, b.Lineage = backups.Damaged, "rot", backups.Lineage{UID: "a", Partial: true}
		case 'e':
			b.Status, b.Why, b.Lineage, b.Revision = backups.Empty, "no keys", backups.Lineage{}, 1
		}
		s.all = append(s.all, b)
	}
	return s
}

func timed(i int) string    { return hour(i).Format("etcd-20060102T150405Z.db") }
func numbered(i int) string { return fmt.Sprintf("etcd-%d.db", i) }

func (s *shelf) find(e backups.Entry) *backups.Backup {
	return s.all[slices.IndexFunc(s.all, func(b *backups.Backup) bool { return b.Source == e.Source })]
}

var errLost = errors.New("the connection was lost")

func (s *shelf) Read(e backups.Entry) (*backups.Backup, error) {
	if s.reads++; e.Source == s.failAt {
		return nil, errLost
	}
	return s.find(e), nil
}

func (s *shelf) Revision(e backups.Entry) (revision etcd.Revision, _ error) {
	if s.glances {
		revision = s.find(e).Revision
	}
	return revision, nil
}

func (*shelf) UID(backups.Entry) (string, error)     { return "", nil }
func (*shelf) Joins(*backups.Backup) (bool, error)   { return true, nil }
func (*shelf) Lacks(*backups.Backup) (string, error) { return "", nil }

func (s *shelf) folder(members ...string) backups.Folder {
	return backups.Folder{
		Name: "folder", Reader: s, Entries: xslices.Map(s.all, func(b *backups.Backup) backups.Entry { return b.Entry }),
		Members: xslices.Map(members, func(uid string) backups.Lineage { return backups.Lineage{UID: uid} }),
	}
}

func TestChoiceAndWhatItCosts(t *testing.T) {
	a := func(n int) string { return strings.Repeat("a", n) }
	for _, c := range []struct {
		name, story   string
		members       []string
		need          backups.Need
		taken         []int
		passed, reads int
	}{
		{"all sound, with a member", a(48), []string{"a"}, backups.Need{}, []int{47}, 0, 1},
		{"all sound", a(48), nil, backups.Need{}, []int{47}, 0, 2},
		{"four bad, with a member", a(44) + "bexx", []string{"a"}, backups.Need{}, []int{43}, 4, 5},
		{"four bad", a(44) + "bexx", nil, backups.Need{}, []int{43}, 4, 6},
		{"the stranger is newest", a(44) + "xxeb", nil, backups.Need{}, []int{43}, 4, 6},
		{"only five", "abexx", nil, backups.Need{}, []int{0}, 4, 5},
		{"another cluster since", a(45) + "bbb", nil, backups.Need{}, []int{44}, 3, 48},
		{"another cluster before", "bbb" + a(45), nil, backups.Need{}, []int{47}, 0, 48},
		{"a stray at the start", "b" + a(47), nil, backups.Need{}, []int{47}, 0, 4},
		{"the member's are the fewer", "bb" + a(8), []string{"b"}, backups.Need{}, []int{1}, 8, 9},
		{"a time", a(48), []string{"a"}, backups.Need{At: backups.Point{Time: hour(14).Add(5 * time.Minute)}}, []int{14, 15}, 0, 2},
		{"a time that the next one holds", a(48), []string{"a"}, backups.Need{At: backups.Point{Time: hour(15).Add(-time.Minute)}, Later: backups.OrNext}, []int{15}, 0, 2},
		{"a time after a bad one", a(14) + "x" + a(33), []string{"a"}, backups.Need{At: backups.Point{Time: hour(14).Add(5 * time.Minute)}}, []int{13, 15}, 1, 3},
		{"a revision", a(48), []string{"a"}, backups.Need{At: backups.Point{Revision: 1550}}, []int{14, 15}, 0, 6},
		{"since a revision", a(6), []string{"a"}, backups.Need{At: backups.Point{Revision: 450}, Later: backups.AllLater}, []int{3, 4, 5}, 0, 4},
	} {
		s := newShelf(c.story, timed)
		choice, err := backups.Choose(s.folder(c.members...), c.need)
		taken := xslices.Map(choice.Taken, func(b *backups.Backup) int { return slices.Index(s.all, b) })
		if err != nil || !slices.Equal(taken, c.taken) || len(choice.PassedOver) != c.passed || s.reads > c.reads {
			t.Errorf("%s: took %v, passed over %d, read %d, %v; want %v, %d, %d", c.name, taken, len(choice.PassedOver), s.reads, err, c.taken, c.passed, c.reads)
		}
	}
}

func TestNoChoiceIsMadeOnAGuess(t *testing.T) {
	if _, err := backups.Choose(newShelf("aabb", timed).folder(), backups.Need{}); !errs.IsRefusal(err) {
		t.Errorf("two backups each of two clusters gave %v", err)
	}
	s := newShelf("aaaa", timed)
	s.failAt = timed(3)
	if _, err := backups.Choose(s.folder("a"), backups.Need{}); !errors.Is(err, errLost) {
		t.Errorf("a newest backup that could not be fetched gave %v", err)
	}
	// The cluster has started empty, and been backed up since. Its backups are the more, or it is in the place.
	for story, places := range map[string][]string{"aabbb": nil, "aaaab": {"b"}} {
		s = newShelf(story, timed)
		for _, b := range s.all[strings.IndexByte(story, 'b'):] {
			b.Lasting = 3
		}
		folder := s.folder(places...)
		folder.Alone = true
		if _, err := backups.Choose(folder, backups.Need{}); !errs.IsRefusal(err) {
			t.Errorf("%s gave %v", story, err)
		}
		if l, err := backups.List(folder); err != nil || !slices.ContainsFunc(l.Backups, func(b backups.Listed) bool { return b.Larger != nil }) {
			t.Errorf("the listing of %s flags nothing: %v", story, err)
		}
	}
}

// Two clusters that run at once save into one folder, each under its own name.
func TestClustersSideBySide(t *testing.T) {
	for story, want := range map[string]int{"aaaaaaababababab": 14, "abababab": -1} {
		s := newShelf(story, func(i int) string { return string(story[i]) + "/" + timed(i) })
		choice, err := backups.Choose(s.folder(), backups.Need{})
		if want < 0 && !errs.IsRefusal(err) || want >= 0 && (err != nil || choice.Taken[0] != s.all[want] || choice.Others != 5) {
			t.Errorf("%s gave %+v, %v", story, choice, err)
		}
	}
}

// A member that is cut off goes on saving what it had, and its name may be the last of each round.
func TestAStaleServerIsNotTakenForItsName(t *testing.T) {
	for _, glances := range []bool{false, true} {
		s := newShelf(strings.Repeat("a", 24), func(i int) string { return fmt.Sprintf("etcd-snapshot-cp%d-%d", i%3+1, hour(i/3).Unix()+int64(i%3)) })
		for i, b := range s.all {
			if b.Modified, b.LastTime = hour(i/3), hour(i/3); i%3 == 2 {
				b.Revision, b.LastTime = 50, hour(-1)
			}
		}
		s.glances = glances
		choice, err := backups.Choose(s.folder("a"), backups.Need{})
		if err != nil || choice.Taken[0] != s.all[22] || s.reads > 2 {
			t.Errorf("took %+v after %d reads, %v", choice.Taken, s.reads, err)
		}
	}
}

// One clock alone does not outweigh the revisions, and a restore under the old token shows in the index.
func TestWhichOfTwoIsNewer(t *testing.T) {
	for name, c := range map[string]struct {
		change func(lower, higher *backups.Backup)
		want   bool
	}{
		"as they were saved":   {func(_, _ *backups.Backup) {}, false},
		"a stamp that is late": {func(lower, _ *backups.Backup) { lower.LastTime = hour(9) }, false},
		"a file that is late":  {func(lower, _ *backups.Backup) { lower.Modified = hour(9) }, false},
		"both late":            {func(lower, _ *backups.Backup) { lower.LastTime, lower.Modified = hour(9), hour(9) }, true},
		"late, in a copy":      {func(lower, higher *backups.Backup) { lower.LastTime, lower.Modified = hour(9), higher.Modified }, true},
		"restored, with no clock": {func(lower, higher *backups.Backup) {
			lower.LastTime, higher.LastTime, lower.Modified = time.Time{}, time.Time{}, hour(9)
			lower.Lineage.Revision, lower.Lineage.Index, higher.Lineage.Revision, higher.Lineage.Index = 100, 9, 200, 210
		}, true},
	} {
		s := newShelf("aa", numbered)
		c.change(s.all[0], s.all[1])
		if s.all[0].NewerThan(s.all[1]) != c.want || s.all[1].NewerThan(s.all[0]) == c.want {
			t.Errorf("%s: the one with the lower revision is the newer: want %v", name, c.want)
		}
	}
}

// However the files are named and dated, the data's own order decides.
func TestTheNewestBeforeAPointIsTaken(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		story := rapid.StringMatching(`[aaaxe]{1,20}`).Draw(t, "story")
		n := len(story)
		shuffled := make([]int, n)
		for i := range shuffled {
			shuffled[i] = i
		}
		shuffled = rapid.Permutation(shuffled).Draw(t, "shuffled")
		naming := rapid.IntRange(0, 3).Draw(t, "naming")
		s := newShelf(story, []func(int) string{
			timed, numbered,
			func(i int) string { return numbered(n - i) },
			func(i int) string { return "etcd-" + string(rune('a'+shuffled[i])) + ".db" },
		}[naming])
		s.glances = rapid.Bool().Draw(t, "glances")
		// Times that are wrong and yet look right can be seen through only where a glance gives the revision.
		dating := rapid.IntRange(0, 2).Draw(t, "dating")
		for i, b := range s.all {
			if dating == 1 || dating == 2 && !s.glances {
				b.Modified = hour(100).Add(time.Duration(shuffled[i]) * time.Second)
			} else if dating == 2 {
				b.Modified = hour(shuffled[i])
			}
		}
		var need backups.Need
		limit := n - 1
		if rapid.Bool().Draw(t, "a point") {
			limit = rapid.IntRange(0, n-1).Draw(t, "limit")
			need.At = rapid.SampledFrom([]backups.Point{{Revision: etcd.Revision(100*limit + 150)}, {Time: hour(limit).Add(time.Minute)}}).Draw(t, "at")
		}
		want := strings.LastIndexByte(story[:limit+1], 'a')
		if want < 0 {
			want = strings.IndexByte(story, 'a')
		}
		choice, err := backups.Choose(s.folder(rapid.SampledFrom([][]string{nil, {"a"}}).Draw(t, "members")...), need)
		switch {
		case want < 0 && err == nil:
			t.Fatalf("took %s, though none is sound", choice.Taken[0].Path)
		case want >= 0 && err != nil:
			t.Fatal(err)
		case want >= 0 && choice.Taken[0] != s.all[want]:
			t.Fatalf("took %s, and not %s", choice.Taken[0].Path, s.all[want].Path)
		}
	})
}

func TestReachKeepsErasApart(t *testing.T) {
	s := newShelf("aaaa", timed)
	for i, span := range [][3]int{{1, 100, 1}, {90, 200, 1}, {250, 300, 1}, {150, 260, 2}} {
		b := s.all[i]
		b.First, b.Revision, b.Lineage.Members.Members = etcd.Revision(span[0]), etcd.Revision(span[1]), []etcd.Member{{ID: etcd.ID(span[2])}}
	}
	l, err := backups.List(s.folder())
	if err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprint(xslices.Map(l.Reach, func(s backups.Span) [2]etcd.Revision { return [2]etcd.Revision{s.First, s.Last} }))
	if want := "[[1 200] [250 300] [150 260]]"; got != want || l.Best != s.all[3] {
		t.Errorf("the reach is %s, and the best %s; want %s, and the one after the restore", got, l.Best.Path, want)
	}
}
