package history

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/access"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/kube"
	"github.com/etcdrescue/etcd-rescue/internal/progress"
	"github.com/etcdrescue/etcd-rescue/internal/remedy"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/text"
)

// Options says how to read sources.
type Options struct {
	Access access.Options
	// Trust names the source that is right where they disagree.
	Trust string
}

// origin is what it takes to write a command about the same sources.
type origin struct {
	opts    Options
	members []*facts.Member
}

// Read builds the timeline of some sources of one cluster, and hands it to use while their files are open.
func Read(ctx context.Context, names []string, opts Options, use func(*Timeline) error) error {
	s := access.Open(opts.Access)
	defer s.Close()
	sites, err := s.Reach(ctx, names...)
	if err != nil {
		return err
	}
	trust, err := access.Trusted(opts.Trust, sites)
	if err != nil {
		return err
	}
	members, err := access.Each(sites, func(site *access.Site) (*facts.Member, error) {
		return s.Examine(ctx, site, access.Check{Reach: source.Whole, Skip: true})
	})
	if err != nil {
		return err
	}
	ring, contents := &kube.Keyring{}, make([]*source.Contents, len(sites))
	for i, site := range sites {
		if contents[i], err = s.Contents(ctx, site, members[i]); err != nil {
			return err
		}
		if holder := members[i].Holder; holder != nil {
			progress.Note(ctx, fmt.Sprintf("%s is running (%s), so its files may change as they are read.", site.Name, holder))
		}
		if own, err := s.Keyring(ctx, site, members[i].Node); err != nil {
			return err
		} else if own != nil {
			ring.Keys = append(ring.Keys, own.Keys...)
		}
	}
	if len(ring.Keys) == 0 && opts.Access.EncryptionConfig == "" {
		ring = nil
	}
	t, err := build(ctx, s.Pool, contents, ring, trust)
	if err != nil {
		return err
	}
	t.origin = origin{opts, members}
	return use(t)
}

// Sources names the sources.
func (o origin) Sources() []string {
	return text.Map(o.members, func(m *facts.Member) string { return m.Name })
}

// flags repeats what the tool must be told again to open the sources.
func (o origin) flags() []string {
	var flags []string
	a := o.opts.Access
	for _, flag := range [][2]string{{"--wal-dir", a.WALDir}, {"--root", a.Root}, {"--ssh-command", a.SSHCommand}, {"--trust", o.opts.Trust}} {
		if flag[1] != "" {
			flags = append(flags, flag[:]...)
		}
	}
	if a.Sudo {
		flags = append(flags, "--sudo")
	}
	return flags
}

// Command is a command line of this tool over the same sources.
func (o origin) Command(name string, args ...string) string {
	if config := o.opts.Access.EncryptionConfig; config != "" {
		args = slices.Concat(args, []string{"--encryption-config", config})
	}
	return text.Rescue(slices.Concat([]string{name}, o.Sources(), args, o.flags())...)
}

// rewind is the command that takes the whole cluster back to a revision.
func (o origin) rewind(rev etcd.Revision) string {
	at := append([]string{"--at-revision", fmt.Sprint(rev)}, o.flags()...)
	var places []string
	if dir := slices.IndexFunc(o.members, func(m *facts.Member) bool { return m.Dir != "" }); dir >= 0 {
		places, _ = remedy.Places(o.members, o.members[dir].Membership)
	}
	if places == nil {
		return text.Rescue(slices.Concat([]string{"export"}, o.Sources(), []string{"--to", "rescued.db"}, at)...)
	}
	var from []string
	if slices.ContainsFunc(o.Sources(), func(name string) bool { return !slices.Contains(places, name) }) {
		for _, name := range o.Sources() {
			from = append(from, "--from", name)
		}
	}
	return text.Rescue(slices.Concat([]string{"restore"}, places, from, at)...)
}
