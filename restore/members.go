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

	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/apply/memberdir"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/wal"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
	"github.com/etcdrescue/etcd-rescue/internal/words/advice"
)

// newMembers derives the members' IDs with etcd's own code, so that they equal etcdutl's.
func newMembers(initialCluster, token string) (etcd.Membership, error) {
	urls, err := types.NewURLsMap(initialCluster)
	if err != nil {
		return etcd.Membership{}, errs.Usagef("--initial-cluster %s: %w", initialCluster, err).Because("The form is NAME=http://HOST:2380, with commas between members.")
	}
	if config.CheckDuplicateURL(urls) {
		return etcd.Membership{}, errs.Usagef("--initial-cluster %s gives one URL twice", initialCluster)
	}
	cluster, err := membership.NewClusterFromURLsMap(zap.NewNop(), token, urls)
	if err != nil {
		return etcd.Membership{}, errs.Usagef("--initial-cluster: %w", err)
	}
	return etcd.Membership{Members: xslices.Map(cluster.Members(), func(m *membership.Member) etcd.Member {
		return etcd.Member{ID: etcd.ID(m.ID), Name: m.Name, PeerURLs: m.PeerURLs}
	})}, nil
}

// bootstrapImage makes an image the first state of a new cluster: one entry for each member, at term 1.
func bootstrapImage(im *mvcc.Image, members etcd.Membership) {
	im.SetMembership(members)
	im.Stamp(etcd.Index(len(members.Members)), 1, im.ClusterVersion())
}

func clusterID(members etcd.Membership) etcd.ID { return etcd.ClusterID(members.ConfState().Voters) }

// bootstrapWAL is the WAL that goes with found.
func bootstrapWAL(members etcd.Membership, self etcd.ID) memberdir.Log {
	index := etcd.Index(len(members.Members))
	return memberdir.Log{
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
		return errs.Usagef("--initial-advertise-peer-urls is for one place; with several, --initial-cluster gives each its URLs")
	case initial == "" && len(r.PeerURLs) > 0:
		initial = advice.InitialCluster([]etcd.Member{{Name: cmp.Or(r.Places[0].Name, ownName(r.olds[0]), "default"), PeerURLs: r.PeerURLs}})
	case initial == "":
		members, err := r.oldMembers()
		if err != nil {
			return err
		}
		if initial = advice.InitialCluster(members); initial == "" {
			return errs.Usagef("the data does not say who the members are").Because(howToGiveMembers)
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

func ownName(old *facts.Source) string {
	if old == nil {
		return ""
	}
	self, _ := old.Self()
	return self.Name
}

// assign gives each place its member.
func (r *run) assign() error {
	free := slices.Clone(r.members.Members)
	names := prose.List(slices.Sorted(slices.Values(xslices.Map(free, etcd.Member.Label))), 9)
	take := func(place *apply.Target, fits func(etcd.Member) bool) {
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
				return errs.Usagef("%s is given twice, or is not among the members of the new cluster, %s", name, names).Because("--initial-cluster NAME=PEER_URL,… sets the members.")
			}
		}
	}
	for _, clue := range []func(int, *apply.Target) func(etcd.Member) bool{
		func(i int, _ *apply.Target) func(etcd.Member) bool { return named(ownName(r.olds[i])) },
		func(_ int, p *apply.Target) func(etcd.Member) bool {
			return named(cmp.Or(p.State.Node, &distro.Node{}).Name)
		},
		func(int, *apply.Target) func(etcd.Member) bool {
			return func(m etcd.Member) bool { return sameURLs(m.PeerURLs, r.PeerURLs) }
		},
		func(i int, _ *apply.Target) func(etcd.Member) bool { return r.memberIn(i).Clashes },
		func(_ int, p *apply.Target) func(etcd.Member) bool {
			return named(strings.TrimSuffix(path.Base(p.State.Dir), ".etcd"))
		},
		func(int, *apply.Target) func(etcd.Member) bool {
			return func(etcd.Member) bool { return len(free) == 1 && len(r.places) == len(r.members.Members) }
		},
	} {
		for i, place := range r.places {
			take(place, clue(i, place))
		}
	}
	for _, place := range r.places {
		if member, ok := r.members.Find(place.Member); !ok {
			return errs.Usagef("cannot tell which member %s is to hold; the members of the new cluster are %s", place.Name, names).
				Because("Write it as NAME=" + place.Name + ", or set the members with --initial-cluster.")
		} else if len(r.PeerURLs) > 0 && !sameURLs(member.PeerURLs, r.PeerURLs) {
			return errs.Usagef("--initial-advertise-peer-urls has %s, but --initial-cluster gives %s the URLs %s", strings.Join(r.PeerURLs, ","), member.Name, strings.Join(member.PeerURLs, ","))
		}
	}
	if absent := prose.List(xslices.Map(free, etcd.Member.Label), 9); len(free) > 0 && r.saved == nil {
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
			return errs.Refusef(errs.OldCluster, "the token %s gives the new cluster the ID %s, which is that of the old one in %s", r.plan.Token, r.plan.ClusterID, m.Name).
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
func (r *run) noteConfiguration(place *apply.Target, old *facts.Source, member etcd.Member) {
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
		flags = append(flags, "--initial-advertise-peer-urls="+urls, "--listen-peer-urls="+strings.Join(xslices.Map(member.PeerURLs, listenURL), ","))
	}
	if flags != nil {
		flags = append(flags, "--initial-cluster="+advice.InitialCluster(r.members.Members))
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
		r.plan.Notef("%s: %s %s", place.Name, where, shell.Join(flags...))
	}
	if len(was.PeerURLs) > 0 && !sameURLs(was.PeerURLs, member.PeerURLs) && strings.HasPrefix(member.PeerURLs[0], "https") {
		r.plan.Notef("%s: its certificates, and the API server's --etcd-servers, must have the new address", place.Name)
	}
	if own := node.OwnRestore("rescued.db"); own != nil {
		r.plan.Blockers = append(r.plan.Blockers, plan.Blocker{
			Reason:   fmt.Sprintf("%s manages the membership on %s itself, and would undo a restore made behind its back. Export a snapshot for its own tool", node.Distro, place.Name),
			Commands: r.session.Remote().FormatAll(append([]shell.Command{shell.Rescue("export", r.state.Proof.Best, "--to", "rescued.db")}, own...)),
		})
	} else if node != nil && (node.Distro == distro.K3s || node.Distro == distro.RKE2) {
		r.plan.Notef("%s: %s needs the file name in its data dir to say %s, with no newline, and no file named tombstone beside it", place.Name, node.Distro, member.Name)
	}
}
