package session

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/node/statefulset"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
)

// openedSet is a StatefulSet, or the reason that it cannot be read.
type openedSet struct {
	*statefulset.Set
	err   error
	close func()
}

func (s *Session) set(ctx context.Context, a remote.Address) (*statefulset.Set, error) {
	name := a.Member(remote.EveryOrdinal).On("")
	if opened, tried := s.sets[name]; tried {
		return opened.Set, opened.err
	}
	kubectl, err := shell.Split(s.KubectlCommand)
	if err != nil {
		return nil, errs.Usagef("--kubectl-command: %w", err)
	}
	if err := s.Check(); err != nil {
		return nil, err
	}
	config := statefulset.Config{Kubectl: kubectl, Image: s.HelperImage, AsRoot: s.Sudo, OperatorPaused: s.OperatorPaused, Binaries: s.RemoteBinaries}
	set, err := statefulset.Open(ctx, config, a)
	s.sets[name] = openedSet{set, err, func() { set.Close(ctx) }}
	return set, err
}

func (s *Session) member(ctx context.Context, a remote.Address) (*statefulset.Member, error) {
	set, err := s.set(ctx, a)
	if err != nil {
		return nil, err
	}
	return set.Member(ctx, a.Ordinal)
}

// Members has the name of each member for that of a whole StatefulSet, and any other name alone.
func (s *Session) Members(ctx context.Context, name string) ([]string, error) {
	a, err := remote.Parse(name)
	switch {
	case err != nil:
		return nil, err
	case !a.InSet():
		return []string{name}, nil
	case a.Ordinal != remote.EveryOrdinal:
		return []string{a.On(a.Path)}, nil
	}
	set, err := s.set(ctx, a)
	if err != nil {
		return nil, err
	}
	return set.Names()
}

// One is Members for a command that takes a single member.
func (s *Session) One(ctx context.Context, name string) (string, error) {
	names, err := s.Members(ctx, name)
	if err != nil {
		return "", err
	}
	if len(names) > 1 {
		return "", errs.Usagef("%s stands for %d members, and this command takes one", name, len(names)).
			Because("Add its ordinal: " + prose.List(names, 9) + ".")
	}
	return names[0], nil
}

// Intend says which members of StatefulSets are a command's places, before any is connected to. Their helper pods then
// mount the volumes as it needs them. Other names are passed over.
func (s *Session) Intend(ctx context.Context, intent statefulset.Intent, places ...string) error {
	for _, place := range places {
		names, err := s.Members(ctx, place)
		if err != nil {
			return err
		}
		for _, name := range names {
			if a, _ := remote.Parse(name); a.InSet() { // it has been parsed
				m, err := s.member(ctx, a)
				if err != nil {
					return err
				}
				m.Intend(intent)
			}
		}
	}
	return nil
}

// attach starts the helper pods for some names all at once. A name that fails is left for locating it to report.
func (s *Session) attach(ctx context.Context, names []string) {
	var sets []*statefulset.Set
	members := map[*statefulset.Set][]*statefulset.Member{}
	for _, name := range names {
		expanded, _ := s.Members(ctx, name)
		for _, name := range expanded {
			a, _ := remote.Parse(name) // it has been parsed
			if !a.InSet() {
				continue
			}
			if m, err := s.member(ctx, a); err == nil && !slices.Contains(members[m.Set], m) {
				if members[m.Set] == nil {
					sets = append(sets, m.Set)
				}
				members[m.Set] = append(members[m.Set], m)
			}
		}
	}
	for _, set := range sets {
		set.Attach(ctx, members[set])
	}
}

var podOp = remote.Define("pod", func(_ context.Context, _ *remote.Session, v *statefulset.View) (distro.Search, error) {
	return v.Search(), nil
})

// locateInPod is Locate for one member, which has been attached.
func (s *Session) locateInPod(ctx context.Context, name string, a remote.Address) (*Site, error) {
	m, err := s.member(ctx, a)
	if err == nil {
		err = m.Err
	}
	if err != nil {
		return nil, err
	}
	identities, err := s.identities()
	if err != nil {
		return nil, err
	}
	fileKeyQuestion.AnswerWith(m.Host, identities.Unlock)
	site := &Site{Name: name, Host: m.Host, Pod: m, Location: Location{Label: name, Path: a.Path, WALDir: s.WALDir, View: m.View, session: s}}
	if a.Path != "" {
		m.TakeAsDataDir(a.Path)
		site.IsBundle, err = isBundleOp.Call(ctx, m.Host, a.Path)
		return site, err
	}
	search, err := podOp.Call(ctx, m.Host, m.View)
	if err != nil {
		return nil, err
	}
	if len(search.Nodes) == 0 {
		return nil, errs.New("cannot tell where %s keeps its data", name).Because(search.Problems...).
			Because("Its volumes do not hold exactly one data dir either. Add the path, as in " + a.On("/var/lib/etcd") + ".")
	}
	site.Path = search.Nodes[0].DataDir
	return site, nil
}

// RefreshPods asks the API server again how the pods of some sites stand. No call may be under way on any of them.
func RefreshPods(ctx context.Context, sites []*Site) error {
	var done []*statefulset.Set
	for _, site := range sites {
		if site.Pod != nil && !slices.Contains(done, site.Pod.Set) {
			if err := site.Pod.Set.Refresh(ctx); err != nil {
				return err
			}
			done = append(done, site.Pod.Set)
		}
	}
	return nil
}
