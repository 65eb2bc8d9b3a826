package source

import (
	"fmt"
	"os"
	"strings"
)

// Holder is a process that has a member open.
type Holder struct {
	File string `json:"file"`
	// PID is 0 when the process cannot be seen from here.
	PID     int    `json:"pid,omitempty"`
	Command string `json:"command,omitempty"`
}

func (h Holder) String() string {
	if h.PID <= 0 {
		return "a process holds the lock on " + h.File
	}
	return fmt.Sprintf("process %d (%s) holds the lock on %s", h.PID, h.Command, h.File)
}

func holderOf(file string, pid int) *Holder {
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid)) // it may be in another namespace
	return &Holder{file, max(pid, 0), strings.TrimSpace(string(command))}
}

// etcdHolder looks for the flock on the db, and the locks on the WAL segments.
func (s *Source) etcdHolder() *Holder {
	if db := s.File(DBName); db != nil {
		if pid, locked := db.lockedBy(flockHolder); locked {
			return holderOf(DBName, pid)
		}
	}
	for _, f := range s.match("wal/*") {
		if _, locked := f.lockedBy(rangeHolder); locked {
			return &Holder{File: f.Name}
		}
	}
	return nil
}
