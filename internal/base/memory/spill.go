package memory

import (
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcd-rescue/internal/base/scratch"
)

// region is a scratch file that is mapped into memory. The kernel keeps as much of it there as it has room for.
type region struct {
	file *os.File
	// mapped reaches past the end of the file, so that a table can grow where it is.
	mapped []byte
	size   int
}

// growth is how many times its first size a table can grow to in place.
const growth = 64

// regions holds them by their first byte.
var regions = struct {
	sync.Mutex
	at map[unsafe.Pointer]*region
}{at: map[unsafe.Pointer]*region{}}

// spillAll is set by SpillAll.
var spillAll bool

// SpillAll sends even small tables to scratch space, however much room there is. It is for tests, before any other call.
func SpillAll() { spillAll, smallest = true, 64 }

// spill returns zeroed scratch space for a table, or nil if the table is to go on the heap.
func (g *governor) spill(size int) []byte {
	share := int64(tableShare)
	if int64(size) < g.room.Load().share(smallTable) {
		share = smallTableShare
	}
	if !spillAll && g.fits(int64(size), share) {
		return nil
	}
	dir, _ := scratchDir.Load().(scratch.Dir)
	r, err := newRegion(dir, size)
	if err != nil {
		g.noScratch.Store(new(dir.Path() + " cannot be used: " + err.Error()))
		if !g.fits(int64(size), heapShare) {
			g.fail(g.room.Load().lacks("to go on", roomFor(readHeap().objects+int64(size))))
		}
		return nil
	}
	regions.Lock()
	defer regions.Unlock()
	regions.at[unsafe.Pointer(&r.mapped[0])] = r
	return r.mapped[:size]
}

func newRegion(dir scratch.Dir, size int) (r *region, err error) {
	r = &region{size: size}
	if r.file, err = dir.File(); err != nil {
		return nil, err
	}
	if err = allocate(r.file, size); err == nil {
		r.mapped, err = unix.Mmap(int(r.file.Fd()), 0, growth*size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		r.file.Close()
		return nil, err
	}
	return r, nil
}

// extend grows a table in place, if it is all of a region.
func extend(start unsafe.Pointer, size, to int) bool {
	regions.Lock()
	defer regions.Unlock()
	r := regions.at[start]
	if r == nil || r.size != size || to > len(r.mapped) || allocate(r.file, to) != nil {
		return false
	}
	r.size = to
	return true
}

func release(start unsafe.Pointer) {
	regions.Lock()
	r := regions.at[start]
	delete(regions.at, start)
	regions.Unlock()
	if r != nil {
		_ = unix.Munmap(r.mapped) // it fails only for what was not mapped
		r.file.Close()
	}
}
