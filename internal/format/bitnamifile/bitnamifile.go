// Package bitnamifile recognises the volume of Bitnami's etcd image, and reads the files that its scripts keep there.
//
//	data/member/          etcd's own
//	data/member_id        old generation: the ID for `member update` at each start, and for the stop hook
//	data/new_member_envs  variables from the last `member add`, which override the container's
//	member_removal.log    old generation: what etcdctl told the stop hook
package bitnamifile

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/textfile"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// The files' paths, from the data dir.
const (
	MemberID     = "member_id"
	JoinSettings = "new_member_envs"
	RemovalLog   = "../member_removal.log"
)

// Files is what they say. A field is nil if there is no such file.
type Files struct {
	// MemberID points to 0 if the file holds no ID.
	MemberID *etcd.ID `json:"member_id,omitempty"`
	Join     *Join    `json:"join,omitempty"`
	Removal  *Removal `json:"removal,omitempty"`
}

// Join is the member that was last added in this data dir, and the cluster's peer URLs at that time.
type Join struct {
	Name     string   `json:"name"`
	PeerURLs []string `json:"peer_urls"`
}

// Removal is what the stop hook has logged. Only if Recorded is set does the start script act on it.
type Removal struct {
	Recorded bool    `json:"recorded"`
	Member   etcd.ID `json:"member"`
}

// Any reports whether one of the files is there.
func (f Files) Any() bool { return f != Files{} }

var (
	removed    = regexp.MustCompile(`(?m)^Member\s+([a-z0-9]+)\s+removed\s+from\s+cluster\s+[a-z0-9]+$`)
	assignment = regexp.MustCompile(`(?m)^(?:export )?(ETCD_\w+)=["']?(.*?)["']?$`)
)

// Read reads the files of a data dir. One that cannot be read counts as empty, as it does for the scripts.
func Read(dataDir string) (f Files) {
	if text, there := read(dataDir, MemberID); there {
		f.MemberID = new(parseID(text))
	}
	if text, there := read(dataDir, JoinSettings); there {
		f.Join = parseJoin(text)
	}
	if text, there := read(dataDir, RemovalLog); there && IsOnVolume(dataDir) {
		f.Removal = &Removal{}
		if m := removed.FindStringSubmatch(text); m != nil {
			f.Removal = &Removal{Recorded: true, Member: parseID(m[1])}
		}
	}
	return f
}

func read(dataDir, name string) (text string, there bool) {
	path := filepath.Join(dataDir, name)
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return "", false
	}
	text, _ = textfile.Read(path) // see Read
	return text, true
}

func parseID(text string) (id etcd.ID) {
	if id.UnmarshalText([]byte(strings.TrimSpace(text))) != nil {
		return 0
	}
	return id
}

func parseJoin(text string) *Join {
	join := &Join{}
	for _, m := range assignment.FindAllStringSubmatch(text, -1) {
		switch m[1] {
		case "ETCD_NAME":
			join.Name = m[2]
		case "ETCD_INITIAL_CLUSTER":
			join.PeerURLs = nil
			for pair := range strings.SplitSeq(m[2], ",") {
				if _, url, ok := strings.Cut(pair, "="); ok {
					join.PeerURLs = append(join.PeerURLs, url)
				}
			}
		}
	}
	return join
}

const dataName = "data"

// IsOnVolume reports whether a data dir has the name that it has on the volume. If not, the folder above is not the volume.
func IsOnVolume(dataDir string) bool { return filepath.Base(dataDir) == dataName }

// DataDir is the one of a volume.
func DataDir(volume string) string { return filepath.Join(volume, dataName) }

// IsMountPath reports whether a folder is named as the volume is in the container.
func IsMountPath(dir string) bool {
	full, _ := filepath.Abs(dir) // without a working folder, it is not
	return strings.HasSuffix(full, "/bitnami/etcd")
}

// Contents lists a folder, without what the filesystem or this tool has put there.
func Contents(dir string) []string {
	names, _ := fileio.Names(dir) // a folder that is not there holds nothing
	return slices.DeleteFunc(names, func(name string) bool {
		return name == "lost+found" || strings.HasPrefix(name, ".") || strings.Contains(name, "etcd-rescue")
	})
}

// HoldsOnlyData reports whether a folder holds nothing that the volume would not.
func HoldsOnlyData(dir string) bool {
	return !slices.ContainsFunc(Contents(dir), func(name string) bool { return name != dataName && name != filepath.Base(RemovalLog) })
}

// HoldsOnlyDataDirs reports whether all that a folder holds is named as the data dir is, or as one that was set aside.
func HoldsOnlyDataDirs(dir string) bool {
	return !slices.ContainsFunc(Contents(dir), func(name string) bool { return !strings.HasPrefix(name, dataName) })
}
