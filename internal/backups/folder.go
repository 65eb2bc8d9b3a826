package backups

import (
	"slices"

	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// Folder is a folder of backups, or a prefix in a bucket.
type Folder struct {
	// Name is as the operator typed it.
	Name    string
	Entries []Entry
	// Members are the other sources of the command, or else the places that it will write. They say which cluster is meant.
	Members []Lineage
	// Alone is set if there are no other sources.
	Alone  bool
	Reader Reader
}

// Reader opens the entries of a folder. Its methods fail only for a fault that is not the backup's, such as a lost
// connection. That ends the command, since a newer backup must not be passed over for it.
type Reader interface {
	// Read checks a whole file. It returns nil for one that is no backup.
	Read(Entry) (*Backup, error)
	// Revision and UID give what can be learned at next to no cost, or else zero. The one is in a few pages of a plain
	// file, and the other in the metadata that k3s gives an object.
	Revision(Entry) (etcd.Revision, error)
	UID(Entry) (string, error)
	// Joins reports whether the engine would join a backup with the members' logs.
	Joins(*Backup) (bool, error)
	// Lacks applies Need.Lacks to a backup.
	Lacks(*Backup) (string, error)
}

// survey reads a folder's entries as they are asked for, and each at most once. After an error it reads no more.
type survey struct {
	Folder
	order
	read      map[string]*Backup
	revisions map[string]etcd.Revision
	uids      map[string]string
	// cluster is the stores that are known to be of the cluster that is meant, and byMembers says that the members began it.
	cluster   family
	byMembers bool
	// others is the backups that the members' logs have disowned.
	others family
	owned  map[string]bool
	err    error
}

func newSurvey(f Folder) *survey {
	s := &survey{
		Folder: f, order: presume(f.Entries),
		read: map[string]*Backup{}, revisions: map[string]etcd.Revision{}, uids: map[string]string{}, owned: map[string]bool{},
	}
	s.cluster = slices.DeleteFunc(slices.Clone(f.Members), func(l Lineage) bool { return !l.known() })
	s.byMembers = len(s.cluster) > 0
	return s
}

// sequence has every entry, in the order in which they are read if all must be.
func (s *survey) sequence() []Entry { return slices.Concat(s.placed, s.unplaced) }

func (s *survey) isRead(e Entry) bool {
	_, done := s.read[e.Source]
	return done
}

// backup returns nil for a file that is none.
func (s *survey) backup(e Entry) *Backup { return once(s, s.read, e, s.Reader.Read) }

func (s *survey) revision(e Entry) etcd.Revision { return once(s, s.revisions, e, s.Reader.Revision) }

func (s *survey) uid(e Entry) string { return once(s, s.uids, e, s.Reader.UID) }

func once[T any](s *survey, known map[string]T, e Entry, ask func(Entry) (T, error)) T {
	if _, done := known[e.Source]; !done && s.err == nil {
		known[e.Source], s.err = ask(e)
	}
	return known[e.Source]
}

// sound returns the entry's backup if that is whole and of the cluster, or else nil.
func (s *survey) sound(e Entry) *Backup {
	if !s.isRead(e) && s.disownedByUID(e) {
		return nil
	}
	b := s.backup(e)
	if b == nil || b.Status != Sound || !s.owns(b) {
		return nil
	}
	return b
}

func (s *survey) disownedByUID(e Entry) bool {
	hasUID := func(l Lineage) bool { return l.UID != "" }
	if !slices.ContainsFunc(s.cluster, hasUID) {
		return false
	}
	uid := s.uid(e)
	return uid != "" && !slices.ContainsFunc(s.cluster, func(l Lineage) bool { return l.UID == uid })
}

// outcome is an entry as the operator is told of it, or nil if it is no backup or has not been looked at.
func (s *survey) outcome(e Entry) *Backup {
	b := s.read[e.Source]
	switch _, asked := s.uids[e.Source]; {
	case b == nil && (s.isRead(e) || !asked || !s.disownedByUID(e)):
		return nil
	case b == nil:
		b = &Backup{Entry: e}
	case b.Status != Sound || s.owns(b):
		return b
	}
	foreign := *b
	foreign.Status, foreign.Why = Foreign, "it is of another cluster than most of the backups"
	if s.byMembers && b.Status != "" && s.cluster.kinship(b.Lineage) == alike {
		foreign.Why = "it is of another cluster or history: its members are the same, and its data does not fit their log"
	} else if s.byMembers {
		foreign.Why = "it is of another cluster than the members"
	}
	return &foreign
}

// soundSoFar lists the sound backups that have been read, the oldest first.
func (s *survey) soundSoFar() (all []*Backup) {
	for _, e := range slices.Backward(s.sequence()) {
		if s.isRead(e) && s.sound(e) != nil {
			all = append(all, s.read[e.Source])
		}
	}
	slices.SortStableFunc(all, compareAge)
	return all
}
