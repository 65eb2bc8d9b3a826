package journal

import (
	"os"

	"github.com/etcdrescue/etcd-rescue/internal/format/jobfile"
)

// layout is all that differs, for a writer of jobs, between etcd's data dir and kine's database.
//
// A slot is a path that holds a member or the fence: the job's old or new. A log is what must go with a member and is
// not inside it: a separate WAL folder for etcd, and for kine the -wal and -shm, named by the start of their paths.
type layout interface {
	// makeFence makes something on which the program cannot start.
	makeFence(path string) error
	// lockDB opens the member's db and takes the lock that its program would wait for, if nobody holds it.
	lockDB() (db *os.File, locked bool, err error)

	// liveLog is where the program looks for its log, or "" if that is inside the member.
	liveLog() string
	// logOf is where the log of the member in a slot is kept.
	logOf(slot string) string
	// separateLog returns log if a member that is out of use has its log in a place of its own, and otherwise "".
	separateLog(log string) string
	// moveLog can be repeated.
	moveLog(from, to string) error
	copyLog(from, to memberFiles) error

	// stagedPath is where a file of the replacement goes. It makes the folder.
	stagedPath(name string) (string, error)
	// heirs pairs the staged files, and then their folders, with the original's.
	heirs() ([]heir, error)
	// emptyOriginal frees the original's space. It leaves the slot, since what that is says that the member is fenced.
	emptyOriginal() error
}

// memberFiles says where a member and its log are.
type memberFiles struct{ member, log string }

func layoutOf(j *jobfile.Job) layout {
	if j.Kine {
		return kineLayout{j}
	}
	return etcdLayout{j}
}

const fenceText = "etcd-rescue is replacing the data here, and this keeps etcd or kine from starting meanwhile.\n" +
	"Run the same etcd-rescue command again to finish, or `etcd-rescue undo` to go back.\n"
