package apply

import (
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/session"
)

// WALDirMeaning is what --wal-dir says of a command's targets.
type WALDirMeaning int

// The meanings.
const (
	// WALIsThere is for a repair: the flag says where the member keeps its WAL.
	WALIsThere WALDirMeaning = iota
	// WALGoesThere is for a restore: the flag says where the new members are to keep theirs.
	WALGoesThere
)

// LimitWALDir takes --wal-dir away from the sources that it cannot be meant for. None of them may be a target.
//
// The flag belongs to the targets, and a source must never be read with another member's log. A source keeps it only if
// {name} makes it a folder of its own, or if it says where WALs are now and the source is reached over SSH, since the
// hosts of one cluster are laid out alike.
func LimitWALDir(meaning WALDirMeaning, sources ...*session.Site) {
	for _, site := range sources {
		ownFolder := strings.Contains(site.WALDir, "{name}")
		laidOutAlike := meaning == WALIsThere && site.Host.IsRemote()
		if !ownFolder && !laidOutAlike {
			site.WALDir = ""
		}
	}
}
