package repair

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/apply"
	"github.com/etcdrescue/etcd-rescue/internal/apply/peers"
	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
	"github.com/etcdrescue/etcd-rescue/internal/node/health"
	"github.com/etcdrescue/etcd-rescue/internal/node/reconfig"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/node/statefulset"
	"github.com/etcdrescue/etcd-rescue/internal/plan"
	"github.com/etcdrescue/etcd-rescue/internal/plan/replace"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
)

// replacement is one replace on its way from the options to the cluster.
type replacement struct {
	ReplaceOptions
	session *session.Session
	plan    *plan.Plan

	target *apply.Target
	// place is what the target holds, and peerFacts what the named peers' dirs do.
	place     *facts.Source
	peerFacts []*facts.Source
	peerSites []*session.Site
	// peers are the names of those.
	peers   []string
	cluster *peers.Peers
	// unreached says why no member could even be asked.
	unreached []string

	decision replace.Decision
	// begun is the journal's record of an earlier run that this one carries on, or nil.
	begun *jobfile.Record
}

func (j *replacement) login() health.Login { return health.Login{User: j.User, Password: j.Password} }

func (j *replacement) targets() apply.Targets { return apply.Targets{j.target} }

// survey looks at the place and at the named peers. With Apply it locks the place too.
func (j *replacement) survey(ctx context.Context, place string) error {
	place, err := intendOne(ctx, j.session, statefulset.Intent{Command: "replace", Apply: j.Apply, Managed: j.ManageServices, Wait: j.Wait}, place)
	if err != nil {
		return err
	}
	if j.peers, err = j.peerNames(ctx, place); err != nil {
		return err
	}
	sites, err := j.session.Connect(ctx, place)
	if err != nil {
		return err
	}
	targets, err := apply.Survey(ctx, sites, j.KeepOriginalsIn, j.Apply)
	if err != nil {
		return err
	}
	if j.target = targets[0]; !j.target.State.Store().HasRaft() {
		return errs.Usagef("%s is kine's database, which has no peers to copy from. Use repair", j.target.Name)
	}
	// What an attempt has left that never touched the member is cleared away. Any other job must be finished first.
	if _, isJoin := j.target.LastJoin(); !isJoin && targets.HalfDone() {
		job := apply.Job{Command: j.plan.Command, KeepIn: j.KeepOriginalsIn}
		if _, err := targets.Resume(ctx, j.plan, job, j.Apply, nil); err != nil {
			return err
		}
	}
	if err := j.examinePlace(ctx); err != nil {
		return err
	}
	if err := j.examinePeers(ctx); err != nil || !targets.LayOutLike(xslices.Map(j.peerFacts, apply.KinOf)) {
		return err
	}
	if err := targets.Refresh(ctx, j.KeepOriginalsIn, j.Apply); err != nil {
		return err
	}
	return j.examinePlace(ctx)
}

// peerNames are those that were given. For a pod they default to the others of its StatefulSet.
func (j *replacement) peerNames(ctx context.Context, place string) (names []string, _ error) {
	a, _ := remote.Parse(place) // it has been parsed
	if !a.InSet() {
		return j.Peers, nil
	}
	given := j.Peers
	if len(given) == 0 {
		given = []string{a.Member(remote.EveryOrdinal).On("")}
	}
	for _, peer := range given {
		members, err := j.session.Members(ctx, peer)
		if err != nil {
			return nil, err
		}
		names = append(names, slices.DeleteFunc(members, func(name string) bool { return name == a.On("") })...)
	}
	return names, nil
}

func (j *replacement) examinePlace(ctx context.Context) (err error) {
	site := j.target.Site
	if j.place, err = j.session.Examine(ctx, site, session.Check{ReadOptions: source.Whole, Ask: true}); err == nil {
		return nil
	}
	if j.place = session.Unread(ctx, site.Name, site, err); !j.place.Unread.Vacant {
		return err
	}
	return nil
}

// examinePeers goes on past one that is out of reach, since the others may do.
func (j *replacement) examinePeers(ctx context.Context) error {
	if len(j.peers) == 0 {
		return nil
	}
	roll, err := j.session.Reach(ctx, j.peers)
	if err != nil {
		return err
	}
	apply.LimitWALDir(apply.WALIsThere, roll.Sites()...)
	if err := j.session.ExamineRoll(ctx, roll, session.Check{ReadOptions: source.ReadOptions{Depth: mvcc.Heads, WholeLog: true}}); err != nil {
		return err
	}
	for _, n := range roll {
		if n.Err != nil {
			j.unreached = append(j.unreached, n.Err.Error())
		}
	}
	j.peerSites, j.peerFacts = roll.Examined()
	return nil
}

func (j *replacement) holdToPeers(ctx context.Context) error {
	sites, members := append([]*session.Site{j.target.Site}, j.peerSites...), append([]*facts.Source{j.place}, j.peerFacts...)
	return j.session.HoldToRunning(ctx, sites, members, j.login())
}

// findCluster asks the members how they are. A named peer that is just starting is waited for.
func (j *replacement) findCluster(ctx context.Context) error {
	if j.Apply {
		if err := j.session.AwaitSettled(ctx, j.peerSites, j.Wait); err != nil {
			return err
		}
	}
	seeds, err := j.namedContacts(ctx)
	if err == nil && len(j.peers) == 0 {
		seeds, err = j.contactsInPlace(ctx)
	}
	if err != nil {
		return err
	}
	j.cluster = peers.New(seeds)
	if err := j.cluster.Look(ctx); err != nil {
		return err
	}
	if denied, err := j.cluster.NeedLogin(ctx); err != nil || !denied {
		return err
	}
	return errs.New("the cluster has auth on, and only a user with the root role may change its members").
		Because("Export ETCDCTL_USER=root:PASSWORD, and run this again.", "Nothing was changed.")
}

func (j *replacement) namedContacts(ctx context.Context) (contacts []reconfig.Contact, _ error) {
	for i, site := range j.peerSites {
		status, err := health.AskOn(ctx, site.Host, j.peerFacts[i].Query())
		switch {
		case err != nil:
			return nil, err
		case status.Door.URL == "" || status.Silence == health.Stranger:
			j.unreached = append(j.unreached, "no etcd that can be asked is running on "+site.Name)
		default:
			contacts = append(contacts, reconfig.Contact{Host: site.Host, Door: status.Door, Login: j.login()})
		}
	}
	return contacts, nil
}

// contactsInPlace are the peers that the place itself lists. A copy of a data dir lists them too, so they are dialled only
// from a host that is shown to be the member's own.
func (j *replacement) contactsInPlace(ctx context.Context) (contacts []reconfig.Contact, _ error) {
	place, door, members := j.place, health.Door{}, j.place.Membership.Members
	if place.Node != nil {
		door.TLS = place.Node.TLS
	}
	if place.Live.Answered() {
		door.TLS, door.Network, members = place.Live.Door.TLS, place.Live.Door.Network, slices.Concat(place.Live.Members, members)
	}
	var urls []string
	if job, isJoin := j.target.LastJoin(); isJoin {
		urls = slices.Clone(job.Join.Peers)
	} else if place.Holder == nil && (place.Node == nil || !place.Node.Live) {
		seat, _ := replace.Seat(place, place.Membership, etcd.Member{Name: j.Name, PeerURLs: j.PeerURLs})
		own, err := service.HasAddress(ctx, j.target.Host, slices.Concat(seat.PeerURLs, replace.Claimed(place).PeerURLs))
		if err != nil || !own {
			j.unreached = append(j.unreached, "nothing shows "+place.Name+" to be on its member's own host, so no address in it is dialled")
			return nil, err
		}
	}
	for _, m := range members {
		if m.ID != place.ID() {
			urls = append(urls, m.ClientURLs...)
		}
	}
	if place.Node.Container().HasOwnNetwork() && door.Network == 0 { // from the host, a container's loopback leads to a stranger
		urls = slices.DeleteFunc(urls, func(url string) bool { return advice.PeerHost(etcd.Member{PeerURLs: []string{url}}) == "" })
	}
	if len(urls) == 0 {
		j.unreached = append(j.unreached, place.Name+" does not say where any other member is")
	}
	for _, door.URL = range slices.Compact(slices.Sorted(slices.Values(urls))) {
		contacts = append(contacts, reconfig.Contact{Host: j.target.Host, Door: door, Login: j.login()})
	}
	return contacts, nil
}

// placeDiffers reports whether the place's member serves, with another hash than the other voters.
func (j *replacement) placeDiffers(ctx context.Context) (bool, error) {
	if id := j.place.ID(); j.begun == nil && j.place.Holder != nil && j.cluster.Serves(id) {
		agreement, err := j.cluster.Compare(ctx, id, j.askPlace(ctx, id))
		return agreement.Hash != nil && !agreement.Equal, err
	}
	return false, nil
}

// membersOfHost lists the members that do not serve, and whose peer address the place's host has.
func (j *replacement) membersOfHost(ctx context.Context) (local []etcd.ID, _ error) {
	for _, m := range j.cluster.Membership.Members {
		if j.cluster.Serves(m.ID) {
			continue
		}
		own, err := service.HasAddress(ctx, j.target.Host, m.PeerURLs)
		if err != nil {
			return nil, err
		} else if own {
			local = append(local, m.ID)
		}
	}
	return local, nil
}

// askPlace asks the etcd that runs on the place, which must be this member.
func (j *replacement) askPlace(ctx context.Context, id etcd.ID) func(etcd.Revision) (health.Status, error) {
	return func(hashAt etcd.Revision) (health.Status, error) {
		query := health.Query{DataDir: j.target.State.Dir, Node: j.target.State.Node, Member: id}
		query.HashAt, query.Login = hashAt, j.login()
		return health.AskOn(ctx, j.target.Host, query)
	}
}
