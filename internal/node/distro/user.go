package distro

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
)

// User is who the node's service runs etcd as.
type User struct {
	fileio.Owner
	// Name is empty if the node's passwd file has none.
	Name string `json:"name,omitempty"`
	// Groups are the user's further ones.
	Groups []int `json:"groups,omitempty"`
	// Adopts is set if the next start gives the data dir to this user, whoever owns it now.
	Adopts bool `json:"adopts,omitempty"`
	// Barred lists the folders above the data dir and the WAL dir that the user cannot pass through.
	Barred []string `json:"barred,omitempty"`

	stateDirs []string
}

// LookupOwner reads USER[:GROUP] as chown does, by the accounts of this machine or of a disk mounted on root. The group
// defaults to the user's own.
func LookupOwner(root, spec string) (fileio.Owner, error) {
	name, group, _ := strings.Cut(spec, ":")
	f := &finder{root: filepath.Clean(cmp.Or(root, os.Getenv(RootVariable), "/"))}
	u, err := f.lookupUser(name, group)
	if err != nil {
		return fileio.Owner{}, err
	}
	return u.Owner, nil
}

// accounts returns the lines of passwd or group, split into at least four fields. os/user reads only this machine's.
func (f *finder) accounts(file string) (lines [][]string) {
	open := f.path
	if f.accountFiles != nil {
		open = f.accountFiles
	}
	content, _ := textfile.Read(open(file)) // numbers need no file
	for line := range strings.Lines(content) {
		if fields := strings.Split(strings.TrimSpace(line), ":"); len(fields) >= 4 {
			lines = append(lines, fields)
		}
	}
	return lines
}

// account finds a user or a group by name or number. A number that has no line stands for itself.
func (f *finder) account(file, name string) (id int, fields []string, err error) {
	all, number := f.accounts(file), name
	if at := slices.IndexFunc(all, func(fields []string) bool { return fields[0] == name || fields[2] == name }); at >= 0 {
		fields, number = all[at], all[at][2]
	}
	n, err := strconv.ParseUint(number, 10, 31)
	if err != nil {
		return 0, nil, fmt.Errorf("%q is not in %s; give its number", name, f.path(file))
	}
	return int(n), fields, nil
}

func (f *finder) lookupUser(name, group string) (*User, error) {
	uid, fields, err := f.account("/etc/passwd", name)
	if err != nil {
		return nil, err
	}
	u := &User{Owner: fileio.Owner{UID: uid}}
	if fields != nil {
		u.Name, group = fields[0], cmp.Or(group, fields[3])
	}
	u.GID, _, err = f.account("/etc/group", cmp.Or(group, strconv.Itoa(uid)))
	return u, err
}

// unitAccount holds the settings of a unit that bear on who runs it.
type unitAccount struct {
	user, group       string
	groups, stateDirs []string
	dynamic           bool
	// privileged is set by a prefix of ExecStart that overrides User, and chowns by a chown before the start.
	privileged, chowns bool
}

func (a *unitAccount) set(key, value string) {
	extend := func(list []string) []string {
		if value == "" {
			return nil
		}
		return append(list, strings.Fields(value)...)
	}
	switch key {
	case "User":
		a.user = value
	case "Group":
		a.group = value
	case "SupplementaryGroups":
		a.groups = extend(a.groups)
	case "StateDirectory":
		a.stateDirs = extend(a.stateDirs)
	case "DynamicUser":
		a.dynamic = slices.Contains([]string{"yes", "true", "on", "1"}, strings.ToLower(value))
	case "ExecStart":
		a.privileged = strings.ContainsAny(strings.TrimSuffix(value, strings.TrimLeft(value, "-@+!:")), "+!")
	case "ExecStartPre":
		a.chowns = value != "" && (a.chowns || strings.Contains(value, "chown -R"))
	}
}

// switchesUser matches a command that starts etcd as a user of its own choosing.
var switchesUser = regexp.MustCompile(`(^|[ /])(docker|podman|nerdctl|ctr|rkt|su|sudo|runuser|setpriv|gosu|chpst)( |$)`)

// unitUser is nil where the files do not tell: under a wrapper, for a name that passwd lacks, and for a dynamic user,
// whose number systemd picks at each start.
func (f *finder) unitUser(unit serviceUnit) *User {
	a := unit.account
	_, direct := etcdArgs(unit.command, "etcd")
	if !direct || a.privileged || a.dynamic && a.user == "" || switchesUser.MatchString(strings.Join(unit.command, " ")) {
		return nil
	}
	u, err := f.lookupUser(cmp.Or(a.user, "0"), a.group)
	if err != nil {
		return nil
	}
	for _, fields := range f.accounts("/etc/group") {
		listed := slices.Contains(a.groups, fields[0]) || slices.Contains(a.groups, fields[2])
		member := u.Name != "" && slices.Contains(strings.Split(fields[3], ","), u.Name)
		if gid, err := strconv.Atoi(fields[2]); err == nil && (listed || member) {
			u.Groups = append(u.Groups, gid)
		}
	}
	u.Adopts, u.stateDirs = a.chowns, a.stateDirs
	return u
}

// completeUser adds what depends on where the node's data is.
func (f *finder) completeUser(n *Node) {
	if n.Distro == K0s && filepath.Base(n.DataDir) == "etcd" {
		n.User = f.k0sUser()
	}
	u := n.User
	if u == nil || n.Distro != Systemd { // a container has its folders mounted, and so passes through none
		return
	}
	for _, name := range u.stateDirs {
		// systemd gives all of a state directory to the user, but only if the folder itself has another owner.
		dir := f.path(filepath.Join("/var/lib", name))
		if info, err := os.Stat(dir); err == nil && strings.HasPrefix(n.DataDir+"/", dir+"/") && fileio.StatOf("", info).Owner() != u.Owner {
			u.Adopts = true
		}
	}
	for _, inner := range []string{n.DataDir, n.WALDir} {
		for dir := filepath.Dir(inner); len(dir) > len(f.root) && !u.Adopts; dir = filepath.Dir(dir) {
			info, err := os.Stat(dir)
			if err == nil && !fileio.StatOf("", info).Allows(u.Owner, u.Groups, fileio.Search) && !slices.Contains(u.Barred, dir) {
				u.Barred = append(u.Barred, dir)
			}
		}
	}
}

// securityContext is that of a pod or of a container.
type securityContext struct {
	RunAsUser, RunAsGroup *int
	SupplementalGroups    []int
}

// user is nil unless the manifest names one, since the image may.
func (p foundPod) user() *User {
	pod, own := p.Spec.SecurityContext, p.SecurityContext
	uid := cmp.Or(own.RunAsUser, pod.RunAsUser)
	if uid == nil {
		return nil
	}
	return &User{
		Owner: fileio.Owner{UID: *uid, GID: *cmp.Or(own.RunAsGroup, pod.RunAsGroup, new(0))}, Groups: pod.SupplementalGroups,
		Adopts: strings.HasPrefix(p.home, rke2Manifests), // rke2 gives the data dir to the user as it writes the manifest
	}
}

// k0sUser is the user etcd, if there is one. k0s gives it the data dir at each start (pkg/component/controller/etcd.go).
func (f *finder) k0sUser() *User {
	u, err := f.lookupUser("etcd", "0")
	if err != nil {
		return nil
	}
	u.Adopts = true
	return u
}
