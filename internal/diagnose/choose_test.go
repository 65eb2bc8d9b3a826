package diagnose

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

func serves(m *facts.Source) {
	running(m)
	m.Live = &health.Status{
		Door: health.Door{URL: "http://" + m.Name}, Etcdctl: "etcdctl", Quorum: true, Cluster: m.WAL.Cluster, Member: m.ID(), Leader: 1,
		Version: m.Version, Term: 2, Commit: 200, Revision: 60, Earlier: 58, Members: m.Membership.Members, Alarms: m.Alarms,
		Hash: &health.Hash{Revision: 60, Value: 77},
	}
}

func servesOtherData(m *facts.Source) { serves(m); m.Live.Hash.Value = 78 }
func leaderless(m *facts.Source)      { running(m); m.Live = &health.Status{Silence: health.NotReady} }

// behind gives no hash, and trails what its peers had reached before it was asked.
func behind(m *facts.Source) { serves(m); m.Live.Hash, m.Live.Revision, m.Live.Earlier = nil, 50, 48 }

// aheadOfItsLog has a db that claims more entries than are committed.
func aheadOfItsLog(m *facts.Source) { serves(m); m.Live.Commit = m.DB.Index - 1 }

func fencedByReplace(m *facts.Source) {
	m.Jobs = []facts.Job{{Command: "replace", Places: []string{m.Name}, Unfinished: true, Joining: true}}
}

// listsNoPeer has a db that lacks the first member, under an etcd that believes the db.
func listsNoPeer(m *facts.Source) {
	m.Version = etcd.OnDisk("3.6.0")
	m.Eras = etcd.Eras{{Span: etcd.Span{First: 1, Last: m.WAL.End.Index}, Membership: m.Membership}}
	m.DB.ClusterVersion, m.DB.Membership = m.Version, etcd.Membership{Members: m.Membership.Members[1:]}
}

func unreadable(vacant bool) change {
	return func(m *facts.Source) {
		*m = facts.Source{Header: source.Header{Name: m.Name, Kind: source.Unread}, Unread: &facts.Unread{Vacant: vacant}, HostFacts: m.HostFacts}
		if vacant {
			m.Dir = m.Name
		}
	}
}

func underSystemd(m *facts.Source) {
	m.Node = &distro.Node{Distro: distro.Systemd, Live: true, Etcd: distro.Service{Unit: m.Name}}
}

func crashLoops(m *facts.Source) {
	m.Supervisor = service.Reason{Kind: service.BySystemd, Unit: m.Name}
}

// states spells a member with a letter. A capital one is running.
var states = map[rune][]change{
	'S': {serves}, 'D': {servesOtherData}, 'L': {leaderless}, 'U': {running}, 'B': {behind}, 'A': {aheadOfItsLog},
	'N': {alarm(etcd.NoSpace), serves}, 'C': {alarm(etcd.Corrupt), serves},
	's': nil, 'r': {staleDB}, 'c': {staleDB, crashLoops}, 'l': {lostTail}, 'n': {staleDB, alarm(etcd.NoSpace)},
	'm': {listsNoPeer}, 'f': {fencedByReplace}, 'v': {unreadable(true)}, 'x': {unreadable(false)},
}

// wayOutOf diagnoses a cluster with a letter for each member, where "-" is one that is not given.
func wayOutOf(t *testing.T, cluster string, common ...change) (steps advice.Steps) {
	var members []*facts.Source
	for i, letter := range cluster {
		if letter != '-' {
			members = append(members, dataDir(etcd.ID(i+1), etcd.ID(len(cluster)), slices.Concat(common, states[letter])...))
		}
	}
	ways := map[string]bool{}
	for _, f := range Run(Cases(&facts.Survey{Members: members}, Options{})) {
		if f.OfCluster {
			steps = f.WayOut.Spell()
			ways[fmt.Sprint(steps)] = true
		}
	}
	if len(ways) > 1 {
		t.Errorf("%s has %d ways out", cluster, len(ways))
	}
	return steps
}

func script(steps advice.Steps) string {
	lines := strings.Join(shell.Remote{}.FormatAll(steps.Commands), "\n")
	return strings.NewReplacer(" &&\n", " && ", "etcd-rescue ", "", "systemctl ", "", " --no-block", "").Replace(lines)
}

func TestTheLeastInvasiveWayOut(t *testing.T) {
	const (
		check   = " && diagnose m1 m2 m3 --wait 1m"
		managed = " --manage-services --apply"
	)
	for cluster, want := range map[string]string{
		"SSS": "",
		"S--": "",
		"sss": "start m1 && start m2 && start m3" + check,
		"SSs": "start m3" + check,
		"Lsx": "start m2" + check,
		"SSr": "repair m3" + managed,
		"SSc": "repair m3" + managed,
		"crs": "stop m1 && repair m1 --apply && repair m2 --apply && start m1 && start m2 && start m3" + check,
		"SSl": "replace m3 --peer m1 --peer m2" + managed,
		"SSv": "replace m3 --peer m1 --peer m2" + managed,
		"SSD": "replace m3 --peer m1 --peer m2" + managed,
		"UUl": "replace m3 --peer m1 --peer m2" + managed,
		"--l": "replace m3" + managed,
		"ssl": "start m1 && start m2 && replace m3 --peer m1 --peer m2" + managed,
		"SSL": "stop m3" + check,
		"SDs": "start m3" + check,
		"SD-": "repair m1\nrepair m2",
		"SDr": "repair m3" + managed + check,
		"SDl": "restore m1 m2 m3 --trust SOURCE",
		"SSB": "replace m3 --peer m1 --peer m2" + managed,
		"SSA": "replace m3 --peer m1 --peer m2" + managed,
		"A":   "stop m1 && diagnose m1 --wait 1m",
		"L":   "stop m1 && diagnose m1 --wait 1m",
		"SLl": "",
		"SSm": "replace m3 --peer m1 --peer m2" + managed,
		"Lff": "undo m2" + managed + " && undo m3" + managed + check,
		"sll": "restore m1 m2 m3 --manage-services",
		"nnn": "restore m1 m2 m3 --manage-services",
		"L--": "restore m1 --initial-cluster m1=http://cp1 --manage-services",
		"sxx": "restore m1 --initial-cluster m1=http://cp1 --manage-services",
		"CCC": "etcdctl --endpoints=http://m1 alarm disarm" + check,
		"C--": "diagnose m1 ssh://cp2" + remote.Absolute("m1") + " ssh://cp3" + remote.Absolute("m1"),

		"SSSll": "replace m5 --peer m1 --peer m2 --peer m3 --remove-only" + managed + " && replace m4 --peer m1 --peer m2 --peer m3" + managed +
			" && replace m5 --peer m1 --peer m2 --peer m3" + managed,
	} {
		if got := script(wayOutOf(t, cluster, underSystemd)); got != want {
			t.Errorf("%s:\n got %s\nwant %s", cluster, got, want)
		}
	}
}

func TestOnlyTheWayOutIsToBeRun(t *testing.T) {
	authOn := func(m *facts.Source) { m.DB.AuthEnabled = true }
	found := Run(Cases(&facts.Survey{Members: []*facts.Source{dataDir(1, 1, underSystemd, authOn)}}, Options{}))
	got := map[string]bool{}
	for _, f := range found {
		got[f.ID] = f.Optional
	}
	if want := map[string]bool{"auth-lockout": true, "member-stopped": false}; !maps.Equal(got, want) {
		t.Errorf("the optional ones are %v, and should be %v", got, want)
	}
}

func TestNothingActsAfterAStepThatIsLeftToTheOperator(t *testing.T) {
	steps := wayOutOf(t, "ssl")
	if got := script(steps); got != "replace m3 --peer m1 --peer m2" || !strings.Contains(steps.Text, "Start etcd on m1 and m2") {
		t.Errorf("got %s: %s", steps.Text, got)
	}
}

// Every cluster of three in which a quorum serves, or may.
func TestNoWayOutCostsAQuorum(t *testing.T) {
	const letters = "SDLUsrclvx-"
	for i := range len(letters) * len(letters) * len(letters) {
		cluster := string([]byte{letters[i%len(letters)], letters[i/len(letters)%len(letters)], letters[i/len(letters)/len(letters)]})
		if !strings.ContainsAny(cluster, "SDU") {
			continue
		}
		// Any member that runs may vote, and so may any that is out of sight.
		voting, certain := 0, 0
		for _, letter := range cluster {
			voting += strings.Count("SDLUx-", string(letter))
			certain += strings.Count("SD", string(letter))
		}
		if voting < 2 {
			continue
		}
		for command := range strings.SplitSeq(script(wayOutOf(t, cluster, underSystemd)), " && ") {
			words := append(strings.Fields(command), "", "")
			acts := words[0] == "stop" || slices.Contains(words, "--apply")
			switch {
			case !acts:
			case words[0] == "restore":
				t.Errorf("%s: %s", cluster, command)
			default:
				letter := rune(cluster[words[1][1]-'1'])
				if strings.ContainsRune("SDLU", letter) && certain-strings.Count("SD", string(letter)) < 2 {
					t.Errorf("%s: %s", cluster, command)
				}
			}
		}
	}
}
