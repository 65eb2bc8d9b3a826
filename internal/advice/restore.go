package advice

import (
	"cmp"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/plan/cluster"
	"github.com/etcdrescue/etcd-rescue/internal/plan/replace"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// NewCluster builds a new cluster from the data of some members of the old one.
type NewCluster struct {
	// Sources has at least one data dir, and may have backups and vacant places.
	Sources []*facts.Source
	// Cluster is the best-known membership.
	Cluster etcd.Membership
	// OthersGone leaves out the members that are not among the sources, even if their hosts can be named.
	OthersGone bool
	// Apply is set if nothing is lost. Even so, a restore that names or leaves out a member unseen only prints its plan.
	Apply bool
	// From names a further source, and Flags holds what else restore must be told.
	From  string
	Flags []string
	// Set names the StatefulSet whose pods are the places, if there is one. Its settings then say who the members are.
	Set string
}

// seat is a given place, and the member that it is to hold.
type seat struct {
	place  *facts.Source
	member etcd.Member
}

// argument names the member too, if the place's own files do not.
func (s seat) argument() string {
	if _, known := s.place.Self(); known || s.place.ID() == 0 && s.member.Name == "" {
		return s.place.Name
	}
	return s.member.Label() + "=" + s.place.Name
}

// seats pairs places and members. A member that has been removed gets its place only if no other has one.
func (n NewCluster) seats() (seats []seat, absent []etcd.Member) {
	absent = slices.Clone(n.Cluster.Members)
	for _, m := range n.Sources {
		if member, ok := replace.Seat(m, etcd.Membership{Members: absent}, etcd.Member{}); ok && m.Dir != "" {
			member.Name = cmp.Or(member.Name, replace.Claimed(m).Name)
			seats = append(seats, seat{m, member})
			absent = slices.DeleteFunc(absent, func(other etcd.Member) bool { return other.ID == member.ID })
		}
	}
	if at := slices.IndexFunc(n.Sources, func(m *facts.Source) bool { return m.Dir != "" }); seats == nil && at >= 0 {
		seats = []seat{{n.Sources[at], replace.Claimed(n.Sources[at])}}
	}
	return seats, slices.DeleteFunc(absent, func(m etcd.Member) bool { return m.Learner })
}

// Spell implements WayOut.
func (n NewCluster) Spell() Steps {
	seats, absent := n.seats()
	sources := slices.DeleteFunc(slices.Clone(n.Sources), func(m *facts.Source) bool { return m.Unread != nil })
	from := facts.Arguments(sources)
	if n.From != "" {
		from = append(from, n.From)
	}
	if n.Set != "" {
		return n.ontoSet(from)
	}
	if len(seats) == 0 {
		return Do("Write the best state as a snapshot, and restore that on the cluster's hosts.",
			shell.Rescue("export").With(from...).With("--to", "rescued.db"))
	}
	first := seats[0].place
	if first.Node.OwnsMembership() {
		return throughDistro(first, n.Cluster, from)
	}
	_, listed := n.Cluster.Find(seats[0].member.ID)
	unnamed := func(m etcd.Member) bool { return !hasLikelyPlace(m, first) }
	text, command := "Restore builds a new cluster on every member from the best of their data.", shell.Rescue("restore")
	command = command.With(xslices.Map(seats, seat.argument)...)
	seen := listed && len(absent) == 0
	if !seen && (n.OthersGone || !listed || slices.ContainsFunc(absent, unnamed)) {
		text, command = survivorsText(seats), command.With("--initial-cluster", initialCluster(seats))
		absent = nil
	}
	guessed := xslices.Map(absent, func(m etcd.Member) string { return LikelyPlace(m, first) })
	command = command.With(guessed...)
	isPlace := func(name string) bool {
		return slices.ContainsFunc(seats, func(s seat) bool { return s.place.Name == name })
	}
	if slices.ContainsFunc(from, func(name string) bool { return !isPlace(name) }) {
		command = command.With(repeat("--from", slices.Concat(from, guessed))...)
	}
	command = command.With(n.Flags...)
	if !slices.ContainsFunc(seats, func(s seat) bool { return !Manageable(s.place) }) {
		command = command.With("--manage-services")
	}
	if n.Apply && seen {
		command = command.With("--apply")
	}
	return Do(withClients(text, first.Node.Clients()), command)
}

func (n NewCluster) ontoSet(from []string) Steps {
	command := shell.Rescue("restore", n.Set)
	if slices.ContainsFunc(from, func(name string) bool {
		a, _ := remote.Parse(name) // one that does not parse is no member
		return a.Member(remote.EveryOrdinal).On(a.Path) != n.Set || a.Path != ""
	}) {
		command = command.With(repeat("--from", from)...)
	}
	if command = command.With(n.Flags...).With("--manage-services"); n.Apply {
		command = command.With("--apply")
	}
	return Do("Restore scales the StatefulSet to zero, builds a new cluster on every volume from the best of their data, and scales it up again.", command)
}

func survivorsText(seats []seat) string {
	places := names(xslices.Map(seats, func(s seat) *facts.Source { return s.place }))
	return "If the other members can be started, do that instead, and diagnose them all together. If they are gone for good, " +
		"restore makes a new cluster on " + places + " alone; read its plan. To grow again, run `etcd-rescue replace PLACE --peer " +
		shell.Quote(seats[0].place.Name) + "` for the data dir of each further node."
}

// initialCluster has placeholders for what no file says.
func initialCluster(seats []seat) string {
	return cluster.InitialCluster(xslices.Map(seats, func(s seat) etcd.Member {
		if s.member.Name == "" && s.member.ID == 0 {
			s.member.Name = "NAME"
		}
		if len(s.member.PeerURLs) == 0 {
			s.member.PeerURLs = []string{"PEER_URL"}
		}
		return s.member
	}))
}
