// Package journal swaps a member's files so that the change can be finished or reversed after a kill at any instant.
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
// For kine it is the other way round: the member is the file state.db, the fence is a folder, and the jobs are in
// state.db.etcd-rescue. The -wal and -shm follow their database while it is fenced.
package journal

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
	"github.com/etcdrescue/etcd-rescue/internal/etcd"
)

// Format is the version of journal.json and of the folder around it.
const Format = 1

// folder holds a data dir's jobs.
const folder = "etcd-rescue"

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

// Record is journal.json.
type Record struct {
	Format int `json:"format"`
	// ID is shared by all the places of one job. Number counts the jobs in this place.
	ID      string    `json:"id"`
	Number  int       `json:"number"`
	Command string    `json:"command"`
	Started time.Time `json:"started"`
	// Request tells whether a later command is the same one.
	Request string `json:"request"`
	// Sources is the fingerprint of the inputs besides the places.
	Sources string   `json:"sources,omitempty"`
	Places  []string `json:"places"`
	Token   string   `json:"token,omitempty"`
	// Member is who the replacement is. Commit and Last are those of the original's log.
	Member etcd.ID    `json:"member"`
	Commit etcd.Index `json:"commit"`
	Last   etcd.Index `json:"last"`
	WALDir string     `json:"wal_dir,omitempty"`
	// KeepIn is a folder on another disk to which the original is moved.
	KeepIn string `json:"keep_in,omitempty"`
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
	// Stopped is set while the services that the job stopped have yet to be started.
	Stopped bool `json:"stopped,omitempty"`
	// HiddenFromUndo is set once a later job has been undone, so that repeating that undo does not reach this one.
	HiddenFromUndo bool `json:"shadowed,omitempty"`
}

// Unfinished reports whether the job stopped half-way, in either direction.
func (r Record) Unfinished() bool { return r.Phase != Done && r.Phase != Undone }

// Reversing reports whether the job is being, or has been, undone.
func (r Record) Reversing() bool {
	return r.Phase == Withdrawing || r.Phase == Returning || r.Phase == Undone
}

// Job is one record and the place that it is in.
type Job struct {
	Record
	Target
}

func (j *Job) home() string { return filepath.Join(j.JobsFolder(), fmt.Sprintf("%04d", j.Number)) }
func (j *Job) old() string  { return filepath.Join(j.home(), "old") }

// Staged is the folder of the replacement before it is installed.
func (j *Job) Staged() string { return filepath.Join(j.home(), "new") }

// walHome is inside a separate WAL folder, since that is often a mount point. etcd reads only *.wal there.
func (j *Job) walHome() string { return filepath.Join(j.WALDir, folder+"-"+j.ID) }

// StagedWAL is the replacement's separate WAL folder, or "".
func (j *Job) StagedWAL() string {
	if j.WALDir == "" {
		return ""
	}
	return filepath.Join(j.walHome(), "new")
}

func (j *Job) keptHome() string {
	return filepath.Join(j.KeepIn, folder+"-"+j.ID+"-"+j.Member.String())
}

// Original returns where the original member and its separate WAL are now. member is "" if there was none.
func (j *Job) Original() (member, wal string) {
	member, wal = j.old(), filepath.Join(j.walHome(), "old")
	switch {
	case j.Moved:
		member, wal = filepath.Join(j.keptHome(), "member"), filepath.Join(j.keptHome(), "wal")
	case !j.holds(j.old()) && j.HadMember || j.Phase == Begun:
		member, wal = j.member(), j.WALDir
	}
	if !j.HadMember {
		member = ""
	}
	switch {
	case j.Kine && !j.Installed:
		wal = j.member()
	case j.WALDir == "":
		wal = ""
	}
	return member, wal
}

// Kept is the folder whose contents cleanup would remove.
func (j *Job) Kept() string {
	if j.Undid() {
		return j.Staged()
	}
	member, _ := j.Original()
	return member
}

// Undid reports whether the job has been reversed to its end.
func (j *Job) Undid() bool { return j.Phase == Undone }

// List reads the jobs in a data dir, oldest first.
func List(dir string) ([]*Job, error) {
	names, err := fileio.Names(At(dir).JobsFolder())
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	}
	var jobs []*Job
	for _, name := range names {
		number, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		j, err := Load(dir, number)
		if err != nil {
			return nil, err
		}
		jobs = append(jobs, j)
	}
	return jobs, err
}

// Load reads one job.
func Load(dir string, number int) (*Job, error) {
	j := &Job{Record{Number: number}, At(dir)}
	path := filepath.Join(j.home(), "journal.json")
	f, err := fileio.OpenQuietly(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	err = json.NewDecoder(io.LimitReader(f, maxRecord)).Decode(&j.Record)
	if err == nil {
		err = j.check()
	}
	switch {
	case j.Format > Format:
		return nil, errs.New("the journal %s is of format %d, from a later release of etcd-rescue", path, j.Format)
	case err != nil:
		return nil, errs.New("the journal %s does not decode: %w", path, err).Because("The folders beside it are whole: old is the original if it is a folder, and new is the replacement.")
	}
	j.Number = number
	return j, nil
}

const maxRecord = 4 << 20

// check rejects a record that no job wrote. Acting on one could remove the original.
func (r Record) check() error {
	switch {
	case r.Format < 1 || r.ID == "" || strings.Contains(r.ID, "/"):
		return errors.New("its format or its ID is missing or wrong")
	case !slices.Contains([]Phase{Begun, Fencing, Fenced, Installing, Done, Withdrawing, Returning, Undone}, r.Phase):
		return fmt.Errorf("%q is not a phase", r.Phase)
	case (r.Phase == Installing || r.Phase == Done) && !r.Installed, r.Before != "" && !r.HadMember, r.Moved && r.KeepIn == "":
		return errors.New("its fields contradict each other")
	}
	return nil
}

func (j *Job) saveIn(home string) error {
	data, err := json.MarshalIndent(j.Record, "", "  ")
	if err != nil {
		return err
	}
	path := filepath.Join(home, "journal.json")
	// The syncs keep a power cut from leaving an empty journal, or an old one beside newer files.
	return steps(
		func() error { return writeSmall(path+".tmp", append(data, '\n')) },
		func() error { return rename(path+".tmp", path) },
	)
}

func (j *Job) save() error { return j.saveIn(j.home()) }

func (j *Job) enter(phase Phase) error {
	j.Phase = phase
	return j.save()
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
