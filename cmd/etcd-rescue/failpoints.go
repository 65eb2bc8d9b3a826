//go:build failpoints

// The scenarios build the program with this file, so that they can inject faults through its environment. A release
// is built without it.

package main

import (
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/etcdrescue/etcd-rescue/internal/apply/journal"
	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/memory"
)

func init() {
	journal.NoExchange = os.Getenv("RESCUE_TEST_NO_EXCHANGE") != ""
	// An ordinary attribute takes the place of the SELinux label, which only a kernel with SELinux has.
	journal.LabelAttribute = "user.selinux"
	if os.Getenv("RESCUE_TEST_SPILL") != "" {
		memory.SpillAll()
	}
	if path := os.Getenv("RESCUE_TEST_COSTS"); path != "" {
		beforeExit = func() { writeCosts(path) }
	}

	var f injectedFault
	if fields, _ := fmt.Sscan(os.Getenv("RESCUE_TEST_FAULT"), &f.mode, &f.at, &f.prefix); fields >= 2 {
		failpoint.Hook = f.before
	}
	var disk failingDisk
	for field := range strings.FieldsSeq(os.Getenv("RESCUE_TEST_BAD_SECTORS")) {
		var bad badRange
		_, _ = fmt.Sscanf(field, "%d:%d+%d", &bad.inode, &bad.offset, &bad.length)
		disk = append(disk, bad)
		failpoint.SectorHook = disk.read
	}
}

// writeCosts writes the bytes that the process has allocated, and those that it has read.
func writeCosts(path string) {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	self, _ := procfs.Self()
	io, _ := self.IO()
	_ = os.WriteFile(path, fmt.Appendln(nil, stats.TotalAlloc, io.RChar), 0o600) // the test fails without it
}

// badRange is written "INODE:OFFSET+LENGTH". As on a real disk, it goes with its file through a rename, and not into a copy.
type badRange struct {
	inode          uint64
	offset, length int64
}

// failingDisk fails every read that touches one of its ranges.
type failingDisk []badRange

func (d failingDisk) read(f *os.File, off, n int64) error {
	var stat syscall.Stat_t
	if err := syscall.Fstat(int(f.Fd()), &stat); err != nil {
		return err
	}
	for _, bad := range d {
		if bad.inode == stat.Ino && off < bad.offset+bad.length && bad.offset < off+n {
			fmt.Fprintln(os.Stderr, "injected fault at a bad sector")
			return syscall.EIO
		}
	}
	return nil
}

// injectedFault is written "MODE N [PREFIX]". At its Nth file operation, counting those that start with PREFIX, the
// program is killed ("kill"), is interrupted ("interrupt"), pauses ("pause") or gets an I/O error (any other mode).
// In the mode "full", the Nth operation that needs space and every later one finds none.
type injectedFault struct {
	mode, prefix string
	at           int64
	seen         atomic.Int64
}

func (f *injectedFault) before(op, path string) error {
	if !f.strikes(op) {
		return nil
	}
	fmt.Fprintln(os.Stderr, "injected fault at", op, path)
	switch f.mode {
	case "full":
		return syscall.ENOSPC
	case "kill":
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	case "interrupt":
		interruptSelf()
		return nil
	case "pause":
		pauseUntilExists(os.Getenv("RESCUE_TEST_RESUME"))
		return nil
	default:
		return syscall.EIO
	}
}

// strikes counts an operation, and reports whether the fault happens at it. Reads count only if the prefix names them.
func (f *injectedFault) strikes(op string) bool {
	if f.mode == "full" {
		needsSpace := slices.Contains([]string{"create", "write", "mkdir", "link", "scratch"}, op)
		return needsSpace && f.seen.Add(1) >= f.at
	}
	if op == "read" && f.prefix == "" {
		return false
	}
	return strings.HasPrefix(op, f.prefix) && f.seen.Add(1) == f.at
}

func interruptSelf() {
	delivered := make(chan os.Signal, 1)
	signal.Notify(delivered, os.Interrupt)
	_ = syscall.Kill(os.Getpid(), syscall.SIGINT)
	<-delivered
	// Another goroutine turns the signal into the end of main's context, which cannot be seen from here.
	time.Sleep(50 * time.Millisecond)
}

// pauseUntilExists tells the test that the program has paused, by making PATH.paused, and waits for it to make PATH.
func pauseUntilExists(path string) {
	_ = os.WriteFile(path+".paused", nil, 0o600)
	for range time.Tick(10 * time.Millisecond) {
		if _, err := os.Stat(path); err == nil {
			return
		}
	}
}
