// Package memory keeps the process within what the machine or its cgroup can give.
//
// Whatever grows with the data is a table, which moves to scratch space once the heap has taken its share. Work that
// needs the heap itself asks first, with Need. Should the heap outgrow the room all the same, the process ends with an
// error of its own before the kernel has to kill it.
//
// All this starts with Govern. Until then, as in a program that uses this module as a library, tables are on the heap.
package memory

import (
	"errors"
	"fmt"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"sync/atomic"
	"time"

	"github.com/etcdrescue/etcd-rescue/internal/base/errs"
	"github.com/etcdrescue/etcd-rescue/internal/base/prose"
	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
)

// The shares of the room, in percent. What the heap leaves is page cache, for the program's own code, the files that it
// reads and writes, and the tables in scratch space.
const (
	// tableShare is how full the heap may be for a table to go there. One that takes less than smallTable may fill it to
	// smallTableShare: those are mostly indexes by key, which are read at random, and so are the worst to have on disk.
	tableShare, smallTable, smallTableShare = 48, 8, 58
	// heapShare is what the collector keeps the heap within, and what Need can promise.
	heapShare = 75
	// lastShare is where the process gives up.
	lastShare = 94
)

// least is the room in which the smallest job runs.
const least = 32 << 20

// perCore is the room that it takes to use a core, since each has buffers of its own. Two are always used.
const perCore = 64 << 20

// errTooLittle is in every error of this package.
var errTooLittle = errors.New("too little memory")

// Options says how to govern.
type Options struct {
	// Limit takes the place of the room that is measured, unless it is 0.
	Limit int64
	// Fail ends the process with an error. It is called from any goroutine, and does not return.
	Fail func(error)
}

type governor struct {
	Options
	room atomic.Pointer[room]
	// noScratch says why a table could not go to scratch space, once one could not.
	noScratch atomic.Pointer[string]
	// failing lets one goroutine report.
	failing sync.Mutex
}

var governed atomic.Pointer[governor]

// Govern starts to keep the process within its room. It fails if no job can run in that.
func Govern(opts Options) error {
	g, gauge := &governor{Options: opts}, newGauge("/")
	if opts.Limit != 0 {
		gauge = func(heap) room { return room{opts.Limit, "by --max-memory"} }
	}
	g.setRoom(gauge(readHeap()))
	if r := g.room.Load(); r.bytes < least {
		return r.lacks("to start", least)
	}
	if cores := int(max(g.room.Load().bytes/perCore, 2)); cores < runtime.GOMAXPROCS(0) {
		runtime.GOMAXPROCS(cores)
	}
	governed.Store(g)
	go g.watch(gauge)
	return nil
}

// UseScratch names the folder for tables. The agent on another host learns of it only with its work.
func UseScratch(dir scratch.Dir) {
	if dir != "" {
		scratchDir.Store(dir)
	}
}

var scratchDir atomic.Value

func (g *governor) setRoom(r room) {
	g.room.Store(&r)
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(r.share(heapShare))
	}
}

// watch measures the room again as the job goes on, since a control plane beside it may take more.
func (g *governor) watch(gauge gauge) {
	const every, measureEvery = 5 * time.Millisecond, 50
	var collecting atomic.Bool
	percent := 0
	for tick := 1; ; tick++ {
		time.Sleep(every)
		heap := readHeap()
		if want := gcPercent(heap.live); want != percent && os.Getenv("GOGC") == "" {
			percent = want
			debug.SetGCPercent(percent)
		}
		if tick%measureEvery == 0 {
			g.setRoom(gauge(heap))
		}
		// A neighbour's spike does not end a job that is as small as they come.
		r := g.room.Load()
		last := max(least, r.share(lastShare))
		switch {
		// One large object counts at once, since it is filled faster than this loop turns.
		case heap.objects > last || heap.resident > last && anonymous(heap.resident) > last:
			g.fail(r.lacks("to go on", max(roomFor(heap.objects), heap.resident*100/lastShare)))
		case heap.live > max(least, r.share(heapShare)) && collecting.CompareAndSwap(false, true):
			go func() { // the watch goes on meanwhile
				defer collecting.Store(false)
				debug.FreeOSMemory()
				if live := readHeap().live; live > max(least, r.share(heapShare)) {
					g.fail(r.lacks("to go on", roomFor(live)))
				}
			}()
		}
	}
}

// gcPercent is how far the heap may grow between two collections. Most of a large one is tables, which hold no pointers.
// Collecting more often than Go does by default then costs little, and keeps the peak near what is in use.
func gcPercent(live int64) int {
	switch {
	case live < 16<<20:
		return 300
	case live < 64<<20:
		return 100
	}
	return 30
}

func (g *governor) fail(err *errs.Error) {
	g.failing.Lock()
	if why := g.noScratch.Load(); why != nil {
		err.Because("Scratch space would have helped, but " + *why + ". Name a folder on a disk with --scratch-dir.")
	}
	g.Fail(err.Because("Nothing is lost. If this was changing a data dir, the same command finishes the job, and undo reverses it."))
}

// Need fails unless the heap can take this many more bytes, and then ends the Job under way. purpose completes
// "too little memory …".
func Need(purpose string, bytes int64) error {
	if Fits(bytes) {
		return nil
	}
	err := governed.Load().room.Load().lacks(purpose, roomFor(readHeap().objects+bytes))
	if cancel := endJob.Load(); cancel != nil {
		(*cancel)(err)
	}
	return err
}

// Fits reports whether the heap can take this many more bytes.
func Fits(bytes int64) bool {
	g := governed.Load()
	return g == nil || g.fits(bytes, heapShare)
}

// fits collects garbage before it says no, unless that cannot help.
func (g *governor) fits(bytes int64, percent int64) bool {
	limit := g.room.Load().share(percent)
	if readHeap().objects+bytes <= limit {
		return true
	}
	if bytes > limit {
		return false
	}
	runtime.GC()
	return readHeap().objects+bytes <= limit
}

// roomFor is the room in which a heap of this size has its share.
func roomFor(heap int64) int64 { return heap * 100 / heapShare }

// room is the memory that the process can have, what it has already included.
type room struct {
	bytes int64
	// why says what sets it.
	why string
}

// gauge measures the room, given the runtime's own account.
type gauge func(heap) room

var unlimited = room{bytes: math.MaxInt64}

func (r room) share(percent int64) int64 { return r.bytes / 100 * percent }

func (r room) lacks(purpose string, need int64) *errs.Error {
	sized := func(n int64) string { return fmt.Sprintf("%d bytes (%s)", n, prose.Size(n)) }
	return errs.New("%w %s: at least %s are needed, and %s are left %s", errTooLittle, purpose, sized(need), prose.Size(max(r.bytes, 0)), r.why).
		Because("Stop what else runs there, raise the limit, or run this on a larger machine. If more is free than that, say so with --max-memory.")
}

// heap is the runtime's account of its memory.
type heap struct {
	// live is what the last collection kept. objects adds all that has been allocated since.
	live, objects int64
	// mapped is all that the runtime has asked of the system, and resident what it has not given back.
	mapped, resident int64
}

func readHeap() heap {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
	}
	metrics.Read(samples)
	at := func(i int) int64 { return int64(samples[i].Value.Uint64()) }
	return heap{live: at(0), objects: at(1), mapped: at(2), resident: at(2) - at(3)}
}
