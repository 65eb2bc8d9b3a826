package diagnose

import (
	"cmp"
	"path/filepath"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/service"
	"github.com/etcdrescue/etcd-rescue/internal/remote"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// flags repeats what the tool must be told again to open this source.
func (c *Case) flags() []string {
	if c.WALDir != "" && (c.Node == nil || c.Node.WALDir != c.WALDir) {
		return []string{"--wal-dir", c.WALDir}
	}
	return nil
}

// command runs one of the tool's commands on this source.
func (c *Case) command(name string, args ...string) shell.Command {
	return shell.Rescue(name, c.Name).With(args...).With(c.flags()...)
}

// restoreWith is the command that rebuilds this source's cluster with some option of restore. What is not a data dir is
// exported instead.
func (c *Case) restoreWith(option ...string) shell.Command {
	if c.Dir == "" {
		return shell.Rescue("export", c.Name, "--to", "rescued.db").With(option...)
	}
	places, _ := advice.Places(c.clusterSources(), c.membership())
	if pod := c.wholeSet(); pod != nil {
		places = []string{pod.Whole()}
	} else if places == nil {
		places = []string{c.Name}
	}
	return shell.Rescue("restore").With(places...).With(c.flags()...).With(option...)
}

// stop lists the commands that stop this member's etcd, if anything would start it.
func (c *Case) stop() []shell.Command {
	if !c.Supervised() && c.Holder == nil {
		return nil
	}
	return service.StopCommands(c.Node)
}

// anyBackup is a placeholder for the operator to fill in.
const anyBackup = "BACKUP"

// givenBackup is the latest whole backup among the sources, or nil.
func (c *Case) givenBackup() *Case {
	given := slices.DeleteFunc(slices.Clone(c.Cases), func(other *Case) bool { return other.Kind != source.Backup || !other.Usable() })
	if len(given) == 0 {
		return nil
	}
	return slices.MaxFunc(given, func(a, b *Case) int { return cmp.Compare(a.TopRevision(), b.TopRevision()) })
}

// backup names the latest backup among the sources, or else the first that discovery has found on this source's host.
// Where that is one of several, it names their folder, so that a command takes a sound one.
func (c *Case) backup() string {
	if given := c.givenBackup(); given != nil {
		return given.Argument()
	}
	if c.Node == nil || len(c.Node.Backups) == 0 {
		return anyBackup
	}
	first, folder := c.Node.Backups[0], filepath.Dir(c.Node.Backups[0])
	beside := func(other string) bool { return filepath.Dir(other) == folder }
	if !c.isSibling(first) && slices.ContainsFunc(c.Node.Backups[1:], beside) {
		return c.near(folder)
	}
	return c.near(first)
}

func (c *Case) isSibling(path string) bool {
	return slices.ContainsFunc(c.Siblings, func(old facts.Sibling) bool { return old.Path == path })
}

// near is the address of another path on this source's host.
func (c *Case) near(path string) string {
	a, _ := remote.Parse(c.Name) // it has been opened, so it parses
	return a.On(path)
}

// changeMembers runs `etcdctl member` through a peer that serves, ahead of the rest of the way out. With none in sight, it
// is only a suggestion, for the peers that this member's files list.
func (c *Case) changeMembers(text string, args ...string) advice.WayOut {
	args = append([]string{"member"}, args...)
	for _, peer := range c.cluster() {
		if peer != c && peer.Live.Serves() && !peer.Live.Learner {
			return advice.Prerequisite{Steps: advice.Do(text, advice.Etcdctl(peer.Source, nil, args...))}
		}
	}
	return advice.Do(text, advice.Etcdctl(c.Source, advice.ClientURLs(c.membership().OtherVoters(c.ID())), args...))
}
