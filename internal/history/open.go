package history

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
)

// Options says how to read sources.
type Options struct {
	Access session.Options
	// With names more sources to draw on.
	With []string
	// Trust names the source that is right where they disagree.
	Trust string
	// Attempts adds the last puts of deleted keys even where they cannot be shown to have been applied.
	Attempts bool
}

// origin is what it takes to write a command about the same sources.
type origin struct {
	opts    Options
	members []*facts.Source
}

// Read builds the timeline of some sources of one cluster, and hands it to use while their files are open. With no
// names, it reads this node's etcd.
func Read(ctx context.Context, names []string, opts Options, use func(*Timeline) error) error {
	s := session.Open(opts.Access)
	defer s.Close()
	if len(names) == 0 {
		names = []string{""}
	}
	sites, err := s.Connect(ctx, slices.Concat(names, opts.With)...)
	if err != nil {
		return err
	}
	trust, err := session.Trusted(opts.Trust, sites)
	if err != nil {
		return err
	}
	members, err := session.Each(sites, func(site *session.Site) (*facts.Source, error) {
		return s.Examine(ctx, site, session.Check{ReadOptions: source.Whole, Verify: session.VerifyNever})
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
	t, err := builders[contents[0].Store()](ctx, s.Pool, contents, ring, scope{trust, opts.Attempts})
	if err != nil {
		return err
	}
	t.origin = origin{opts, members}
	return use(t)
}

// Sources names the sources.
func (o origin) Sources() []string {
	return xslices.Map(o.members, func(m *facts.Source) string { return m.Name })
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
func (o origin) Command(name string, args ...string) shell.Command {
	if config := o.opts.Access.EncryptionConfig; config != "" {
		args = slices.Concat(args, []string{"--encryption-config", config})
	}
	return shell.Rescue(slices.Concat([]string{name}, o.Sources(), args, o.flags())...)
}

// rewind is the command that takes the whole cluster back to a revision.
func (o origin) rewind(rev etcd.Revision) shell.Command {
	at := append([]string{"--at-revision", fmt.Sprint(rev)}, o.flags()...)
	var places []string
	if dir := slices.IndexFunc(o.members, func(m *facts.Source) bool { return m.Dir != "" }); dir >= 0 {
		places, _ = advice.Places(o.members, o.members[dir].Membership)
	}
	if places == nil {
		return shell.Rescue(slices.Concat([]string{"export"}, o.Sources(), []string{"--to", "rescued.db"}, at)...)
	}
	var from []string
	if slices.ContainsFunc(o.Sources(), func(name string) bool { return !slices.Contains(places, name) }) {
		for _, name := range o.Sources() {
			from = append(from, "--from", name)
		}
	}
	return shell.Rescue(slices.Concat([]string{"restore"}, places, from, at)...)
}
