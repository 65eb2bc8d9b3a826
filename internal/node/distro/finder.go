package distro

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// finder looks at the files under one root.
type finder struct {
	Search
	// asked is the root as it was given.
	asked, root string
	live        bool
	// contents holds each file that has been read, by the path that this process opens.
	contents map[string]string
	// accountFiles maps passwd and group to a container's own. It is nil for the node's.
	accountFiles func(string) string
}

// path maps a path on the node to one that this process can open. Absolute links stay inside the root.
func (f *finder) path(onNode string) string {
	if onNode == "" || f.root == "/" {
		return onNode
	}
	return filepath.Join(f.root, followLinks(onNode, func(step string) (string, error) { return os.Readlink(filepath.Join(f.root, step)) }))
}

// followLinks resolves a path in some other tree than this process's, whose links readLink reads.
func followLinks(path string, readLink func(string) (string, error)) string {
	done, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0; {
		next := filepath.Join(done, rest[0])
		rest = rest[1:]
		target, err := readLink(next)
		if err != nil || links > 40 {
			done = next
			continue
		}
		links++
		if filepath.IsAbs(target) {
			done = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return done
}

// glob lists the paths on the node whose last part fits a pattern.
func (f *finder) glob(pattern string) []string {
	dirs := []string{filepath.Dir(pattern)}
	if strings.Contains(dirs[0], "*") {
		dirs = f.glob(dirs[0])
	}
	var out []string
	for _, dir := range dirs {
		names, err := fileio.Names(f.path(dir)) // a folder that is not there holds nothing
		f.denied(dir, err)
		for _, name := range names {
			if ok, _ := filepath.Match(filepath.Base(pattern), name); ok && !strings.HasPrefix(name, ".") {
				out = append(out, filepath.Join(dir, name))
			}
		}
	}
	return out
}

func (f *finder) exists(onNode string) bool {
	_, err := os.Stat(f.path(onNode))
	f.denied(filepath.Dir(onNode), err)
	return err == nil
}

// denied reports a folder that this user may not look into, since what it holds could name another data dir.
func (f *finder) denied(dir string, err error) {
	if errors.Is(err, fs.ErrPermission) {
		f.problem(dir, errors.New("permission denied; run this as root"))
	}
}

func (f *finder) read(onNode string) (string, bool) {
	path := f.path(onNode)
	if content, known := f.contents[path]; known {
		return content, true
	}
	content, err := textfile.Read(path)
	if err == nil {
		f.contents[path] = content
	} else if !errors.Is(err, fs.ErrNotExist) {
		f.problem(onNode, err)
	}
	return content, err == nil
}

func (f *finder) problem(onNode string, err error) {
	if line := fmt.Sprintf("%s: %v", f.path(onNode), err); !slices.Contains(f.Problems, line) {
		f.Problems = append(f.Problems, line)
	}
}

func (f *finder) look(onNode string) { f.Looked = append(f.Looked, f.path(onNode)) }

// add lists a node, given etcd's settings. toHost maps a path as etcd sees it to one on the node.
func (f *finder) add(n Node, flags Flags, toHost func(string) string) {
	// With a config file, etcd ignores every other flag and variable (server/etcdmain/config.go).
	if file := flags["config-file"]; file != "" {
		fromFile, ok := f.configFile(toHost(file))
		if !ok {
			f.problem(n.Origin, fmt.Errorf("its config file %s cannot be used", file))
			return
		}
		flags, n.ConfigFile = fromFile, f.path(toHost(file))
	}
	if err := misspelt(flags); err != nil {
		f.problem(n.Origin, err)
		return
	}
	if strings.Contains(flags["data-dir"]+flags["wal-dir"], "$") {
		f.problem(n.Origin, errLateVariable)
		return
	}
	f.complete(&n, flags, toHost)
	f.record(n)
}

var errLateVariable = errors.New("its data dir or WAL dir depends on a variable that is set only when etcd starts")

// complete fills in all that follows from the flags that count.
func (f *finder) complete(n *Node, flags Flags, toHost func(string) string) {
	local := func(names ...string) string {
		for _, name := range names {
			if flags[name] != "" {
				return f.path(toHost(flags[name]))
			}
		}
		return ""
	}
	list := func(name string) []string {
		return strings.FieldsFunc(flags[name], func(r rune) bool { return r == ',' || r == ' ' })
	}
	n.Origin, n.Flags, n.Live, n.Root = f.path(n.Origin), flags, f.live, strings.TrimSuffix(f.root, "/")
	n.Name = cmp.Or(flags["name"], n.Name)
	n.DataDir = filepath.Clean(cmp.Or(local("data-dir"), f.path(n.DataDir), f.path(toHost(cmp.Or(n.Name, "default")+".etcd"))))
	n.WALDir, n.PeerURLs, n.ClientURLs = local("wal-dir"), list("initial-advertise-peer-urls"), list("advertise-client-urls")
	if quota := flags["quota-backend-bytes"]; quota != "" {
		var err error
		if n.Quota, err = strconv.ParseInt(quota, 0, 64); err != nil {
			f.Problems = append(f.Problems, fmt.Sprintf("%s: quota-backend-bytes is %q, which is not a number", n.Origin, quota))
		}
	} else if len(flags) > 0 {
		n.Quota = etcd.DefaultQuota
	}
	n.TLS = flags.clientTLS(func(path string) string { return f.path(toHost(path)) })
	n.EncryptionConfig = f.path(cmp.Or(n.EncryptionConfig, f.first(encryptionConfigs)))
	n.Backups = f.backups(n.DataDir)
	n.Certificates = f.certificates(*n, local)
	f.completeUser(n)
}

// addVacant notes where an installed distribution would keep its data.
func (f *finder) addVacant(n Node) {
	n.Origin, n.DataDir, n.Live, n.Root = f.path(n.Origin), f.path(n.DataDir), f.live, strings.TrimSuffix(f.root, "/")
	n.EncryptionConfig = f.path(n.EncryptionConfig)
	f.vacant = append(f.vacant, n)
}

// record lists a node. If its data dir is listed already, what starts it may be a rival of the first.
func (f *finder) record(n Node) {
	first := nodeAt(f.Nodes, n.DataDir)
	if first == nil {
		f.Nodes = append(f.Nodes, n)
		return
	}
	canStart := n.Etcd != (Service{}) && n.Etcd.Aside == ""
	sameUnit := n.Etcd.Manifest == "" && n.Etcd.Unit == first.Etcd.Unit
	if canStart && !sameUnit {
		first.Rivals = append(first.Rivals, n.Etcd)
	}
}

func (f *finder) first(paths []string) string {
	if at := slices.IndexFunc(paths, f.exists); at >= 0 {
		return paths[at]
	}
	return ""
}

// backups lists the backups and set-aside data dirs near a data dir, newest first.
func (f *finder) backups(dataDir string) []string {
	found := Siblings(dataDir)
	for _, pattern := range backupPatterns {
		for _, match := range f.glob(pattern) {
			found = append(found, f.path(match))
		}
	}
	snapshots := filepath.Join(filepath.Dir(dataDir), "snapshots")
	names, _ := fileio.Names(snapshots) // only k3s and rke2 have this folder
	for _, name := range names {
		found = append(found, filepath.Join(snapshots, name))
	}
	modified := func(path string) int64 {
		if info, err := os.Stat(path); err == nil {
			return info.ModTime().UnixNano()
		}
		return 0
	}
	slices.SortStableFunc(found, func(a, b string) int { return cmp.Compare(modified(b), modified(a)) })
	return found[:min(len(found), 20)]
}
