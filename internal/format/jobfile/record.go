// Package jobfile reads the journal that repair and restore keep beside the data that they replace. It never writes:
// package journal does that.
//
// A job lives in the data dir, beside member/:
//
//	etcd-rescue/0001/journal.json
//	etcd-rescue/0001/new    the staged member
//	etcd-rescue/0001/old    the fence: a plain file
//
// Fencing exchanges member with old, and installing exchanges member with new. So member is always the whole original,
// the fence or the whole replacement, and which one it is can be read from what is a file and what is a folder.
// etcd cannot start on the fence, whereas with no member/ at all it would start an empty cluster.
//
// Where a supervisor may empty the data dir, the folder is etcd-rescue.NAME beside it, NAME being the data dir's.
//
// For kine it is the other way round: the member is the file state.db, the fence is a folder, and the jobs are in
// state.db.etcd-rescue. The -wal and -shm follow their database while it is fenced.
package jobfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// Format is the version of journal.json and of the folder around it.
const Format = 1

// Phase is how far a job has come. Each is written before the work that it names begins.
type Phase string

// The phases, in order.
const (
	Begun      Phase = "begun"
	Fencing    Phase = "fencing"
	Fenced     Phase = "fenced"
	Installing Phase = "installing"
	Done       Phase = "done"
	// Withdrawing takes the replacement out, and Returning puts the original back.
	Withdrawing Phase = "withdrawing"
	Returning   Phase = "returning"
	Undone      Phase = "undone"
)

var phases = []Phase{Begun, Fencing, Fenced, Installing, Done, Withdrawing, Returning, Undone}

// Record is journal.json.
type Record struct {
	Format int `json:"format"`
	// ID is shared by all the targets of one job. Number counts the jobs in this target.
	ID      string    `json:"id"`
	Number  int       `json:"number"`
	Command string    `json:"command"`
	Started time.Time `json:"started"`
	// Request tells whether a later command is the same one.
	Request string `json:"request"`
	// Sources is the fingerprint of the inputs besides the targets.
	Sources string   `json:"sources,omitempty"`
	Places  []string `json:"places"`
	Token   string   `json:"token,omitempty"`
	// AtTime is the time that the replacement's state was chosen by, if it was.
	AtTime time.Time `json:"at_time,omitzero"`
	// Member is who the replacement is. Commit and Last are those of the original's log.
	Member etcd.ID    `json:"member"`
	Commit etcd.Index `json:"commit"`
	Last   etcd.Index `json:"last"`
	WALDir string     `json:"wal_dir,omitempty"`
	// Revision is the replacement's. SalvagedAlone is set if that was rebuilt key by key from nothing but the originals.
	// A journal may lack both.
	Revision      etcd.Revision `json:"revision,omitempty"`
	SalvagedAlone bool          `json:"salvaged_alone,omitempty"`
	// Cluster and Members are the replacement's too, as it was read back. A journal may lack both.
	Cluster etcd.ID   `json:"cluster,omitempty"`
	Members []etcd.ID `json:"members,omitempty"`
	// KeepIn is a folder on another disk to which the original is moved.
	KeepIn string `json:"keep_in,omitempty"`
	// Owner is set if the new files go to another user than the old ones have.
	Owner *fileio.Owner `json:"owner,omitempty"`
	// Unreadable is set if the disk cannot read all of the original. It then stays where it is, and KeepIn gets a copy.
	Unreadable bool `json:"unreadable,omitempty"`
	// Before and After are the fingerprints of the original and the replacement. After is set once staging is verified.
	Before string `json:"before"`
	After  string `json:"after,omitempty"`

	Phase     Phase `json:"phase"`
	HadMember bool  `json:"had_member"`
	// MadeDirs lists the folders that the job created, to be removed if it is undone.
	MadeDirs []string `json:"made_dirs,omitempty"`
	// Moved is set while the original is whole in KeepIn.
	Moved bool `json:"moved,omitempty"`
	// Installed is set once installing has begun, and so the WAL folder may hold new files.
	Installed bool `json:"installed,omitempty"`
	// Displaced is set when undo keeps a replacement that etcd has run on, or whose original has changed.
	Displaced bool `json:"displaced,omitempty"`
	// Stopped is set while the services that the job, or its undo, has stopped have yet to be started.
	Stopped bool `json:"stopped,omitempty"`
	// AtRisk is set if the cluster would delete objects on starting. The job then never starts the services.
	AtRisk bool `json:"at_risk,omitempty"`
	// HiddenFromUndo is set once a later job has been undone, so that repeating that undo does not reach this one.
	HiddenFromUndo bool `json:"shadowed,omitempty"`
	// SideFiles are the supervisor's. SideFilesKept is set once those of the original have all been set aside.
	SideFiles     []SideFile `json:"side_files,omitempty"`
	SideFilesKept bool       `json:"side_files_kept,omitempty"`
	// Join is set for a job of replace. Its replacement is an empty member folder, and Member is the one that leaves, or 0.
	Join *Join `json:"join,omitempty"`
}

// Join is what replace needs to carry on once the member's own files are gone. How far it has come is read from the cluster.
type Join struct {
	Cluster etcd.ID `json:"cluster"`
	// Member is the new one, without its ID. Its Learner is set if it is to stay one.
	Member etcd.Member `json:"member"`
	// Peers are the client URLs of the other members.
	Peers []string `json:"peers"`
	// Complete is set once the new member has been promoted and checked.
	Complete bool `json:"complete,omitempty"`
}

// Joining reports whether the job is a replacement that has yet to be completed or undone.
func (r Record) Joining() bool { return r.Join != nil && !r.Join.Complete && !r.Reversing() }

// Unfinished reports whether the job stopped half-way, in either direction.
func (r Record) Unfinished() bool { return r.Phase != Done && r.Phase != Undone }

// Reversing reports whether the job is being, or has been, undone.
func (r Record) Reversing() bool {
	return r.Phase == Withdrawing || r.Phase == Returning || r.Phase == Undone
}

// check rejects a record that no job wrote. Acting on one could remove the original.
func (r Record) check() error {
	switch {
	case r.Format < 1 || r.ID == "" || strings.Contains(r.ID, "/"):
		return errors.New("its format or its ID is missing or wrong")
	case !slices.Contains(phases, r.Phase):
		return fmt.Errorf("%q is not a phase", r.Phase)
	case slices.ContainsFunc(r.SideFiles, SideFile.namesNoFile):
		return errors.New("one of its side files is no file")
	case r.contradictsItself():
		return errors.New("its fields contradict each other")
	}
	return nil
}

func (r Record) contradictsItself() bool {
	skippedInstalling := (r.Phase == Installing || r.Phase == Done) && !r.Installed
	fingerprintOfNothing := r.Before != "" && !r.HadMember
	movedNowhere := r.Moved && r.KeepIn == ""
	return skippedInstalling || fingerprintOfNothing || movedNowhere
}
