package diagnose

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/advice"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/facts"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
)

var permissionRules = []Rule{{
	ID: "permissions",
	Doc: "The user that etcd runs as cannot write the data dir or some of its files, as after a restore run as root. That user is " +
		"the one in the unit or the pod. Where neither names one, it is taken to be the owner of the data dir.",
	Logs: []string{"permission denied", "cannot access data directory", "cannot write to WAL directory"},
	Fix:  "Give the files back to etcd's user. Nothing is lost.",
	Run:  permissions,
}}

func permissions(c *Case) *Problem {
	if c.Dir == "" {
		return nil
	}
	user := *cmp.Or(c.ServiceUser(), &distro.User{Owner: c.Owner.Owner()})
	var files []fileio.Stat
	if c.Owner.Mode.IsDir() { // else the data dir is yet to be made
		files = append(files, c.Owner)
		files[0].Name = ".."
	}
	denied := facts.DeniedFiles(append(files, c.Files...), user)
	if denied == nil && user.Barred == nil {
		return nil
	}
	var evidence []string
	for _, f := range denied {
		name := path.Join("member", f.Name)
		if name == "." {
			name = "the data dir"
		}
		evidence = append(evidence, fmt.Sprintf("%s has owner %s and mode %04o", name, f.Owner(), f.Mode.Perm()))
	}
	for _, dir := range user.Barred {
		evidence = append(evidence, "it cannot pass through "+dir)
	}
	p := &Problem{
		Severity: Error,
		Summary: fmt.Sprintf("etcd runs as user %s, who cannot write all of its files, so it dies with \"permission denied\".",
			cmp.Or(user.Name, fmt.Sprint(user.UID))),
		Evidence: some(evidence),
		Risk:     "Nothing is lost.",
		WayOut:   advice.Prerequisite{Steps: advice.Do("Give the files to etcd's user.", c.giveFiles(user, denied)...)},
	}
	switch {
	case c.ServiceUser() == nil:
		p.Summary = fmt.Sprintf("User %d owns the data dir but cannot write all of its files; "+
			"an etcd that runs as that user dies with \"permission denied\".", user.UID)
		if !c.Log.DiedOf("permission denied") {
			p.Severity = Warning
		}
	case user.Adopts && !closedToOwner(denied):
		p.Severity, p.WayOut = Info, nil
		p.Summary = fmt.Sprintf("Some files are not yet those of user %d, whom etcd runs as. Its service hands them over as it starts.", user.UID)
	default:
		p.Evidence = append(p.Evidence, fmt.Sprintf("%s runs etcd as %s", c.Node.Origin, user.Owner))
	}
	return p
}

// closedToOwner reports whether the mode of any of these files would stop even its owner.
func closedToOwner(files []fileio.Stat) bool {
	return slices.ContainsFunc(files, func(f fileio.Stat) bool {
		f.UID = 1 // anyone but root
		return facts.DeniedFiles([]fileio.Stat{f}, distro.User{Owner: f.Owner()}) != nil
	})
}

// giveFiles lists the commands that let a user in. -H is for a data dir that is a link.
func (c *Case) giveFiles(user distro.User, denied []fileio.Stat) []shell.Command {
	dirs := []string{shell.NoFlag(c.Dir)}
	if c.WALDir != "" {
		dirs = append(dirs, shell.NoFlag(c.WALDir))
	}
	var commands []shell.Command
	if denied != nil {
		commands = append(commands, shell.Run(append([]string{"chown", "-R", "-H", user.String()}, dirs...)...))
	}
	if closedToOwner(denied) {
		commands = append(commands, shell.Run(append([]string{"chmod", "-R", "u+rwX"}, dirs...)...))
	}
	if user.Barred != nil {
		commands = append(commands, shell.Run(append([]string{"chmod", "a+x"}, user.Barred...)...))
	}
	return advice.On(c.Name, commands...)
}
