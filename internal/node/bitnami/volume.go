package bitnami

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/base/shell"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
	"github.com/etcdrescue/etcd-rescue/internal/format/bitnamifile"
	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
)

// imageUser is the one that the image runs as, and the chart's fsGroup.
const imageUser = 1001

// recoveryList names the members that are still to be restored from a snapshot. It is among the snapshots.
const recoveryList = ".disaster_recovery"

// Volume is what can be seen of the script around one data dir.
type Volume struct {
	bitnamifile.Files
	// Guessed is set if only the layout suggests the script. The new generation may leave no other sign.
	Guessed bool `json:"guessed,omitempty"`
	// Settings is nil if they are out of sight.
	Settings *Settings `json:"settings,omitempty"`
	// RecoveryList is that file's path, if it is seen to be there.
	RecoveryList string `json:"recovery_list,omitempty"`
	// Owner is the user that owns the volume, or nil if that is root.
	Owner *fileio.Owner `json:"owner,omitempty"`
}

// Recognise returns nil for a data dir that shows no sign of the script. dataDir is absolute, and settings may be nil.
func Recognise(dataDir string, settings *Settings) *Volume {
	root := filepath.Dir(dataDir)
	v := &Volume{Files: bitnamifile.Read(dataDir), Settings: settings, Owner: ownerOf(dataDir)}
	mounted := bitnamifile.IsOnVolume(dataDir) && bitnamifile.IsMountPath(root)
	if v.Guessed = !v.Any() && settings == nil && !mounted; v.Guessed {
		likeImages := v.Owner != nil && v.Owner.UID == imageUser
		if !bitnamifile.IsOnVolume(dataDir) || !likeImages && !bitnamifile.HoldsOnlyData(root) {
			return nil
		}
		if !likeImages {
			v.Owner = nil
		}
	}
	snapshots := ""
	if mounted {
		snapshots = strings.TrimSuffix(dataDir, DataDir) + SnapshotsDir
	}
	if settings != nil {
		snapshots = cmp.Or(settings.Snapshots, snapshots)
	}
	if _, err := os.Lstat(filepath.Join(snapshots, recoveryList)); snapshots != "" && err == nil {
		v.RecoveryList = filepath.Join(snapshots, recoveryList)
	}
	return v
}

// ownerOf takes the first file that is not root's. A fresh claim is root's, and shows only the pod's fsGroup.
func ownerOf(dataDir string) *fileio.Owner {
	paths := []string{"member", bitnamifile.MemberID, "."}
	if bitnamifile.IsOnVolume(dataDir) {
		paths = append(paths, bitnamifile.RemovalLog, "..")
	}
	var byGroup *fileio.Owner
	for _, path := range paths {
		info, err := os.Stat(filepath.Join(dataDir, path))
		if err != nil {
			continue
		}
		switch owner := fileio.StatOf("", info).Owner(); {
		case owner.UID != 0:
			return &owner
		case owner.GID == imageUser:
			byGroup = &fileio.Owner{UID: imageUser, GID: imageUser}
		}
	}
	return byGroup
}

// ShowsSettings reports whether the script's settings have been seen. v may be nil.
func (v *Volume) ShowsSettings() bool { return v != nil && v.Settings != nil }

// KeepsID reports whether the script is one that reads member_id. v may be nil.
func (v *Volume) KeepsID() bool {
	return v != nil && (v.MemberID != nil || v.Removal != nil) && (v.Settings == nil || !v.Settings.NoStoredID)
}

// WrongID reports whether member_id fails to name the member with this ID. v may be nil.
func (v *Volume) WrongID(own etcd.ID) bool {
	return v.KeepsID() && v.MemberID != nil && own != 0 && *v.MemberID != own
}

// RecordsRemoval reports whether the script would empty the data dir on its next start among healthy peers. v may be nil.
func (v *Volume) RecordsRemoval() bool { return v != nil && v.Removal != nil && v.Removal.Recorded }

// FoldersOutside lists the folders besides the data dir that hold a file to be set aside. v may be nil.
func (v *Volume) FoldersOutside(dataDir string) (folders []string) {
	if v != nil && v.Removal != nil {
		folders = append(folders, filepath.Dir(jobfile.RealDir(dataDir)))
	}
	if v != nil && v.RecoveryList != "" {
		folders = append(folders, filepath.Dir(v.RecoveryList))
	}
	return folders
}

// NewMember is what the script is to find beside a member that a job installs.
type NewMember struct {
	// ID goes into member_id, unless it is 0.
	ID etcd.ID
	// InitialCluster is set while the member has yet to join. The container's own settings may found a cluster.
	InitialCluster string
}

// SideFiles lists the script's files for the journal. Those that are absent are listed too, since a stop hook or a rejoin
// may write them later, and undo must not leave those beside the original.
func (v *Volume) SideFiles(dataDir string, m NewMember) []jobfile.SideFile {
	id, join := jobfile.SideFile{Path: bitnamifile.MemberID}, jobfile.SideFile{Path: bitnamifile.JoinSettings}
	if m.ID != 0 {
		id.Content = m.ID.String() + "\n"
	}
	if m.InitialCluster != "" {
		join.Content = "export ETCD_INITIAL_CLUSTER=" + shell.Quote(m.InitialCluster) + "\nexport ETCD_INITIAL_CLUSTER_STATE=existing\n"
	}
	files := []jobfile.SideFile{join, id}
	if bitnamifile.IsOnVolume(jobfile.RealDir(dataDir)) {
		files = append([]jobfile.SideFile{{Path: bitnamifile.RemovalLog}}, files...)
	}
	if v.RecoveryList != "" {
		files = append(files, jobfile.SideFile{Path: v.RecoveryList})
	}
	return files
}
