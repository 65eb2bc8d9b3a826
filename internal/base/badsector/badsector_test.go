package badsector

import (
	"bytes"
	"errors"
	"io"
	"math/bits"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/etcdrescue/etcd-rescue/internal/base/failpoint"
	"github.com/etcdrescue/etcd-rescue/internal/base/fileio"
)

// disk holds one file of random bytes, and fails the reads that fails picks.
type disk struct {
	*testing.T
	path     string
	data     []byte
	failures atomic.Int64
}

func newDisk(t *testing.T, size int, fails func(off, n int64) error) *disk {
	d := &disk{T: t, path: filepath.Join(t.TempDir(), "file"), data: make([]byte, size)}
	_, _ = rand.NewChaCha8([32]byte{}).Read(d.data)
	if err := os.WriteFile(d.path, d.data, 0o600); err != nil {
		t.Fatal(err)
	}
	failpoint.SectorHook = func(_ *os.File, off, n int64) error {
		err := fails(off, n)
		if err != nil {
			d.failures.Add(1)
		}
		return err
	}
	t.Cleanup(func() { failpoint.SectorHook = nil; Forget() })
	return d
}

func badAt(bad ...Range) func(off, n int64) error {
	return func(off, n int64) error {
		if Ranges(bad).Touch(off, n) {
			return syscall.EIO
		}
		return nil
	}
}

func (d *disk) open() *Reader {
	f, err := os.Open(d.path)
	if err != nil {
		d.Fatal(err)
	}
	d.Cleanup(func() { f.Close() })
	info, err := f.Stat()
	if err != nil {
		d.Fatal(err)
	}
	return NewReader(f, info)
}

// read requires the file's own bytes, but for filler in exactly the ranges that the reader then reports.
func (d *disk) read(r *Reader, off, n int64) {
	got := make([]byte, n)
	if _, err := r.ReadAt(got, off); err != nil {
		d.Error(err)
	}
	want := bytes.Clone(d.data[off : off+n])
	for _, lost := range r.Unreadable() {
		for at := max(lost.Offset, off); at < min(lost.End(), off+n); at++ {
			want[at-off] = marker[at%int64(len(marker))]
		}
	}
	if !bytes.Equal(got, want) {
		d.Errorf("wrong bytes among the %d at offset %d", n, off)
	}
}

func TestOnlyBadSectorsAreLostAndNoneIsReadAgain(t *testing.T) {
	const size = 2*zoneSize + 3*Size + 100
	bad := Ranges{{Offset: 0, Length: Size}, {Offset: zoneSize - Size, Length: 3 * Size}, {Offset: size - 100, Length: 100}}
	d := newDisk(t, size, badAt(bad...))
	first := d.open()
	d.read(first, 0, size)
	if got := first.Unreadable(); !slices.Equal(got, bad) {
		t.Fatalf("lost %v, want %v", got, bad)
	}
	const sectors, zones = 5, 3
	if err := os.Rename(d.path, d.path+".old"); err != nil {
		t.Fatal(err)
	}
	d.path += ".old"
	d.read(d.open(), 7, size-7)
	if got := d.failures.Load(); got != sectors+zones {
		t.Errorf("%d reads failed, want one for each bad sector and one for each zone", got)
	}
	if n, err := first.ReadAt(make([]byte, 200), size-150); n != 150 || !errors.Is(err, io.EOF) {
		t.Errorf("a read past the end gave %d bytes and %v", n, err)
	}
}

func TestDeadFileTakesFewReadsInAnyOrder(t *testing.T) {
	const size, chunk = 8 << 20, 64 << 10
	for name, order := range map[string]func([]int){
		"forwards":  slices.Sort[[]int],
		"backwards": func(chunks []int) { slices.Sort(chunks); slices.Reverse(chunks) },
		"shuffled":  func([]int) {},
	} {
		t.Run(name, func(t *testing.T) {
			d := newDisk(t, size, badAt(Range{Length: size}))
			r, chunks := d.open(), rand.New(rand.NewPCG(1, 1)).Perm(size/chunk)
			order(chunks)
			for _, n := range chunks {
				d.read(r, int64(n)*chunk, chunk)
			}
			if got, limit := d.failures.Load(), patience+bits.Len(size/Size)+size/zoneSize; got > int64(limit) {
				t.Errorf("%d reads failed, and the limit is %d", got, limit)
			}
			if got := r.Unreadable().Length(); got != size {
				t.Errorf("%d bytes are lost, want all", got)
			}
		})
	}
}

// Rows point into what has been read, and a fingerprint must come out the same twice.
func TestSectorsThatWereReadAreNeverGivenUp(t *testing.T) {
	const size, chunk = 8 << 20, 256 << 10
	d := newDisk(t, size, badAt(Range{Offset: 3 << 20, Length: 2 << 20}))
	r := d.open()
	d.read(r, 5<<20, chunk)
	var readers sync.WaitGroup
	for worker := range int64(4) {
		readers.Go(func() {
			for off := worker * chunk; off < size; off += 4 * chunk {
				d.read(r, off, chunk)
			}
		})
	}
	readers.Wait()
	lost, failures := r.Unreadable(), d.failures.Load()
	if lost.Touch(5<<20, chunk) || !slices.ContainsFunc(lost, func(r Range) bool { return r.Skipped }) {
		t.Errorf("want some sectors skipped, and none that had been read: %v", lost)
	}
	d.read(r, 0, size)
	if !slices.Equal(r.Unreadable(), lost) || d.failures.Load() != failures {
		t.Error("a second pass met new failures")
	}
}

func TestSectorThatReadsOnlyOnceIsKept(t *testing.T) {
	tries := 0
	d := newDisk(t, 4*Size, func(off, n int64) error {
		if off <= Size && Size < off+n {
			if tries++; tries != 2 {
				return syscall.ENODATA
			}
		}
		return nil
	})
	r := d.open()
	d.read(r, 0, 4*Size)
	d.read(r, 0, 4*Size)
	if lost := r.Unreadable(); lost != nil {
		t.Errorf("lost %v", lost)
	}
}

func TestOtherErrorsAreNotDamage(t *testing.T) {
	r := newDisk(t, Size, func(int64, int64) error { return syscall.ESTALE }).open()
	if _, err := r.ReadAt(make([]byte, Size), 0); !errors.Is(err, syscall.ESTALE) || r.Unreadable() != nil {
		t.Errorf("got %v, with %v lost", err, r.Unreadable())
	}
}

func TestHolesAreNeverGivenUp(t *testing.T) {
	const written = 768 << 10
	d := newDisk(t, written, badAt(Range{Length: written}))
	if err := os.Truncate(d.path, 4<<20); err != nil {
		t.Fatal(err)
	}
	r := d.open()
	d.read(r, 0, written)
	if hole := fileio.NextData(r.file, written, r.size) > written; hole && r.Unreadable().Length() != written {
		t.Errorf("lost %v of a file that has %d bytes and then a hole", r.Unreadable(), written)
	}
}
