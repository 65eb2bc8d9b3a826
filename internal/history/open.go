package history

import (
	"context"
	"fmt"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/backups"
	"github.com/etcdrescue/etcd-rescue/internal/base/progress"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/base/xslices"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/session"
	"github.com/etcdrescue/etcd-rescue/internal/source"
	"github.com/etcdrescue/etcd-rescue/internal/store/kube"
	"github.com/etcdrescue/etcd-rescue/internal/store/mvcc"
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
	// Range and Lacks say which backups of a folder are needed: those from the start of the range on, or else the newest
	// of which Lacks has nothing to say. With neither, a timeline takes them all.
	Range Range
	Lacks func(*mvcc.Image, *kube.Keyring) string
}

// need is what a timeline wants of a folder. It always has the newest backup, which shows what has come back since.
func (o Options) need() backups.Need {
	if o.Lacks != nil && o.Range.Open() {
		return backups.Need{Lacks: o.Lacks, Later: backups.NewestToo, AllowBare: true}
	}
	start := backups.Point{Revision: max(o.Range.Since-1, 0), Time: o.Range.SinceTime}
	return backups.Need{At: start, Later: backups.AllLater, AllowBare: true}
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
	f, err := openFiles(ctx, s, names, opts, opts.need())
	if err != nil {
		return err
	}
	t, err := f.timeline(ctx)
	if err != nil {
		return err
	}
	return use(t)
}

// files is some sources of one cluster, read and still open.
type files struct {
	origin
	session  *session.Session
	sites    []*session.Site
	contents []*source.Contents
	// ring has the keys that were given or discovered, and is nil if there are none.
	ring  *kube.Keyring
	trust string
}

func openFiles(ctx context.Context, s *session.Session, names []string, opts Options, need backups.Need) (_ *files, err error) {
	if len(names) == 0 {
		names = []string{""}
	}
	f := &files{origin: origin{opts: opts}, session: s}
	if f.sites, err = s.ConnectSources(ctx, need, slices.Concat(names, opts.With)...); err != nil {
		return nil, err
	}
	if f.trust, err = session.Trusted(opts.Trust, f.sites); err != nil {
		return nil, err
	}
	f.members, err = session.Each(f.sites, func(site *session.Site) (*facts.Source, error) {
		return s.Examine(ctx, site, session.Check{ReadOptions: source.Whole, Verify: session.VerifyNever})
	})
	if err != nil {
		return nil, err
	}
	f.contents = make([]*source.Contents, len(f.sites))
	for i, site := range f.sites {
		if f.contents[i], err = s.Contents(ctx, site, f.members[i]); err != nil {
			return nil, err
		}
		if holder := f.members[i].Holder; holder != nil {
			progress.Note(ctx, fmt.Sprintf("%s is running (%s), so its files may change as they are read.", site.Name, holder))
		}
	}
	if f.ring, err = s.KeyringOfAll(ctx, session.Homes(f.sites, f.members)); err != nil {
		return nil, err
	}
	return f, nil
}

func (f *files) timeline(ctx context.Context) (*Timeline, error) {
	t, err := builders[f.contents[0].Store()](ctx, f.session.Pool, f.contents, f.ring, scope{f.trust, f.opts.Attempts})
	if err != nil {
		return nil, err
	}
	t.origin = f.origin
	return t, nil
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
	return shell.Rescue(slices.Concat([]string{name}, facts.Arguments(o.members), args, o.flags())...)
}

// rewind is the command that takes the whole cluster back to a revision.
func (o origin) rewind(rev etcd.Revision) shell.Command {
	at := append([]string{"--at-revision", fmt.Sprint(rev)}, o.flags()...)
	var places []string
	if dir := slices.IndexFunc(o.members, func(m *facts.Source) bool { return m.Dir != "" }); dir >= 0 {
		places, _ = advice.Places(o.members, o.members[dir].Membership)
	}
	if places == nil {
		return shell.Rescue(slices.Concat([]string{"export"}, facts.Arguments(o.members), []string{"--to", "rescued.db"}, at)...)
	}
	var from []string
	if slices.ContainsFunc(facts.Arguments(o.members), func(name string) bool { return !slices.Contains(places, name) }) {
		for _, name := range facts.Arguments(o.members) {
			from = append(from, "--from", name)
		}
	}
	return shell.Rescue(slices.Concat([]string{"restore"}, places, from, at)...)
}
