package fileio

import (
	"fmt"
	"io/fs"
	"slices"
)

// Owner is a user and a group.
type Owner struct {
	UID int `json:"uid"`
	GID int `json:"gid"`
}

// String is the owner as chown takes it.
func (o Owner) String() string { return fmt.Sprintf("%d:%d", o.UID, o.GID) }

// Owner is that of the file.
func (s Stat) Owner() Owner { return Owner{s.UID, s.GID} }

// The kinds of access, as a mode has them for each class of user.
const (
	Read   fs.FileMode = 0o4
	Write  fs.FileMode = 0o2
	Search fs.FileMode = 0o1
)

// Allows reports whether the file's mode gives some access to a user, who is also in these groups.
func (s Stat) Allows(user Owner, groups []int, need fs.FileMode) bool {
	switch {
	case user.UID == 0:
		return true
	case s.UID == user.UID:
		need <<= 6
	case s.GID == user.GID || slices.Contains(groups, s.GID):
		need <<= 3
	}
	return s.Mode&need == need
}
