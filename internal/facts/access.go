package facts

import (
	"path"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/node/distro"
	"github.com/etcdrescue/etcd-rescue/internal/source"
)

// ServiceUser is who the node's service runs etcd as, or nil if that is not known.
func (s HostFacts) ServiceUser() *distro.User {
	if s.Node == nil {
		return nil
	}
	return s.Node.User
}

// DeniedFiles lists those of a member's files and folders that an etcd that runs as user needs, and cannot use.
func DeniedFiles(files []fileio.Stat, user distro.User) (denied []fileio.Stat) {
	for _, f := range files {
		need := fileio.Read | fileio.Write
		switch {
		case f.Mode.IsDir():
			need |= fileio.Search
		case path.Ext(f.Name) == ".snap":
			need = fileio.Read
		case f.Name != source.DBName && path.Ext(f.Name) != ".wal":
			continue
		}
		if !f.Allows(user.Owner, user.Groups, need) {
			denied = append(denied, f)
		}
	}
	return denied
}
