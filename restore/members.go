package restore

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"net/url"
	"path"
	"slices"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/config"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcd-rescue/internal/distro"
	"github.com/etcdrescue/etcd-rescue/internal/emit"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/fail"
	"github.com/etcdrescue/etcd-rescue/internal/install"
	"github.com/etcdrescue/etcd-rescue/internal/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/remedy"
	"github.com/etcdrescue/etcd-rescue/internal/text"
	"github.com/etcdrescue/etcd-rescue/internal/wal"
)

// newMembers derives the members' IDs with etcd's own code, so that they equal etcdutl's.
func newMembers(initialCluster, token string) (etcd.Membership, error) {
	urls, err := types.NewURLsMap(initialCluster)
	if err != nil {
		return etcd.Membership{}, fail.Usagef("--initial-cluster %s: %w", initialCluster, err).Because("The form is NAME=http://HOST:2380, with commas between members.")
	}
	if config.CheckDuplicateURL(urls) {
		return etcd.Membership{}, fail.Usagef("--initial-cluster %s gives one URL twice", initialCluster)
	}
	cluster, err := membership.NewClusterFromURLsMap(zap.NewNop(), token, urls)
	if err != nil {
		return etcd.Membership{}, fail.Usagef("--initial-cluster: %w", err)
	}
	return etcd.Membership{Members: text.Map(cluster.Members(), func(m *membership.Member) etcd.Member {
		return etcd.Member{ID: etcd.ID(m.ID), Name: m.Name, PeerURLs: m.PeerURLs}
	})}, nil
}

// found makes an image the first state of a new cluster: one entry for each member, at term 1.
func found(im *mvcc.Image, members etcd.Membership) {
	im.SetMembership(members)
	im.Stamp(etcd.Index(len(members.Members)), 1, im.ClusterVersion())
}

func clusterID(members etcd.Membership) etcd.ID { return etcd.ClusterID(members.ConfState().Voters) }

// founding is the WAL that goes with found.
func founding(members etcd.Membership, self etcd.ID) emit.Log {
	index := etcd.Index(len(members.Members))
	return emit.Log{
		Member: self, Cluster: clusterID(members), Membership: members, Founding: true, Index: index, Term: 1,
		State: wal.HardState{Term: 1, Vote: members.Members[0].ID, Commit: index},
	}
}

// chooseMembers settles the new membership and the token, and which member goes where.
func (r *run) chooseMembers() (err error) {
	p := r.plan
	p.Token = cmp.Or(r.Token, r.job.Token, "rescue-"+strings.ToLower(rand.Text()[:16]))
	initial := r.InitialCluster
	switch {
	case len(r.PeerURLs) > 0 && len(r.places) > 1:
		return fail.Usagef("--initial-advertise-peer-urls is for one place; with several, --initial-cluster gives each its URLs")
	case initial == "" && len(r.PeerURLs) > 0:
		initial = remedy.InitialCluster([]etcd.Member{{Name: cmp.Or(r.Places[0].Name, ownName(r.olds[0]), "default"), PeerURLs: r.PeerURLs}})
	case initial == "":
		members, err := r.oldMembers()
		if err != nil {
			return err
		}
		if initial = remedy.InitialCluster(members); initial == "" {
			return fail.Usagef("the data does not say who the members are").Because(howToGiveMembers)
		}
	}
	if r.members, err = newMembers(initial, p.Token); err != nil {
		return err
	}
	p.ClusterID = clusterID(r.members)
	if err := r.assign(); err != nil {
		return err
	}
	return r.checkToken()
}

func ownName(old *facts.Member) string {
	if old == nil {
		return ""
	}
	self, _ := old.Self()
	return self.Name
}

// assign gives each place its member.
func (r *run) assign() error {
	free := slices.Clone(r.members.Members)
	names := text.List(slices.Sorted(slices.Values(text.Map(free, etcd.Member.Label))), 9)
	take := func(place *install.Place, fits func(etcd.Member) bool) {
		if at := slices.IndexFunc(free, fits); at >= 0 && place.Member == 0 {
			place.Member = free[at].ID
			free = slices.Delete(free, at, at+1)
		}
	}
	named := func(name string) func(etcd.Member) bool { return func(m etcd.Member) bool { return m.Name == name } }
	for i, place := range r.places {
		place.Member = 0
		if name := r.Places[i].Name; name != "" {
			if take(place, named(name)); place.Member == 0 {
				return fail.Usagef("%s is given twice, or is not among the members of the new cluster, %s", name, names).Because("--initial-cluster NAME=PEER_URL,… sets the members.")
			}
		}
	}
	for _, clue := range []func(int, *install.Place) func(etcd.Member) bool{
		func(i int, _ *install.Place) func(etcd.Member) bool { return named(ownName(r.olds[i])) },
		func(_ int, p *install.Place) func(etcd.Member) bool {
			return named(cmp.Or(p.State.Node, &distro.Node{}).Name)
		},
		func(int, *install.Place) func(etcd.Member) bool {
			return func(m etcd.Member) bool { return sameURLs(m.PeerURLs, r.PeerURLs) }
		},
		func(i int, _ *install.Place) func(etcd.Member) bool { return r.memberIn(i).Clashes },
		func(_ int, p *install.Place) func(etcd.Member) bool {
			return named(strings.TrimSuffix(path.Base(p.State.Dir), ".etcd"))
		},
		func(int, *install.Place) func(etcd.Member) bool {
			return func(etcd.Member) bool { return len(free) == 1 && len(r.places) == len(r.members.Members) }
		},
	} {
		for i, place := range r.places {
			take(place, clue(i, place))
		}
	}
	for _, place := range r.places {
		if member, ok := r.members.Find(place.Member); !ok {
			return fail.Usagef("cannot tell which member %s is to hold; the members of the new cluster are %s", place.Name, names).
				Because("Write it as NAME=" + place.Name + ", or set the members with --initial-cluster.")
		} else if len(r.PeerURLs) > 0 && !sameURLs(member.PeerURLs, r.PeerURLs) {
			return fail.Usagef("--initial-advertise-peer-urls has %s, but --initial-cluster gives %s the URLs %s", strings.Join(r.PeerURLs, ","), member.Name, strings.Join(member.PeerURLs, ","))
		}
	}
	if absent := text.List(text.Map(free, etcd.Member.Label), 9); len(free) > 0 && r.saved == nil {
		if r.SavePlan == "" && (r.Token == "" || r.BumpRevision == nil) {
			r.plan.Blockers = append(r.plan.Blockers, plan.Blocker{Reason: absent + " of the new cluster would not be restored by this run, and separate runs must agree. " +
				"Name every member's place, or use --save-plan and apply it on each host, or give both --initial-cluster-token and --bump-revision"})
		} else {
			r.plan.Notef("%s must be restored separately, from the same data and with the same token and bump", absent)
		}
	}
	return nil
}

func sameURLs(a, b []string) bool {
	return slices.Equal(slices.Sorted(slices.Values(a)), slices.Sorted(slices.Values(b)))
}

// checkToken refuses a token that brings back an old cluster's ID, since its members could then join with their old logs.
func (r *run) checkToken() error {
	for _, m := range slices.Concat(r.state.Members, r.olds) {
		if m == nil || r.carried && m == r.state.Members[0] {
			continue
		}
		if m.WAL != nil && m.WAL.Cluster == r.plan.ClusterID || len(m.Membership.Members) > 0 && clusterID(m.Membership) == r.plan.ClusterID {
			return fail.Refusef("the token %s gives the new cluster the ID %s, which is that of the old one in %s", r.plan.Token, r.plan.ClusterID, m.Name).
				Because("An old member could then join it and corrupt it. Use another token, or leave the flag out for a random one.", "Nothing was changed.")
		}
	}
	return nil
}

// listenURL is where etcd must listen to be reached at a URL. It cannot listen on a name.
func listenURL(peer string) string {
	u, err := url.Parse(peer)
	if err != nil || !strings.HasPrefix(u.Scheme, "http") || u.Hostname() == "localhost" || net.ParseIP(u.Hostname()) != nil {
		return peer
	}
	return u.Scheme + "://0.0.0.0:" + u.Port()
}

// noteConfiguration says which flags or files must change for a place's etcd to run as this member.
func (r *run) noteConfiguration(place *install.Place, old *facts.Member, member etcd.Member) {
	node, was := place.State.Node, etcd.Member{}
	if old != nil {
		was, _ = old.Self()
	}
	where := "start its etcd with"
	if node != nil {
		where, was.Name = "in "+node.Origin+", set", cmp.Or(node.Name, was.Name)
		if len(node.PeerURLs) > 0 {
			was.PeerURLs = node.PeerURLs
		}
	}
	var flags []string
	if was.Name != member.Name {
		flags = append(flags, "--name="+member.Name)
	}
	if urls := strings.Join(member.PeerURLs, ","); !sameURLs(was.PeerURLs, member.PeerURLs) {
		flags = append(flags, "--initial-advertise-peer-urls="+urls, "--listen-peer-urls="+strings.Join(text.Map(member.PeerURLs, listenURL), ","))
	}
	if flags != nil {
		flags = append(flags, "--initial-cluster="+remedy.InitialCluster(r.members.Members))
	}
	if node == nil && old == nil {
		flags = append(flags, "--data-dir="+place.State.Dir)
	}
	if walDir := place.State.WALDir; walDir != "" && (node == nil || node.WALDir != walDir) {
		flags = append(flags, "--wal-dir="+walDir)
	}
	if node != nil && node.WALDir != "" && node.WALDir != place.State.WALDir {
		r.plan.Blockers = append(r.plan.Blockers, plan.Blocker{Reason: fmt.Sprintf(
			"%s keeps the WAL of %s in %s, and the old log would stay there for etcd to pair with the new db. Restore without --wal-dir, and move that folder afterwards", node.Origin, place.Name, node.WALDir)})
	}
	if flags != nil {
		r.plan.Notef("%s: %s %s", place.Name, where, text.Shell(flags...))
	}
	if len(was.PeerURLs) > 0 && !sameURLs(was.PeerURLs, member.PeerURLs) && strings.HasPrefix(member.PeerURLs[0], "https") {
		r.plan.Notef("%s: its certificates, and the API server's --etcd-servers, must have the new address", place.Name)
	}
	if own := node.OwnRestore("rescued.db"); own != nil {
		r.plan.Blockers = append(r.plan.Blockers, plan.Blocker{
			Reason:   fmt.Sprintf("%s manages the membership on %s itself, and would undo a restore made behind its back. Export a snapshot for its own tool", node.Distro, place.Name),
			Commands: append([]string{text.Rescue("export", r.state.Proof.Best, "--to", "rescued.db")}, own...),
		})
	} else if node != nil && (node.Distro == distro.K3s || node.Distro == distro.RKE2) {
		r.plan.Notef("%s: %s needs the file name in its data dir to say %s, with no newline, and no file named tombstone beside it", place.Name, node.Distro, member.Name)
	}
}
